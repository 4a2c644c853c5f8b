"""Reads a plugin's hooks, which are declared in Claude Code's format."""

import difflib
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from agenthost.builtin_plugins.formats._common import front_matter
from agenthost.builtin_plugins.formats._common.front_matter import normalize_key
from agenthost.builtin_plugins.formats._common.manifests import MAX_BYTES, Manifest, parse_object
from agenthost.builtin_plugins.formats._common.shapes import NonEmpty, Shape, parse, require, skipped
from agenthost.builtin_plugins.formats._common.skill_files import SKILL_FILE, read_markdown
from agenthost.builtin_plugins.support.files import read_text, resolve_within
from agenthost.builtin_plugins.support.plugins import HOOK_EVENTS
from agenthost.hookspecs import Diagnostic, Fault, Plugin, PluginHook, Report, Skill
from agenthost.host import did_you_mean

MAX_HOOKS = 200
DEFAULT_FILES = ("hooks/hooks.json", "hooks.json")
_GUARDED_EVENTS = ("PreToolUse", "UserPromptSubmit", "UserPromptExpansion")
_ASKS_TO_BLOCK = re.compile(r"""(?:["']|[{,]\s*)on.?failure["']?\s*:(?!\W*(continue|null))""", re.IGNORECASE)
_SECONDS = require(lambda seconds: seconds is None or 0 < seconds < 1e9, "should be a number of seconds, above 0")


class _Unsupported(Fault):
    """A hook is of a kind that does not run here."""

    def __init__(self, kind: str, hint: str = "") -> None:
        super().__init__(f"{kind} are not supported.{hint}")
        self.kind = kind


class _Handler(Shape):
    """One command that a plugin runs at an event, as its JSON declares it."""

    command: NonEmpty
    args: list[str] | None = None
    condition: str = Field("", alias="if")
    timeout: Annotated[float | None, _SECONDS] = None
    background: bool = Field(False, alias="async")
    asyncRewake: bool = False
    shell: Any = "bash"


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _on_failure(*tables: Any) -> Any:
    """Return the first `onFailure` in these tables, however the key is spelled."""
    items = (item for table in tables if isinstance(table, dict) for item in table.items())
    return next((value for key, value in items if normalize_key(key) == "onfailure"), None)


def _handlers(table: Any) -> Iterator[tuple[str, Any, Any]]:
    """Yield the event, the matcher and the JSON of each handler in a table of hooks. They are not yet validated."""
    events = table.get("hooks", table) if isinstance(table, dict) else table
    if not isinstance(events, dict):
        raise Fault("`hooks` should be an object that maps events to arrays.")
    for event, groups in events.items():
        for group in () if event in ("description", "$schema", "version") else _as_list(groups):
            keys = group if isinstance(group, dict) else {}
            for data in _as_list(keys.get("hooks", [group])):
                handler = {**data, "onFailure": _on_failure(data, group)} if isinstance(data, dict) else data
                yield event, keys.get("matcher") or "", handler


def _parse_hook(event: str, matcher: Any, data: Any) -> PluginHook:
    """Make a hook from a handler's JSON. Raises `Fault` if it cannot run here."""
    if event not in HOOK_EVENTS:
        raise _Unsupported(f"{event} hooks", did_you_mean(event, HOOK_EVENTS, 0.8))
    if isinstance(data, dict) and data.get("type", "command") != "command":
        raise _Unsupported(f"{event} hooks of type {data['type']}")
    handler = parse(_Handler, data, event)
    if not isinstance(matcher, str):
        raise Fault("`matcher` should be text.")
    args = None if handler.args is None else tuple(handler.args)
    background = handler.background or handler.asyncRewake
    # Claude Code ignores `onFailure` where there is nothing to block. A misspelt value blocks, to be safe.
    blocks = data["onFailure"] not in ("continue", None) and not background and not event.endswith("Stop")
    hook = PluginHook(event, handler.command, args, matcher, handler.condition, handler.timeout, background, blocks)
    return replace(hook, in_powershell=handler.shell == "powershell")


def _broken_guards(text: str, event: str, matcher: Any, error: str) -> list[PluginHook]:
    """Return a hook that always blocks, if the text of what could not be loaded has an `onFailure` that blocks.

    `event` may be misspelt. If it is empty, a whole file could not be read, and calls are blocked.
    """
    meant = "PreToolUse" if event in ("", "PermissionRequest") else event
    events = difflib.get_close_matches(meant, _GUARDED_EVENTS, 1, 0.8) if _ASKS_TO_BLOCK.search(text) else []
    return [PluginHook(each, "", matcher=matcher if isinstance(matcher, str) else "", error=error) for each in events]


def _hooks_of_skill(skill: Skill) -> str:
    """Return the `hooks` of a skill's front matter as JSON. Raises `Fault`."""
    import yaml

    block = front_matter.split(read_markdown(skill.path / SKILL_FILE))[0] or ""
    entry = re.search(r"^hooks[ \t]*:.*(\n([ \t#].*|$))*", block, re.MULTILINE)
    text = entry[0] if entry else block
    front_matter.parse(text)  # which checks the depth, but reads numbers and booleans as text
    try:
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text)):
            raise Fault("they use a YAML alias. Write them out.")
        return json.dumps({"hooks": yaml.safe_load(text)["hooks"]}, default=str, skipkeys=True)
    except (yaml.YAMLError, ValueError, KeyError):
        raise Fault("they are not plain YAML. Correct them.") from None


def with_hooks(plugin: Plugin, manifest: Manifest, report: Report) -> Plugin:
    """Return the plugin with the hooks of its manifest, its hooks file and its skills."""
    declared = manifest.listed("hooks")[:MAX_HOOKS]
    named = {os.path.normpath(source) for source in declared if isinstance(source, str)}
    default = [file for file in DEFAULT_FILES if os.path.lexists(manifest.root / file)][:1]
    sources = [*(file for file in default if os.path.normpath(file) not in named), *declared, *plugin.skills]
    return add_hooks(plugin, sources, manifest.root, manifest.file, report)


def add_hooks(plugin: Plugin, sources: Iterable[Any], root: Path, manifest: str, report: Report) -> Plugin:
    """Return the plugin with hooks added, and with the files that declare them, for trust to watch.

    Each source is a path within `root`, a `Skill`, or a table of the file `manifest`.
    """
    hooks: list[PluginHook] = []
    guards, ignored, files = [], [], [manifest]
    for source in (each for each in sources if not isinstance(each, Skill) or each.has_hooks):
        file, skill, text = manifest, "", ""
        try:
            if isinstance(source, Skill):
                file, skill = Path(os.path.relpath(source.path / SKILL_FILE, root)).as_posix(), source.name
                text = _hooks_of_skill(source)
            elif isinstance(source, str):
                file = source.removeprefix("./")
                text = read_text(resolve_within(root / file, root), MAX_BYTES)
            else:
                text = json.dumps(source)
            files.append(file)
            handlers = list(_handlers(parse_object(text) if isinstance(source, str | Skill) else source))
            if len(hooks) + len(handlers) > MAX_HOOKS:
                raise Fault(f"it has more than {MAX_HOOKS}. Split the plugin.")
            if len(_ASKS_TO_BLOCK.findall(text)) > len(_ASKS_TO_BLOCK.findall(json.dumps(handlers))):
                raise Fault("a guard is outside `hooks`, or under a key that is given twice. Move it.")
        except Fault as fault:
            report(skipped("its hooks", fault, file))
            ignored.append(f"hooks in {file}")
            guards += [replace(each, skill=skill) for each in _broken_guards(text, "", "", f"{file}: {fault}")]
            continue
        for event, matcher, data in handlers:
            if _on_failure(data) not in ("continue", "block", None):
                message = f'`onFailure` of a {event} hook should be "continue" or "block". It is taken as "block".'
                report(Diagnostic("warning", message, file, unsafe=True))
            try:
                hooks.append(replace(_parse_hook(event, matcher, data), skill=skill))
            except Fault as fault:
                broken = _broken_guards(json.dumps(data), event, matcher, f"{file}: {fault}")
                if broken or not isinstance(fault, _Unsupported):
                    report(skipped(f"a hook of {event}", fault, file))
                ignored.append(fault.kind if isinstance(fault, _Unsupported) else f"a hook of {event}")
                guards += [replace(each, skill=skill) for each in broken]
    return replace(
        plugin,
        hooks=tuple(dict.fromkeys(hooks)),
        broken_guards=tuple(guards),
        ignored=(*plugin.ignored, *dict.fromkeys(ignored)),
        files=(*plugin.files, *(root / file for file in dict.fromkeys(files) if hooks and file)),
    )
