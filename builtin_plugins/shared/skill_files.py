"""Reading skills, by the Agent Skills specification."""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from agenthost.builtin_plugins.shared import front_matter
from agenthost.builtin_plugins.shared.package_files import confined, read_text
from agenthost.hookspecs import Diagnostic, Fault, Report, Skill
from agenthost.host import explain, printable

SKILL_FILE = "SKILL.md"
MAX_BYTES = 1 << 20
MAX_NAME = 64
MAX_DESCRIPTION = 1024
_MAX_LENGTHS = {"name": MAX_NAME, "description": MAX_DESCRIPTION, "compatibility": 500}


def skill_text(skill: Skill) -> str:
    """The instructions: SKILL.md as it is now, without its front matter. Raises `Fault`."""
    try:
        _, body = front_matter.split(_read(skill.path, skill.root))
    except Fault as fault:
        raise Fault(f"{skill.path / SKILL_FILE}: {fault}") from None
    return re.sub(r"\$\{\w+\}", lambda match: skill.placeholders.get(match[0], match[0]), body.strip())


def holds_skill(folder: Path) -> bool:
    return os.path.lexists(folder / SKILL_FILE)


def read_skill(folder: Path, report: Report, *, root: Path | None = None, strict: bool = False) -> Skill | None:
    """`root` is its plugin's folder. A skill that breaks a rule is skipped if `strict`, and otherwise only warns."""
    shown = (folder.relative_to(root) if root else folder).joinpath(SKILL_FILE).as_posix()
    try:
        path = confined(folder, root) if root else folder.resolve()
        if SKILL_FILE not in os.listdir(path):  # a file system that ignores case would open skill.md too
            raise Fault(f"the file's name is not exactly {SKILL_FILE}. Rename it.")
        block, body = front_matter.split(_read(path, root))
        fields, problems = _examine(block, folder.name)
        if strict and problems:
            raise Fault(" ".join(problems))
    except (Fault, OSError) as error:
        report(Diagnostic("warning", f"skill skipped: {explain(error)}", shown, broken=True))
        return None
    if problems:
        report(Diagnostic("warning", " ".join(problems), shown))
    name = _one_line(fields.get("name")) or _one_line(folder.name)
    description = _one_line(fields.get("description")) or _one_line(body.strip().partition("\n")[0].lstrip("#"))
    by_person_only = _one_line(fields.get("disable-model-invocation")).lower() in ("true", "yes", "on", "1")
    return Skill(name[:MAX_NAME], description[:MAX_DESCRIPTION], path, root=root, by_person_only=by_person_only)


def _read(folder: Path, root: Path | None) -> str:
    file = folder / SKILL_FILE
    file = confined(file, root) if root else confined(file, folder, "the skill's folder")
    return read_text(file, MAX_BYTES).replace("\r\n", "\n")


def _one_line(value: Any) -> str:
    return printable(" ".join(value.split())) if isinstance(value, str) else ""


def _examine(block: str | None, folder: str) -> tuple[Mapping[str, Any], list[str]]:
    if block is None:
        return {}, ["there is no front matter. Start with `name:` and `description:` between two `---` lines."]
    try:
        fields = front_matter.parse(block)
    except front_matter.NotYaml as error:
        return error.fields, [str(error)]
    return fields, list(_broken_rules(fields, folder))


def _broken_rules(fields: Mapping[str, Any], folder: str) -> Iterator[str]:
    for key in ("name", "description", "compatibility", "license", "allowed-tools"):
        value, limit = fields.get(key, ""), _MAX_LENGTHS.get(key)
        if not isinstance(value, str):
            yield f"`{key}` should be text."
        elif not value.strip() and (key in ("name", "description") or (limit and key in fields)):
            yield f"`{key}` is missing or empty. Give it a value."
        elif limit and len(value.strip()) > limit:
            yield f"`{key}` has {len(value.strip())} characters. Shorten it to {limit}."
    if name := unicodedata.normalize("NFKC", _one_line(fields.get("name"))):
        if name != name.lower() or not all(word.isalnum() for word in name.split("-")):
            yield "`name` should be lowercase letters and digits, with single hyphens between them."
        if name != unicodedata.normalize("NFKC", folder):
            yield f"`name` is `{name[:MAX_NAME]}`, but the folder is `{folder}`. Make them the same."
    metadata = fields.get("metadata") or {}
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        yield "`metadata` should map each key to text."
