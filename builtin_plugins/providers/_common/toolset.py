"""Encodes a conversation's tools in an API's format, once each. A refused tool is simplified or left out."""

import re
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from agenthost.builtin_plugins.providers._common.json_pieces import short_id
from agenthost.builtin_plugins.providers._common.schemas import adapt, simplified
from agenthost.builtin_plugins.support.json_schema import SchemaError
from agenthost.hookspecs import Json, Message, Request, Tool

MAX_CACHED = 20_000
MAX_NAME = 64
# Gemini holds every function in tools[0], so there the inner index is the one that counts.
_BY_INDEX = r"(?i)function_?declarations\[(\d+)|\btools[.\[](\d+)(?!\d*\]?\.function_?declarations)"
_BY_NAME = r"(?i)\b(?:function|tool) ['\"`]([\w-]+)|([\w-]+)['\"`]? function_?declaration"


class ToolCache:
    """The encoded tools that all of a model's conversations share."""

    def __init__(self) -> None:
        # The key starts with the tool's id. The value holds the tool, so that no other object can take that id.
        self.encoded: dict[tuple[int, bool, frozenset[str]], tuple[Tool, bytes]] = {}
        self.renamed_keys: dict[str, str] = {}  # the properties that a format had to rename, by their new names


class ToolLayout(NamedTuple):
    """Where each tool goes in a request. Unless the model defers tools, all of them are `listed`."""

    listed: Sequence[Tool]  # in the request's `tools`, at the start of the prompt
    listed_json: bytes  # those tools as array elements
    loaded: Mapping[str, Tool]  # by name, the tools that a message adds in the middle of the conversation
    deferred: Sequence[Tool]  # the tools that a message may add


class Toolset:
    """Encodes a conversation's tools with `encode_tool`, which takes a tool and its adapted schema."""

    def __init__(
        self,
        encode_tool: Callable[[Tool, Json], bytes],
        cache: ToolCache,
        quirks: Set[str],
        warn: Callable[[str, str], None],
    ) -> None:
        self._encode_tool, self._shared, self._quirks, self._warn = encode_tool, cache.encoded, quirks, warn
        self._encoded: dict[str, tuple[Tool, bytes]] = {}  # by name
        self._simplified: set[str] = set()
        self._refused: dict[str, Tool] = {}
        self._real_names: dict[str, str] = {}  # by alias
        self._layout_key: object = None
        self.layout = ToolLayout((), b"", {}, ())

    def clear(self) -> None:
        """Drop what was encoded, because the quirks have changed."""
        self._encoded, self._layout_key = {}, None

    def sent_name(self, name: str) -> str:
        """Return the name by which the provider knows a tool: its own, or an alias that starts with a letter."""
        if "letter-first-names" not in self._quirks or name[:1].isalpha():
            return name
        prefix = f"t{short_id(name)}_"  # the hash keeps the alias apart from the name of any other tool
        alias = prefix + name[len(prefix) - MAX_NAME :]
        self._real_names[alias] = name
        return alias

    def real_name(self, sent_name: str) -> str:
        """Undo `sent_name`: return the tool's own name for one that the provider used."""
        return self._real_names.get(sent_name, sent_name)

    def arrange(self, request: Request, *, defer: bool) -> ToolLayout:
        """Lay out the request's tools. The same object is returned for as long as they do not change."""
        loaded_names = [name for message in request.messages for name in message.loads or ()] if defer else []
        deferred = request.deferred if defer else ()
        key = request.tools, deferred, loaded_names
        if key != self._layout_key:
            self.layout, self._layout_key = self._new_layout(request.tools, deferred, set(loaded_names)), key
        return self.layout

    def _new_layout(self, tools: Sequence[Tool], deferred: Sequence[Tool], loaded_names: Set[str]) -> ToolLayout:
        """Divide the usable tools into listed, loaded and deferred. `loaded_names` are those that messages add."""
        usable = [tool for tool in tools if self.encoded(tool)]
        # A tool whose message was dropped by a compaction is listed again. The APIs need at least one listed tool.
        listed = [tool for tool in usable if tool.name not in loaded_names] or usable
        listed_names = {tool.name for tool in listed}
        return ToolLayout(
            listed,
            listed_json=b",".join(map(self.encoded, listed)),
            loaded={tool.name: tool for tool in usable if tool.name not in listed_names},
            deferred=[tool for tool in deferred if tool.name not in listed_names] if listed else [],
        )

    def loaded_by(self, message: Message) -> dict[str, str]:
        """Return the name of each tool that the message adds, with the id of the search call that found it."""
        return {name: call_id for name, call_id in (message.loads or {}).items() if name in self.layout.loaded}

    def definitions_in(self, message: Message) -> list[bytes]:
        """Return the encoded tools that the message adds."""
        return [self.encoded(self.layout.loaded[name]) for name in self.loaded_by(message)]

    def encoded(self, tool: Tool) -> bytes:
        """Return the tool's JSON, which is empty if the tool is left out."""
        known = self._encoded.get(tool.name)
        if known is None or known[0] is not tool:
            is_refused = self._refused.get(tool.name) == tool
            known = self._encoded[tool.name] = tool, b"" if is_refused else self._encode(tool)
        return known[1]

    def _encode(self, tool: Tool, *, simple: bool = False) -> bytes:
        """Return a tool's JSON, through the shared cache. An unusable schema gives a warning and no bytes."""
        simple = simple or "simple-schemas" in self._quirks or tool.name in self._simplified
        key = id(tool), simple, frozenset(self._quirks)
        name = self.sent_name(tool.name)  # outside the shared cache, since each conversation must learn the alias
        try:
            if key not in self._shared:
                if len(self._shared) >= MAX_CACHED:
                    self._shared.clear()
                schema = adapt(tool.input_schema)
                encoded = self._encode_tool(replace(tool, name=name), simplified(schema) if simple else schema)
                self._shared[key] = tool, encoded
            return self._shared[key][1]
        except SchemaError as why:
            message = f"The tool `{tool.name}` is left out, since no provider takes its input schema: {why}."
            self._warn(f"{message} Tell its server's author.", tool.plugin)
            return b""

    def adapt_to_refusal(self, refusal: str, sent: Sequence[Tool | None]) -> bool:
        """Simplify each tool that the refusal blames, or leave it out if it is simple already. Return whether any was.

        `sent` is the request's `tools` array, with None in place of each tool that the provider runs itself.
        """
        refused = self._tools_refused_in(refusal, sent)
        for tool in refused:
            if self._encode(tool, simple=True) != self.encoded(tool):
                self._simplified.add(tool.name)
                self._warn(f"The tool `{tool.name}` is sent with a simpler schema. {refusal}", tool.plugin)
            else:
                self._refused[tool.name] = tool
                self._warn(f"The tool `{tool.name}` is left out of the requests. {refusal}", tool.plugin)
            del self._encoded[tool.name]
            self._layout_key = None
        return bool(refused)

    def _tools_refused_in(self, refusal: str, sent: Sequence[Tool | None]) -> list[Tool]:
        """Return the tools whose definition the refusal is about.

        The error may call a name a function, or give an index in `tools`. Failing those, it may mention just one tool.
        An error that mentions several may only be quoting the request.
        """
        if not re.search("schema|parameters|description|function_?declaration", refusal, re.I):
            return []
        tools = {self.sent_name(tool.name): tool for tool in (*sent, *self.layout.loaded.values()) if tool}
        names = {after or before for after, before in re.findall(_BY_NAME, refusal)}
        indexes = {inner or outer for inner, outer in re.findall(_BY_INDEX, refusal)}
        by_name = [tool for name, tool in tools.items() if name in names]
        by_index = [tool for index, tool in enumerate(sent) if tool and str(index) in indexes]
        mentioned = [tools[word] for word in set(re.findall(r"[\w-]+", refusal)) if word in tools]
        return by_name or by_index or (mentioned if len(mentioned) == 1 else [])
