"""Writing a Chat Completions request."""

from collections.abc import Sequence

from agenthost.builtin_plugins.providers.wire.media import PDF
from agenthost.builtin_plugins.providers.wire.requests import Encoder, array, data_url, elements, encode, result_text
from agenthost.hookspecs import Json, Media, Message, Part, Reasoning, Request, Text, ToolResult


def _part(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if part.media_type == PDF:
        return {"type": "file", "file": {"filename": "document.pdf", "file_data": data_url(part)}}
    return {"type": "image_url", "image_url": {"url": data_url(part)}}


def _user(parts: Sequence[Part]) -> Json:
    if any(isinstance(part, Media) for part in parts):
        return {"role": "user", "content": [_part(part) for part in parts if isinstance(part, Text | Media)]}
    return {"role": "user", "content": "\n\n".join(part.text for part in parts if isinstance(part, Text))}


def _assistant(message: Message) -> list[Json]:
    if not (message.text or message.calls):
        return []
    sent: Json = {"role": "assistant", "content": message.text or None}
    for part in message.parts:
        if isinstance(part, Reasoning):
            sent |= part.opaque or {}
    for call in message.calls:
        function = {"name": call.name, "arguments": encode(call.arguments).decode()}
        sent.setdefault("tool_calls", []).append(
            {"id": call.id, "type": "function", "function": function, **(call.opaque or {})}
        )
    return [sent]


def _results(message: Message) -> list[Json]:
    """A tool message holds only text, so media follows the results as the user's."""
    sent: list[Json] = []
    attached: list[Part] = []
    for result in (part for part in message.parts if isinstance(part, ToolResult)):
        if media := [part for part in result.parts if isinstance(part, Media)]:
            attached += [Text(f"Attachments in the result of the call {result.call_id}:"), *media]
        text = "(see the attachments below)" if media and not result.text else result_text(result)
        sent.append({"role": "tool", "tool_call_id": result.call_id, "content": text})
    return [*sent, _user(attached)] if attached else sent


class ChatEncoder(Encoder):
    format = "chat"

    def body(self, request: Request) -> bytes:
        system = encode({"role": "system", "content": request.system}) if request.system else b""
        return self._object(
            {"stream_options": {"include_usage": True}, "max_tokens": request.max_tokens},
            tools=self._tool_list(request.tools),
            messages=array([system, *self._history(request.messages)]),
        )

    def _message(self, message: Message) -> bytes:
        if message.role == "user":
            return encode(_user(message.parts))
        return elements(_assistant(message) if message.role == "assistant" else _results(message))

    def _tool(self, name: str, description: str, schema: Json) -> Json:
        return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}
