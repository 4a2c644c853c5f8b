"""Lists the skills in the system prompt, and implements the tools that load, read and search them."""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from agenthost.builtin_plugins.support.files import may_hold_credentials, read_bytes, resolve_within
from agenthost.builtin_plugins.support.media import media_from_bytes
from agenthost.builtin_plugins.tools._placeholders import Placeholders, read_instructions
from agenthost.builtin_plugins.tools._restrictions import may_send
from agenthost.hookspecs import (
    Fault,
    Handler,
    Host,
    Media,
    Skill,
    Text,
    Tool,
    ToolCall,
    ToolKind,
    ToolResult,
    find_named,
)
from agenthost.host import did_you_mean

if TYPE_CHECKING:
    from agenthost.builtin_plugins.support.ranking import Index

SKILL_FILE = "SKILL.md"
MAX_FULL_INDEX = 16_000  # characters
MAX_SHORT_INDEX = 4_000
MAX_FILE_BYTES = 8 << 20
MAX_LISTED_FILES = 100
RESULTS = 8


def _skill_tool(name: str, kind: ToolKind, description: str, /, **arguments: str) -> Tool:
    """Define a read-only tool. `arguments` describes each required string, of which the first is its subject."""
    properties = {key: {"type": "string", "description": text} for key, text in arguments.items()}
    schema = {"type": "object", "properties": properties, "required": list(arguments)}
    subject = next(iter(arguments))
    return Tool(
        name, description, schema, {"readOnlyHint": True}, never_asks=True, strict=True, kind=kind, subject=subject
    )


LOAD = _skill_tool(
    "skills__load", "load_skill", "Get a skill's instructions and a list of its files.", name="The skill's name."
)
LOAD.input_schema["properties"]["arguments"] = {"type": "string", "description": "If it takes any."}
READ = _skill_tool(
    "skills__read",
    "read_skill",
    "Read a file of a skill, or list one of its folders.",
    name="The skill's name.",
    path="Relative to the skill's folder.",
)
SEARCH = _skill_tool(
    "skills__search", "search_skills", "Find skills by what they do, or by name.", query="Keywords for the task."
)
_USE = "Skills are instructions for particular tasks."


class Library:
    """The skills that the model may use, with the handlers of the skill tools."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._index: tuple[list[Skill], Index] | None = None  # the search index, with the skills that are in it

    @property
    def _offered_skills(self) -> dict[str, Skill]:
        return {name: skill for name, skill in sorted(self._host.skills.items()) if not skill.by_person_only}

    def tools(self) -> list[Tool]:
        """Return the skill tools, with an index of the skills for the system prompt.

        If the full index would be too long, the model gets a short one and the search tool.
        """
        if not self._offered_skills:
            return []
        config, index = self._host.config, "\n".join(map(_index_line, self._offered_skills.values()))
        limit = min(MAX_FULL_INDEX, config.agent.context_tokens or MAX_FULL_INDEX)
        mode = config.data.get("tools", {}).get("search", "auto")
        if mode == "never" or (mode == "auto" and len(index) <= limit):
            advice = f"{_USE} When one of these fits, call {LOAD.name} and follow it."
            return [replace(LOAD, instructions=f"{advice}\n{index}"), READ]
        advice = (
            f"{_USE} There are {len(self._offered_skills)}. Before you start a task, look for one with {SEARCH.name}; "
            f"if one fits, call {LOAD.name} and follow it."
        )
        return [LOAD, READ, replace(SEARCH, instructions=f"{advice}\n{self._short_index(min(limit, MAX_SHORT_INDEX))}")]

    def _short_index(self, size: int) -> str:
        """List the skills' names by plugin or scope, in about `size` characters."""
        groups = defaultdict(list)
        for skill in self._offered_skills.values():
            groups[skill.plugin or skill.scope].append(skill.name)
        room = size // len(groups)
        lines = []
        for group, names in groups.items():
            line = f"- {group} ({len(names)})"
            lines.append(_cut_with_ellipsis(f"{line}: {', '.join(names)}", room - 2) if room > len(line) + 20 else line)
        return _cut_with_ellipsis("\n".join(lines), size)

    def handler(self, tool: Tool) -> Handler | None:
        handlers = {LOAD.name: self._load_skill, READ.name: self._read_skill_file, SEARCH.name: self._search_skills}
        return handlers.get(tool.name)

    def _requested_skill(self, call: ToolCall) -> Skill:
        """Return the skill that a call's `name` argument means, or raise `Fault` with the nearest name."""
        name = call.arguments["name"]
        skill = find_named(self._offered_skills, name)
        if skill is None:
            raise Fault(f"There is no skill `{name}`.{did_you_mean(name[:200], self._offered_skills)}")
        return skill

    async def _load_skill(self, call: ToolCall) -> ToolResult:
        skill = self._requested_skill(call)
        # The folder comes first, so that it is not lost where a long result is cut.
        header = f"The skill `{skill.name}` is in {skill.path.as_posix()}, and its paths are relative to that folder."
        files = _file_listing(skill, skill.path)
        if files:
            header += f" Read its files with {READ.name}, and run its scripts by their full paths:\n{files}"
        instructions = read_instructions(self._host, skill)
        arguments = call.arguments.get("arguments", "")
        placeholders = Placeholders(self._host, skill, instructions.text, arguments, instructions.argument_names)
        unplaced = f"\n\nARGUMENTS: {arguments}" if arguments and not placeholders.takes_arguments else ""
        return ToolResult.of(call, f"{header}\n\n{placeholders.fill(instructions.text)}{unplaced}")

    async def _read_skill_file(self, call: ToolCall) -> ToolResult:
        """Run skills__read: return a skill's file or list one of its folders, if the model may see it."""
        skill, given = self._requested_skill(call), call.arguments["path"]
        written = skill.path / given
        try:
            path = self._shared_file(skill, written) or resolve_within(written, skill.path, "the skill's folder")
            own = skill.path if path.is_relative_to(skill.path) else skill.root or path
            if not await may_send(self._host, path, own):
                raise Fault("may hold credentials or is under a rule, so it is not read.")
            if os.path.isdir(path):
                listing = _file_listing(skill, Path(os.path.normpath(written)))
                return ToolResult.of(call, listing or "There are no files.")
            return ToolResult(call.id, (_read_content(path),))
        except Fault as fault:
            raise Fault(f"{given}: {fault}") from None

    def _shared_file(self, skill: Skill, written: Path) -> Path | None:
        """Resolve a path that leaves the skill's folder but stays in its plugin, or return None if it may not be read.

        It may be read if the skill links to it or names it, or if it is a Markdown file.
        """
        if skill.root is None:
            return None
        try:
            path = resolve_within(written, skill.root)
        except Fault:
            return None
        if path.is_relative_to(skill.path) or path.name.startswith("."):
            return None
        if any(other.by_person_only and path == other.path / SKILL_FILE for other in self._host.skills.values()):
            return None
        is_link = Path(os.path.normpath(written)).is_relative_to(skill.path)
        # If the plugin's folder holds the project, its other Markdown files may be private.
        is_markdown = path.suffix == ".md" and not self._host.config.project.is_relative_to(skill.root)
        is_named = os.path.isfile(path) and f"/{path.name}" in read_instructions(self._host, skill).text
        return path if is_link or is_markdown or is_named else None

    async def _search_skills(self, call: ToolCall) -> ToolResult:
        from agenthost.builtin_plugins.support.ranking import Index

        skills = list(self._offered_skills.values())
        if self._index is None or self._index[0] != skills:
            self._index = skills, Index([(skill.name, f"{skill.plugin} {skill.description}") for skill in skills])
        found = [_index_line(skills[position]) for position in self._index[1].search(call.arguments["query"], RESULTS)]
        return ToolResult.of(call, "\n".join(found) or "No skill matches. Try other words, or go on without one.")


def _index_line(skill: Skill) -> str:
    return f"- {skill.name}: {skill.description}"


def _cut_with_ellipsis(text: str, size: int) -> str:
    return text if len(text) <= size else f"{text[:size]}…"


def _visible_files(folder: Path) -> Iterator[Path]:
    """Yield the files and linked folders under a folder, except for hidden ones and caches."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__", "node_modules")))
        linked = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        yield from (Path(parent, name) for name in sorted(files + linked) if not name.startswith("."))


def _file_listing(skill: Skill, folder: Path) -> str:
    """List the files in a folder of a skill for the model, except for SKILL.md and credentials."""
    files = (path for path in _visible_files(folder) if not may_hold_credentials(path.relative_to(folder)))
    paths = (Path(os.path.relpath(path, skill.path)).as_posix() for path in files)
    lines = list(itertools.islice((f"- {path}" for path in paths if path != SKILL_FILE), MAX_LISTED_FILES + 1))
    if len(lines) > MAX_LISTED_FILES:
        lines[-1] = f"There are more. Give {READ.name} a folder to list it."
    return "\n".join(lines)


def _read_content(path: Path) -> Text | Media:
    """Read a skill's file as an image, a PDF or text. Raises `Fault` for any other binary file."""
    data = read_bytes(path, MAX_FILE_BYTES)
    try:
        return media_from_bytes(data)
    except ValueError as why:
        text = data.decode("utf-8-sig", "replace")  # a stray byte of Latin-1 must not make the file unreadable
        if "\0" in text or text.count("\ufffd") > len(text) / 4:
            raise Fault(f"not UTF-8 text, and {why}. A script can use it at {path.as_posix()}.") from None
        return Text(text)
