"""Turns a conversation into request bodies, and adapts them to refusals. Each API format subclasses `Encoder`."""

import re
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import ClassVar

from agenthost.builtin_plugins.providers._common.history import History
from agenthost.builtin_plugins.providers._common.json_pieces import array, elements, encode
from agenthost.builtin_plugins.providers._common.schemas import answer_format
from agenthost.builtin_plugins.providers._common.toolset import ToolCache, Toolset
from agenthost.hookspecs import Json, Message, Part, ProviderSpec, Reply, Request, Tool, ToolCall, UsageFault

_STATED_TOKEN_LIMIT = (
    r"(?i)max_\w*tokens\b.{0,60}?(?:\d > |at most |less than or equal to |maximum value is |<= |\[1, )`?(\d{3,7})"
)
_ABOUT_ANSWER_SCHEMA = r"response_format|output_config|output_format|text\.format|json_schema|structured output|grammar"
_ABOUT_FIRST_LETTER = r"(start|begin) with a letter|invalid function name|name.{0,120}pattern\W+\[a-zA-Z_?\]"


class Encoder(ABC):
    """Writes the request bodies of one conversation with one model.

    Each turn calls `body`, and then either `restore` with the reply or `adapt_to_refusal` with the error. A `History`
    and a `Toolset` keep what was already encoded, so that a turn encodes only what is new. A subclass supplies its
    format in `_encode_body`, `_encode_message` and `_describe_tool`.

    A quirk is a way in which an endpoint departs from its format. docs/reference/providers.md lists them.
    """

    format: ClassVar[str]  # the key of this format's data in a part's `opaque`
    max_tools: ClassVar[int | None] = 128
    can_defer: ClassVar[bool] = False  # whether the format can add a tool in the middle of a conversation
    quirk_patterns: ClassVar[dict[str, str]] = {}  # for each quirk, the words by which a refusal reveals it

    def __init__(
        self, spec: ProviderSpec, quirks: Iterable[str], tool_cache: ToolCache, warn: Callable[[str, str], None]
    ) -> None:
        """Start with the quirks that are known. `warn` takes a message, and the id of the plugin that it concerns."""
        if not isinstance(spec.options.get("tools", []), list | tuple):
            raise UsageFault(f"`options.tools` of the provider `{spec.name}` should be an array of tables.")
        self.author = f"{spec.name}/{spec.model}"  # reasoning goes back only to the model that wrote it
        self._spec, self._tool_cache, self._warn = spec, tool_cache, warn
        self._quirks = set(quirks)  # the toolset and the history read this same set
        encoder = weakref.proxy(self)  # without a reference cycle, the cache is freed along with its conversation
        self._tools = Toolset(
            lambda tool, schema: encode(encoder._describe_tool(tool, schema)), tool_cache, self._quirks, warn
        )
        self._history = History(self.author, self.format, self._quirks, self._tools)
        self._last_run: object = None
        self._last_max_tokens: int | None = None
        self._last_had_answer_schema = False
        self._stated_token_limit: int | None = None  # the model's own limit, once a refusal has given it

    def add_quirks(self, quirks: Iterable[str]) -> bool:
        """Apply these quirks from now on, and return whether any was new."""
        if new := set(quirks) - self._quirks:
            self._quirks.update(new)
            self._tools.clear()
            self._history.clear()
        return bool(new)

    @property
    def defers_tools(self) -> bool:
        """Whether a tool can join in the middle of the conversation, which leaves the prompt's start unchanged."""
        return self.can_defer and self._is_enabled("deferred-tools")

    def body(self, request: Request) -> bytes:
        """Return the request as JSON in this format."""
        run = request.run and weakref.ref(request.run)
        if run != self._last_run:  # between runs, the calling program has had the conversation in its hands
            self._last_run = run
            self._history.drop_edited_calls()
        previous_layout = self._tools.layout
        layout = self._tools.arrange(request, defer=self.defers_tools)
        if self.defers_tools:
            request = replace(request, tools=layout.listed)
            if layout is not previous_layout:
                self._history.clear()  # messages hold the tools that they load
        if "bound-thinking" in self._quirks:
            self._history.set_preamble(request.system, self._tools_json())
        return self._encode_body(request)

    def restore(self, reply: Reply) -> Reply:
        """Convert the reply to the last request into the form that the conversation stores."""
        parts = tuple(map(self._restore_part, reply.message.parts))
        return replace(reply, message=replace(reply.message, parts=parts))

    def _restore_part(self, part: Part) -> Part:
        """Give a reply's call its tool's real name, and stamp its thinking if the model needs that."""
        if isinstance(part, ToolCall):
            return replace(part, name=self._tools.real_name(part.name))
        return self._history.stamp_thinking(part) if "bound-thinking" in self._quirks else part

    def adapt_to_refusal(self, refusal: str) -> bool:
        """Change later requests to avoid what the provider refused. Return False if there is nothing to change."""
        changed = (
            self._lower_token_limit(refusal)
            or self._learn_quirks(refusal)
            or self._tools.adapt_to_refusal(refusal, self._sent_tools())
            or self._omit_refused_parts(refusal)
            or self._adapt_format(refusal)
            or self._drop_answer_schema()  # whatever the error says, the request can do without this
        )
        if changed:
            self._history.clear()
        return changed

    def _lower_token_limit(self, refusal: str) -> bool:
        """Adopt a lower limit on output tokens if the refusal states one. Return whether it did."""
        stated = re.search(_STATED_TOKEN_LIMIT, refusal)
        if not stated or int(stated[1]) >= (self._last_max_tokens or 0):
            return False
        self._stated_token_limit = int(stated[1])
        return True

    def _learn_quirks(self, refusal: str) -> bool:
        """Turn on the quirks that a refusal's words reveal. Return whether any was new."""
        if re.search(_ABOUT_ANSWER_SCHEMA, refusal, re.I) and self._drop_answer_schema():
            return True
        patterns = {"letter-first-names": _ABOUT_FIRST_LETTER} | self.quirk_patterns
        return self.add_quirks(quirk for quirk, pattern in patterns.items() if re.search(pattern, refusal, re.I))

    def _omit_refused_parts(self, refusal: str) -> bool:
        """Leave refused reasoning or media out of later requests, with a warning. Return whether there was any."""
        omissions, messages = self._history.omissions, self._history.messages
        if omissions.add_reasoning(refusal, messages):
            self._warn(f"{self.author} refused its own earlier reasoning, so that is left out of the requests.", "")
            return True
        if omissions.add_media(refusal, messages):
            self._warn(f"Images or documents are left out of the requests. {refusal}", "")
            return True
        return False

    def _drop_answer_schema(self) -> bool:
        """Stop sending the answer's schema. Return whether the last request had one."""
        return self._last_had_answer_schema and self.add_quirks(["no-structured-output"])

    # What a format supplies.

    @abstractmethod
    def _encode_body(self, request: Request) -> bytes:
        """Assemble the whole body, with the helpers below."""

    @abstractmethod
    def _encode_message(self, message: Message, previous_role: str) -> bytes:
        """Encode one message, which is valid already. The first message's `previous_role` is empty."""

    @abstractmethod
    def _describe_tool(self, tool: Tool, schema: Json) -> Json:
        """Describe one tool, with `schema` in place of its own input schema."""

    def _adapt_format(self, refusal: str) -> bool:
        """Try a change that only this format has, once no other explains the refusal. Return whether there was one."""
        return False

    def _sent_tools(self) -> Sequence[Tool | None]:
        """Return the last request's `tools` in order, with None for each that the provider runs itself."""
        return [*self._tools.layout.listed, *[None] * len(self._spec.options.get("tools", []))]

    # Helpers for `_encode_body`.

    def _is_enabled(self, feature: str) -> bool:
        """Return whether a quirk turns the feature on, and no other turns it off."""
        return feature in self._quirks and f"no-{feature}" not in self._quirks

    def _messages_json(self, request: Request) -> list[bytes]:
        """Return each message's JSON, from the cache where possible."""
        return self._history.encode(request.messages, self._encode_message)

    def _tools_json(self) -> bytes:
        """Return the `tools` array, followed by the provider's own tools from `options`. It is empty with no tools."""
        listed = self._tools.layout.listed_json
        return array([listed, elements(self._spec.options.get("tools", []))]) if listed else b""

    def _max_tokens(self, wanted: int | None) -> int | None:
        """Return the token limit to send, which is never above one that the provider has stated."""
        self._last_max_tokens = wanted and min(wanted, self._stated_token_limit or wanted)
        return self._last_max_tokens

    def _answer_schema(self, request: Request, *, all_required: bool = True, bounds: bool = True) -> Json | None:
        """Return the schema for the provider to enforce, if any."""
        schema = None
        # On most servers, an enforced schema would also keep the model from calling a tool.
        allowed = not request.tools or "structured-output-with-tools" in self._quirks
        if request.answer_schema and allowed and "no-structured-output" not in self._quirks:
            schema = answer_format(request.answer_schema, all_required=all_required, bounds=bounds)
        self._last_had_answer_schema = schema is not None
        return schema

    def _join_body(self, fields: Json, **encoded: bytes) -> bytes:
        """Join `fields`, the user's `options` and the `encoded` members into one object. Later ones win.

        A field that is None and a member that is empty are left out.
        """
        merged = {"model": self._spec.model, "stream": True, **fields, **self._spec.options}
        for key in ("output_config", "text"):  # these hold the answer's schema beside the user's own options
            if isinstance(fields.get(key), dict) and isinstance(merged[key], dict):
                merged[key] = fields[key] | merged[key]
        head = {key: value for key, value in merged.items() if value is not None and not encoded.get(key)}
        pieces = [encode(head).removesuffix(b"}")]
        for key, value in encoded.items():
            if value:
                pieces += [b',"%s":' % key.encode(), value]
        return b"".join([*pieces, b"}"])
