"""Reading skills, by the Agent Skills specification."""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from agenthost.builtin_plugins.support.files import confined, read_text
from agenthost.builtin_plugins.tools.skills import front_matter
from agenthost.hookspecs import Diagnostic, Fault, Report, Skill
from agenthost.host import explain, printable

SKILL_FILE = "SKILL.md"
MAX_BYTES = 1 << 20
MAX_NAME = 64
MAX_DESCRIPTION = 1024
MAX_COMPATIBILITY = 500


def skill_text(skill: Skill) -> str:
    """The instructions: SKILL.md as it is now, without its front matter. Raises `Fault`."""
    try:
        _, body = front_matter.split(_read(skill.path, skill.root))
    except Fault as fault:
        raise Fault(f"{skill.path / SKILL_FILE}: {fault}") from None
    return re.sub(r"\$\{\w+\}", lambda match: skill.placeholders.get(match[0], match[0]), body.strip())


def holds_skill(folder: Path) -> bool:
    """In the wrong case too, so that it is reported, as where the file system ignores case."""
    return any(os.path.lexists(folder / name) for name in (SKILL_FILE, "skill.md", "Skill.md", "SKILL.MD"))


def read_skill(folder: Path, report: Report, *, root: Path | None = None, strict: bool = False) -> Skill | None:
    """`root` is its plugin's folder. A skill that breaks a rule is skipped if `strict`, and otherwise only reported."""
    shown = (folder.relative_to(root) if root else folder).joinpath(SKILL_FILE).as_posix()
    try:
        path = confined(folder, root) if root else folder.resolve()
        if SKILL_FILE not in os.listdir(path):  # a file system that ignores case would open skill.md too
            raise Fault(f"the file's name is not exactly {SKILL_FILE}. Rename it.")
        block, body = front_matter.split(_read(path, root))
        fields, problems = _examine(block, body, None if folder == root else folder.name)
        minor = list(_unused_field_problems(fields))
        if strict and (problems or minor):
            raise Fault(" ".join(problems + minor))
    except (Fault, OSError) as error:
        report(Diagnostic("warning", f"skill skipped: {explain(error)}", shown, broken=True))
        return None
    if problems or minor:
        report(Diagnostic("warning" if problems else "info", " ".join(problems + minor), shown))
    name = _one_line(fields.get("name")) or _one_line(folder.name)
    first_line = re.search(r"\w.*", body)
    description = _one_line(fields.get("description")) or _one_line(first_line and first_line[0])
    by_person_only = _one_line(fields.get("disable-model-invocation")).lower() in ("true", "yes", "on", "1")
    return Skill(name[:MAX_NAME], description[:MAX_DESCRIPTION], path, root=root, by_person_only=by_person_only)


def _read(folder: Path, root: Path | None) -> str:
    file = folder / SKILL_FILE
    file = confined(file, root) if root else confined(file, folder, "the skill's folder")
    return re.sub(r"\r\n?", "\n", read_text(file, MAX_BYTES))


def _one_line(value: Any) -> str:
    return printable(" ".join(value.split())) if isinstance(value, str) else ""


def _examine(block: str | None, body: str, folder: str | None) -> tuple[Mapping[str, Any], list[str]]:
    if block is None:
        fields = front_matter.guess(body) if body.lstrip().startswith("---") else {}
        return fields, ["there is no front matter. Start with `name:` and `description:` between two `---` lines."]
    try:
        fields = front_matter.parse(block)
    except front_matter.NotYaml as error:
        return front_matter.guess(block), [str(error)]
    return fields, [*_name_problems(fields, folder), *_text_problems(fields, "description", MAX_DESCRIPTION)]


def _text_problems(fields: Mapping[str, Any], key: str, limit: int) -> Iterator[str]:
    value = fields.get(key, "")
    if not isinstance(value, str):
        yield f"`{key}` should be text."
    elif not value.strip():
        yield f"`{key}` is missing or empty. Give it a value."
    elif len(value.strip()) > limit:
        yield f"`{key}` has {len(value.strip())} characters. Shorten it to {limit}."


def _name_problems(fields: Mapping[str, Any], folder: str | None) -> Iterator[str]:
    """`folder` is None where it is the plugin's own, which an installer names."""
    yield from _text_problems(fields, "name", MAX_NAME)
    name = unicodedata.normalize("NFKC", _one_line(fields.get("name")))
    if name:
        if name != name.lower() or not all(word.isalnum() for word in name.split("-")):
            yield "`name` should be lowercase letters and digits, with single hyphens between them."
        if folder and name != unicodedata.normalize("NFKC", folder):
            yield f"`name` is `{name[:MAX_NAME]}`, but the folder is `{folder}`. Make them the same."


def _unused_field_problems(fields: Mapping[str, Any]) -> Iterator[str]:
    if "compatibility" in fields:
        yield from _text_problems(fields, "compatibility", MAX_COMPATIBILITY)
    for key in ("license", "allowed-tools"):
        if not isinstance(fields.get(key, ""), str):
            yield f"`{key}` should be text."
    metadata = fields.get("metadata") or {}
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        yield "`metadata` should map each key to text."
