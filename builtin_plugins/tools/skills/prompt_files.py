"""Reading commands and sub-agents, which are Markdown files with front matter."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from agenthost.builtin_plugins.support.files import confined
from agenthost.builtin_plugins.tools.skills import front_matter
from agenthost.builtin_plugins.tools.skills.files import MAX_LISTED, UNAPPLIED, read_markdown, report_unapplied
from agenthost.builtin_plugins.tools.skills.front_matter import one_line, words
from agenthost.hookspecs import Diagnostic, Fault, PromptCommand, Report, SubAgent

MAX_FILES = 2000
_AGENT_UNAPPLIED = ("hooks", "mcpServers", "mcp-servers", "permissionMode", "memory", "isolation", "allowed-tools")
_SUFFIX = re.compile(r"(\.agent|\.prompt)?\.(md|mdc|markdown)$", re.IGNORECASE)
T = TypeVar("T", PromptCommand, SubAgent)


class _File(NamedTuple):
    path: Path
    shown: str
    name: str  # GROUP:NAME in a subfolder
    fields: Mapping[str, Any]
    body: str


def _paths(place: Path) -> Iterator[Path]:
    if not os.path.isdir(place):
        yield place
    for folder, folders, files in os.walk(place):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "node_modules")))
        for name in sorted(files):
            if _SUFFIX.search(name) and not name.startswith(".") and name.lower() != "readme.md":
                yield Path(folder, name)


def _read(root: Path, location: str, kind: str, report: Report) -> Iterator[_File]:
    place = root / location
    if not os.path.lexists(place):
        return
    shown = Path(location).as_posix()
    try:
        real_place = confined(place, root, "its folder")
    except Fault as fault:
        report(Diagnostic("warning", f"{kind}s skipped: {fault}", shown, broken=True))
        return
    for count, path in enumerate(_paths(place)):
        if count == MAX_FILES:
            report(Diagnostic("warning", f"only its first {MAX_FILES} {kind}s are read.", shown, broken=True))
            return
        file = Path(os.path.relpath(path, root)).as_posix()
        name = ":".join(path.relative_to(place).parts) or path.name
        try:
            real = confined(path, root, "its folder") if os.path.islink(path) or real_place != place else path
            fields, body = front_matter.read(read_markdown(real))
        except Fault as fault:
            report(Diagnostic("warning", f"{kind} skipped: {fault}", file, broken=True))
            continue
        yield _File(real, file, one_line(_SUFFIX.sub("", name)), fields, body.strip())


def read_commands(root: Path, location: str, report: Report) -> Iterator[PromptCommand]:
    """From a file or a folder within `root`, which may be absent."""
    for file in _read(root, location, "command", report):
        report_unapplied(file.fields, UNAPPLIED, file.shown, report)
        description = front_matter.description(file.fields, file.body)[:MAX_LISTED]
        yield PromptCommand(file.name, description, file.path, argument_hint=front_matter.argument_hint(file.fields))


def read_agents(root: Path, location: str, report: Report) -> Iterator[SubAgent]:
    for file in _read(root, location, "agent", report):
        fields = file.fields
        report_unapplied(fields, _AGENT_UNAPPLIED, file.shown, report)
        name, model, turns = (one_line(fields.get(key)) for key in ("name", "model", "maxTurns"))
        yield SubAgent(
            name if re.fullmatch(r"[\w.-]{1,64}", name) else file.name,  # Copilot's `name` is a title
            front_matter.description(fields, file.body)[:MAX_LISTED],
            file.path,
            instructions=file.body,
            model="" if model == "inherit" else model,
            tools=_tools(fields.get("tools", "")),
            denied_tools=words(fields.get("disallowedTools")),
            skills=words(fields.get("skills")),
            max_turns=int(turns) if re.fullmatch(r"[1-9]\d{0,5}", turns, re.ASCII) else None,
        )


def _tools(value: Any) -> tuple[str, ...] | None:
    """A list that cannot be read gives no tools, and never all of them."""
    if isinstance(value, dict):  # OpenCode's form: `{write: false, read: true}`
        return tuple(name for name, allowed in value.items() if front_matter.flag(allowed))
    return None if value == "" else words(value)


def unique(items: Iterator[T], report: Report) -> tuple[T, ...]:
    """One for each file and name."""
    found: dict[str, T] = {}
    for item in items:
        first = found.setdefault(item.name, item)
        if first.path != item.path:
            report(
                Diagnostic("warning", f"{item.path.name} is skipped: `{item.name}` is taken. Rename it.", broken=True)
            )
    return tuple(found.values())
