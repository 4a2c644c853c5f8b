"""One conversation's tools in an API's format: each encoded once, and simplified or left out if it is refused."""

import re
from collections.abc import Callable, Sequence

from agenthost.builtin_plugins.providers._common.schemas import Schemas, Unadaptable
from agenthost.builtin_plugins.providers._common.subsets import simplified
from agenthost.hookspecs import Json, Tool

# Gemini holds every function in tools[0], so there the inner index is the one that counts.
_BY_INDEX = re.compile(r"function_?declarations\[(\d+)|\btools[.\[](\d+)(?!\d*\]?\.function_?declarations)", re.I)
_BY_NAME = re.compile(r"schema for (?:function|tool) ['\"`]([\w-]+)")


class Toolset:
    def __init__(self, write: Callable[[Tool, Json], bytes], schemas: Schemas, warn: Callable[[str, str], None]):
        self._write, self._schemas, self._warn = write, schemas, warn
        self._encoded: dict[str, tuple[Tool, bytes]] = {}
        self._simplified: set[str] = set()
        self._refused: dict[str, Tool] = {}
        self._all_simple = False

    def reset(self, *, all_simple: bool) -> None:
        self._encoded, self._all_simple = {}, all_simple

    def encoded(self, tool: Tool) -> bytes:
        """Empty for a tool that is left out."""
        known = self._encoded.get(tool.name)
        if known is None or known[0] is not tool:
            is_refused = self._refused.get(tool.name) == tool
            known = self._encoded[tool.name] = tool, b"" if is_refused else self._encode(tool)
        return known[1]

    def _encode(self, tool: Tool, *, simple: bool = False) -> bytes:
        try:
            schema = self._schemas.adapted(tool.input_schema)
            simple = simple or self._all_simple or tool.name in self._simplified
            return self._write(tool, simplified(schema) if simple else schema)
        except Unadaptable as why:
            message = f"The tool `{tool.name}` is left out, since no provider takes its input schema: {why}."
            self._warn(f"{message} Tell its server's author.", tool.plugin)
            return b""

    def adapt_to_refusal(self, refusal: str, listed: Sequence[Tool | None], others: Sequence[Tool]) -> bool:
        """`listed` is the request's `tools`, with None for a provider's own. `others` were sent in its messages."""
        if not re.search("schema|parameters|description", refusal, re.I):
            return False
        names, indexes = _BY_NAME.findall(refusal), {inner or outer for inner, outer in _BY_INDEX.findall(refusal)}
        blamed = [tool for tool in (*listed, *others) if tool and tool.name in names and self.encoded(tool)]
        blamed = blamed or [tool for index, tool in enumerate(listed) if tool and str(index) in indexes]
        for tool in blamed:
            if self._encode(tool, simple=True) != self.encoded(tool):
                self._simplified.add(tool.name)
                self._warn(f"The tool `{tool.name}` is sent with a simpler schema. {refusal}", tool.plugin)
            else:
                self._refused[tool.name] = tool
                self._warn(f"The tool `{tool.name}` is left out of the requests. {refusal}", tool.plugin)
            del self._encoded[tool.name]
        return bool(blamed)
