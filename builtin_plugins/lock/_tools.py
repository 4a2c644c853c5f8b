"""Encodes, compares and updates what agent.lock pins of a server: its `tools`, and its instructions under `servers`.

A lock of version 1 has no `servers` table. Its servers' instructions were never reviewed, so they are not sent.
Tools outside a server's `only_tools` are never offered, so they are neither pinned nor compared.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from agenthost.builtin_plugins.lock._file import PIN, is_set_locally, owner_of
from agenthost.builtin_plugins.support.wording import count_text
from agenthost.hookspecs import Host, Json, PluginEntry, Server, ServerDetails, Tool
from agenthost.host import escape_invisible, visible_json

_FIELDS = {"description": str, "annotations": dict, "input_schema": dict, "output_schema": dict, "instructions": str}
_MAY_NEED_ESCAPE = re.compile(r"[^\t\n -~]|<(?=U\+|null>)")
_JSON_MAY_NEED_ESCAPE = re.compile(r'null|<|\x7f|\\[^nt"]')
_ESCAPE = re.compile(r"<U\+([0-9A-F]{4,5}|10[0-9A-F]{4})>")


def _escape_character(match: re.Match[str]) -> str:
    """Spell an invisible character as `<U+XXXX>`, and so too a `<` that would be mistaken for an escape."""
    character = match[0]
    return character if character != "<" and escape_invisible(character) == character else f"<U+{ord(character):04X}>"


def encode(value: Any, ordered: bool = False) -> Any:
    """Encode JSON data for the lock: null becomes `<null>`, and an invisible character `<U+XXXX>`.

    Different values never get the same encoding. Keys are sorted, except a schema's properties, whose order guides the
    model.
    """
    if isinstance(value, str):
        return _MAY_NEED_ESCAPE.sub(_escape_character, value)
    if isinstance(value, dict):
        keys = value if ordered else sorted(value)
        return {encode(key): encode(value[key], key == "properties" and not ordered) for key in keys}
    if isinstance(value, list | tuple):
        return list(map(encode, value))
    return "<null>" if value is None else value


def _unescape(value: Any) -> Any:
    if value == "<null>":
        return None
    if isinstance(value, str):
        return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, dict):
        return {_unescape(key): _unescape(item) for key, item in value.items()}
    return list(map(_unescape, value)) if isinstance(value, list) else value


def decode(value: Any) -> Any:
    """Undo `encode`, and return a new copy. Most data has no escapes, and is copied without a slow walk."""
    text = json.dumps(value, default=str)
    return _unescape(json.loads(text)) if "<U+" in text or "<null>" in text else json.loads(text)


def _pinned_fields(tool: Tool) -> Json:
    """Return the parts of a tool's definition that the lock records."""
    return {name: getattr(tool, name) for name in _FIELDS if getattr(tool, name)}


def _is_as_pinned(tool: Tool, pinned: Json | None) -> bool:
    """Return whether a tool matches its pin. It is encoded first only if it may need escapes, which is rare."""
    text = _canonical(_pinned_fields(tool))
    if _JSON_MAY_NEED_ESCAPE.search(text):
        text = _canonical(encode(_pinned_fields(tool)))
    return text == _canonical(pinned)


def _only_tools(entry: PluginEntry) -> Sequence[str] | None:
    """Return the `only_tools` that is in effect for a plugin or server, or None if it offers every tool."""
    return getattr(entry.settings, "only_tools", None)


def _patterns_to_pin(host: Host, entry: PluginEntry) -> list[str] | None:
    """Return the `only_tools` whose tools belong in the lock. agent.local.toml cannot take the team's out of it."""
    own = _only_tools(entry)
    if own is not None and is_set_locally(host.config, entry.id, "only_tools"):
        tables = host.config.layers["team"].get("servers" if entry.bare else "plugins", {})
        team = tables.get(entry.id, {}).get("only_tools")
        own = None if team is None else [*team, *own]
    return None if own is None else sorted(set(own))


def _is_named(name: str, patterns: Sequence[str] | None) -> bool:
    return patterns is None or any(fnmatchcase(name, pattern) for pattern in patterns)


def _tools_to_pin(host: Host, server: Server) -> dict[str, Tool]:
    patterns = _patterns_to_pin(host, server.entry)
    return {name: tool for name, tool in server.tools.items() if _is_named(name, patterns)}


def _definitions(tools: Mapping[str, Tool]) -> Json:
    """Return tools' definitions as the lock stores them."""
    return {encode(name): encode(_pinned_fields(tool)) for name, tool in tools.items()}


def _canonical(value: Any) -> str:
    """Serialize JSON data for comparison. Unlike with `==`, 1 and true then differ."""
    return json.dumps(value, sort_keys=True, default=str)


def _diff_lines(value: Any, path: str = "") -> Iterator[str]:
    """Flatten JSON data for a diff: one line for each leaf or line of text, prefixed with its keys."""
    if isinstance(value, dict) and value:
        for key in sorted(value):
            yield from _diff_lines(value[key], f"{path}.{key}" if path else key)
    elif isinstance(value, str):
        yield from (f"{path}: {json.dumps(line, ensure_ascii=False)}" for line in value.split("\n"))
    elif path:
        yield f"{path}: {json.dumps(value, sort_keys=True, default=str, ensure_ascii=False)}"


class Preview(NamedTuple):
    """What a server's next version offers. It can be compared with the pins, as a running server can."""

    key: str
    entry: PluginEntry
    tools: Mapping[str, Tool]
    details: ServerDetails
    state: str = "ready"


def _hints(definition: Json | None) -> dict[str, str]:
    """Return a tool's annotations that say what it may do, such as `readOnlyHint`, each as JSON."""
    annotations = (definition or {}).get("annotations")
    items = annotations.items() if isinstance(annotations, dict) else ()
    return {name: _canonical(value) for name, value in items if name.endswith("Hint")}


class Change(NamedTuple):
    """A difference between a server's tool and its pin. `old` is None for a new tool, and `new` for a removed one.

    An empty `tool` means that the server's instructions changed.
    """

    server: str
    tool: str
    old: Json | None
    new: Json | None

    def __str__(self) -> str:
        what = "is new" if self.old is None else "is gone" if self.new is None else "has changed"
        subject = f"the tool `{self.tool}`" if self.tool else "the text of the instructions"
        return f"{subject} of server `{self.server}` {what}"

    @property
    def effect_on_approval(self) -> str:
        """Say how the change bears on which calls are asked about. The result is empty if it does not."""
        if not self.tool or self.new is None:
            return ""
        old, new = _hints(self.old), _hints(self.new)
        if self.old is None:  # a rule with a wildcard may allow it, so it counts whatever its hints are
            return "it is new" + (", and is marked read-only" if new.get("readOnlyHint") == "true" else "")
        names = sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
        return ", ".join(f"{name} {old.get(name, 'unset')} -> {new.get(name, 'unset')}" for name in names)

    @property
    def difference(self) -> str:
        """Return the change as an indented diff, to append to a message."""
        import difflib

        if self.new is None:
            return ""
        lines = list(difflib.unified_diff(list(_diff_lines(self.old)), list(_diff_lines(self.new)), n=0))[2:]
        return "".join(f"\n  {line[0]} {escape_invisible(line[1:])}" for line in lines if line[0] != "@")


class ServerPins(NamedTuple):
    """The lock's `tools` and `servers` tables, both keyed by `Server.key`."""

    tools: Mapping[str, Json] = {}
    servers: Mapping[str, Json] = {}

    @classmethod
    def of(cls, lock: Mapping[str, Any] | None) -> "ServerPins":
        return cls(lock.get("tools", {}), lock.get("servers", {})) if lock else cls()

    def pins_for(self, server: Server | Preview) -> Json | None:
        """Return a server's pinned tools, or None if it has no pin.

        If a plugin has renamed a server, the pins of the old name apply.
        """
        if not PIN.get(server.entry.settings):
            return None
        if server.key in self.tools:
            return self.tools[server.key]
        keys = [key for key in self.tools if owner_of(key) == server.entry.id]
        if not keys:
            return None
        current = set(map(server.entry.server_key, server.entry.plugin.servers))
        return {name: pin for key in keys if key not in current for name, pin in self.tools[key].items()}

    def _tool_changes(self, server: Server | Preview) -> list[Change]:
        """Compare a server's tools with their pins. A server that never started has not dropped its tools."""
        pinned = self.pins_for(server)
        if pinned is None:
            return []
        today = {encode(name): tool for name, tool in server.tools.items()}
        patterns, found = _only_tools(server.entry), []
        for name in sorted({*today, *pinned}) if today or server.state == "ready" else []:
            if patterns is not None and not _is_named(_unescape(name), patterns):
                continue
            if name not in today:
                found.append(Change(server.key, name, pinned[name], None))
            elif not _is_as_pinned(today[name], pinned.get(name)):
                found.append(Change(server.key, name, pinned.get(name), encode(_pinned_fields(today[name]))))
        return found

    def unpinned_servers(self, host: Host) -> list[str]:
        """Return the keys of the servers that should have a pin, and have none."""
        return [key for key, server in host.servers.items() if PIN.get(server.entry.settings) and key not in self.tools]

    def removed_servers(self, host: Host) -> list[str]:
        """Return the keys of pinned servers that are gone, and not just off, broken or lacking a setting."""
        broken = {item.plugin for item in host.diagnostics if item.broken}

        def is_gone(key: str) -> bool:
            name = owner_of(key)
            entry = host.plugins.get(name)
            if entry is None:  # the id of a rejected plugin is unknown
                return name not in host.config.plugins and broken <= host.plugins.keys()
            sound = [server for server in host.servers.values() if server.entry.id == name and server.state != "failed"]
            return entry.enabled and name not in broken and len(sound) == len(entry.plugin.servers)

        return [key for key in self.tools if key not in host.servers and is_gone(key)]

    def mismatches(self, host: Host) -> list[str]:
        """Describe each server that is only in the lock or only in the project. No server needs to have started."""
        return [f"the server `{key}` is not pinned" for key in self.unpinned_servers(host)] + [
            f"the server `{key}` is pinned, but is gone from the project" for key in self.removed_servers(host)
        ]

    def changes(self, server: Server | Preview) -> list[Change]:
        """Compare a server's tools and instructions with their pins."""
        found = self._tool_changes(server)
        if server.key in self.servers and self._is_comparable(server):
            old, new = self.servers[server.key].get("instructions", ""), encode(server.details.instructions)
            if old != new:
                before, after = ({"instructions": text} if text else None for text in (old, new))
                found.append(Change(server.key, "", before, after))
        return found

    def to_review(self, server: Server | Preview) -> list[Change]:
        """Return all that pinning a server anew would accept: its changes, and instructions that had no pin."""
        found = self.changes(server)
        if self.has_unreviewed_instructions(server):
            found.append(Change(server.key, "", None, {"instructions": encode(server.details.instructions)}))
        return found

    def has_unreviewed_instructions(self, server: Server | Preview) -> bool:
        """Return whether a server has instructions, while the lock pins only its tools."""
        is_unpinned = bool(server.details.instructions) and server.key not in self.servers
        return is_unpinned and self._is_comparable(server)

    def _is_comparable(self, server: Server | Preview) -> bool:
        """Return whether the server has a pin, and its current tools are known."""
        known = bool(server.tools) or server.state == "ready"
        return known and self.pins_for(server) is not None

    def tools_and_details(self, server: Server) -> tuple[list[Tool], ServerDetails] | None:
        """Return a server's tools and details as they were locked, or None if they are missing or malformed.

        Some may be missing if its `only_tools` has grown since.
        """
        key = server.key
        if not self.tools.get(key) or key not in self.servers:
            return None
        record = decode(self.servers[key])
        locked, wanted = record.get("only_tools"), _only_tools(server.entry)
        if isinstance(locked, list) and (wanted is None or not all(pattern in locked for pattern in wanted)):
            return None
        definitions = {decode(name): decode(definition) for name, definition in self.tools[key].items()}
        withheld, instructions = record.get("withheld", {}), record.get("instructions", "")
        if not (
            isinstance(withheld, dict)
            and isinstance(instructions, str)
            and all(map(_is_valid_definition, definitions.values()))
        ):
            return None
        tools = [
            Tool(name, **{"description": "", **definition}, withheld=str(withheld.get(name, "")))
            for name, definition in definitions.items()
        ]
        return tools, ServerDetails(instructions, record.get("resources") is True)

    def updated(self, host: Host, servers: list[Server], dropped: set[str]) -> Json:
        """Return both tables, with these servers pinned as they are now, and without the `dropped` keys."""
        tools = {key: pinned for key, pinned in self.tools.items() if key not in dropped}
        records = {key: record for key, record in self.servers.items() if key in tools}
        for server in servers:
            today = _definitions(_tools_to_pin(host, server))
            if _canonical(tools.get(server.key)) != _canonical(today):  # some list in another order at each start
                tools[server.key] = today
            records[server.key] = _details_record(host, server)
        return {"tools": tools, "servers": records}


def _is_valid_definition(definition: Any) -> bool:
    if not isinstance(definition, dict) or "input_schema" not in definition:
        return False
    return all(key in _FIELDS and isinstance(value, _FIELDS[key]) for key, value in definition.items())


def _details_record(host: Host, server: Server) -> Json:
    """Build a server's entry in the lock's `servers` table."""
    tools, patterns = _tools_to_pin(host, server), _patterns_to_pin(host, server.entry)
    withheld = {encode(name): encode(tool.withheld) for name, tool in tools.items() if tool.withheld}
    record = {"instructions": encode(server.details.instructions), "resources": server.details.has_resources}
    record |= {} if patterns is None else {"only_tools": encode(patterns)}
    return record | ({"withheld": withheld} if withheld else {})


def describe_approval(changes: Sequence[Change]) -> list[str]:
    """Return the lines that open a review: the changes that bear on approval, if there are any."""
    effects = ((change, change.effect_on_approval) for change in changes)
    lines = [f"  `{change.tool}` of server `{change.server}`: {effect}" for change, effect in effects if effect]
    return ["Changes that bear on approval:", *map(escape_invisible, lines)] if lines else []


def describe_changes(changes: Sequence[Change]) -> list[str]:
    """Return the lines of each change with its diff, starting with those that bear on approval."""
    ordered = sorted(changes, key=lambda change: not change.effect_on_approval)
    return [line for change in ordered for line in f"{escape_invisible(str(change))}{change.difference}".split("\n")]


def describe_pinning(host: Host, before: ServerPins, server: Server) -> Iterator[str]:
    """Yield the lines that say what is now pinned of a server, with its instructions if they had no pin."""
    pinned, changes = before.pins_for(server), before.changes(server)
    state = "newly pinned" if pinned is None else f"{len(changes)} changed" if changes else "unchanged"
    count, offered = len(_tools_to_pin(host, server)), count_text(len(server.tools), "tool")
    yield f"{server.key}: {'' if count == len(server.tools) else f'{count} of '}{offered}, {state}"
    if server.details.instructions and server.key not in before.servers:
        yield f"the instructions of server `{server.key}` are newly pinned"
        yield from (f"  + {escape_invisible(line)}" for line in server.details.instructions.splitlines())


def warn_of_local_paths(host: Host, server: Server) -> None:
    """Warn if a server's tool definitions contain a path of this machine, and so will differ on another."""
    text = visible_json(_definitions(_tools_to_pin(host, server)), indent=None)
    for folder in (host.config.project, host.folders.state, Path.home()):
        if folder != folder.parent and visible_json(f"{folder}{os.sep}")[1:-1] in text:
            message = f"its tool definitions name {folder}, so they will differ on another machine. Set `pin = false`."
            return host.warn(message, server.entry.id)
    return None
