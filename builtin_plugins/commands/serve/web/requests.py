"""Reads what the requests of Chat Completions and of the Responses API share: a body, messages and a format."""

import base64
import json
from itertools import groupby
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import anyio
from pydantic import BaseModel, Field, ValidationError, field_validator
from starlette.requests import Request

from agenthost.builtin_plugins.commands.serve.web.errors import HttpFault, invalid
from agenthost.builtin_plugins.support.media import media_from_bytes
from agenthost.builtin_plugins.support.prompts import user_message
from agenthost.hookspecs import Json, Media, Message, Text

if TYPE_CHECKING:
    from agenthost.builtin_plugins.support.answer_schema import AnswerSchema

MODEL = "agenthost"
MODEL_WITHOUT_TOOLS = "agenthost-no-tools"  # for a chat front end's own requests, such as for a title
MAX_BODY = 16 << 20
BODY_SECONDS = 60
MAX_MESSAGES = 10_000
MAX_SCHEMA_BYTES = 256 << 10  # other requests wait while a schema is checked


async def read_body(request: Request) -> bytes:
    """Read a request's body, within the limits on size and time."""
    too_large = HttpFault(413, "request_too_large", f"The body is over {MAX_BODY >> 20} MiB. Send less.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    body = bytearray()
    with anyio.move_on_after(BODY_SECONDS):
        async for piece in request.stream():
            body += piece
            if len(body) > MAX_BODY:
                raise too_large
        return bytes(body)
    raise HttpFault(408, "request_timeout", f"The body had not arrived after {BODY_SECONDS} s. Send it again.")


class AgentRequest(BaseModel):
    """The fields that both APIs have. agent.toml decides those that are not read, such as `tools` and `temperature`."""

    format_field: ClassVar[str]  # the field in which the API asks for JSON
    model: Any = None
    stream: bool | None = None
    tool_choice: Any = None

    @classmethod
    def parse(cls, body: bytes) -> Self:
        """Validate a request's body, or raise the `HttpFault` that names its first wrong field."""
        try:
            request = cls.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            raise invalid(".".join(map(str, first["loc"])) or None, first["msg"]) from None
        if request.tool_choice not in (None, "auto", "none"):
            problem = f"the agent calls its own tools, and never the caller's. For JSON, use `{cls.format_field}`"
            raise invalid("tool_choice", problem)
        return request

    @property
    def model_name(self) -> str:
        """The name to answer under. Any model that the server does not have stands for the agent."""
        return MODEL_WITHOUT_TOOLS if self.model == MODEL_WITHOUT_TOOLS else MODEL


class OutputFormat(BaseModel):
    """Plain text, any JSON object, or JSON that fits a schema. `strict` is not read: every answer is validated."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: Json | None = Field(default=None, alias="schema")
    description: str | None = None

    def answer_schema(self, param: str) -> "AnswerSchema | None":
        """Compile the format, or return None for plain text. `param` names the request's field in an error."""
        if self.type == "text":
            return None
        from agenthost.builtin_plugins.support.answer_schema import AnswerSchema
        from agenthost.builtin_plugins.support.schema_validation import MissingReference

        schema = {"type": "object"} if self.type == "json_object" else self.json_schema
        if schema is None:
            raise invalid(param, "it has no `schema`. Give one, or use the type `json_object`")
        if self.description:
            schema = {"description": self.description} | schema
        try:
            if len(json.dumps(schema, allow_nan=False)) > MAX_SCHEMA_BYTES:
                raise invalid(param, f"its schema is over {MAX_SCHEMA_BYTES >> 10} KiB. Send a smaller one")
            return AnswerSchema(schema, f"`{param}`")
        except MissingReference as reference:
            raise invalid(param, f"a `$ref` is not in its schema ({reference}). Put it in `$defs`") from None
        except ValueError as error:
            raise invalid(param, f"its schema is not valid: {error}") from None


class _Image(BaseModel):
    url: str = ""


class _File(BaseModel):
    file_data: str = ""


class _Part(BaseModel):
    """A part of a message, in the shape of either Chat Completions or the Responses API."""

    type: Literal["text", "refusal", "image_url", "file", "input_text", "output_text", "input_image", "input_file"]
    text: str = ""
    refusal: str = ""
    image_url: _Image | str | None = None
    file: _File = _File()
    file_data: str | None = None


class InputMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: list[_Part] = Field([], fail_fast=True)

    @field_validator("content", mode="before")
    @classmethod
    def _as_parts(cls, content: object) -> object:
        if content is None:
            return []
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    @classmethod
    def of(cls, role: str, content: object) -> Self:
        return cls.model_validate({"role": role, "content": content})


def _convert_part(part: _Part, param: str) -> Text | Media:
    """Convert one part of a message. Text stays plain, so a caller cannot use `/NAME` or `@FILE`."""
    if part.type.endswith(("text", "refusal")):
        return Text(part.text or part.refusal)
    url = part.image_url.url if isinstance(part.image_url, _Image) else part.image_url
    header, _, data = (url or part.file_data or part.file.file_data).partition(";base64,")
    if not (header.startswith("data:") and data):
        raise invalid(param, "the server fetches nothing. Send the content as a data: URL in base64")
    try:
        return media_from_bytes(base64.b64decode(data))
    except ValueError as why:
        raise invalid(param, f"it cannot be attached: {why}") from None


def prompt_of(messages: list[InputMessage], param: str) -> list[Message]:
    """Convert a request's messages. A system message counts as the user's, and tool calls and results are dropped."""
    said: list[tuple[bool, Text | Media]] = []
    for number, message in enumerate(messages):
        if message.role in ("tool", "function"):
            continue
        is_assistant = message.role == "assistant"
        for part in message.content:
            piece = _convert_part(part, f"{param}.{number}.content")
            if piece.text.strip() if isinstance(piece, Text) else not is_assistant:
                said.append((is_assistant, piece))
    if not said or said[-1][0] or messages[-1].role in ("assistant", "tool", "function"):
        raise invalid(param, "the last message should be the user's, and not be empty")
    prompt = []
    for is_assistant, turn in groupby(said, key=lambda item: item[0]):  # some providers insist that roles alternate
        parts = user_message([piece for _, piece in turn]).parts
        prompt.append(Message("assistant" if is_assistant else "user", parts))
    return prompt
