"""Reads a request to create a response. It holds either a prompt, or answers to approval requests."""

from itertools import takewhile
from typing import Annotated, Any

from pydantic import BaseModel, Discriminator, Field, StrictBool, Tag, ValidationInfo, field_validator

from agenthost.builtin_plugins.commands.serve.web.errors import invalid
from agenthost.builtin_plugins.commands.serve.web.requests import MAX_MESSAGES, AgentRequest, InputMessage, OutputFormat


class ApprovalResponse(BaseModel):
    approval_request_id: str
    approve: StrictBool
    reason: str | None = None


class ItemReference(BaseModel):
    id: str


class _OtherItem(BaseModel):
    """An item that is dropped, such as a call or its result."""


def _item_type(item: Any) -> str:
    if not isinstance(item, dict):
        return "message"
    kind = item.get("type") or ("item_reference" if item.keys() - {"type"} == {"id"} else "message")
    return kind if kind in ("message", "mcp_approval_response", "item_reference") else "other"


_Item = Annotated[
    Annotated[InputMessage, Tag("message")]
    | Annotated[ApprovalResponse, Tag("mcp_approval_response")]
    | Annotated[ItemReference, Tag("item_reference")]
    | Annotated[_OtherItem, Tag("other")],
    Discriminator(_item_type),
]


class _Format(OutputFormat):
    name: str = "answer"


class _TextOptions(BaseModel):
    format: _Format | None = None


class ResponseRequest(AgentRequest):
    format_field = "text.format"
    input: list[_Item] = Field(default=[], max_length=MAX_MESSAGES, fail_fast=True)
    instructions: str | None = None
    previous_response_id: str | None = None
    background: bool | None = None
    store: bool | None = None
    text: _TextOptions | None = None
    metadata: dict[str, str] | None = Field(default=None, max_length=16)
    conversation: Any = None
    prompt: Any = None

    @field_validator("input", mode="before")
    @classmethod
    def _as_items(cls, items: object) -> object:
        return [{"role": "user", "content": items}] if isinstance(items, str) else items

    @field_validator("conversation", "prompt")
    @classmethod
    def _refuse_stored(cls, value: object, field: ValidationInfo) -> None:
        if value:
            raise invalid(field.field_name, "this server has none. Use `input`, and `previous_response_id` to go on")

    @property
    def format(self) -> OutputFormat:
        return (self.text and self.text.format) or OutputFormat()

    def answers(self) -> list[ApprovalResponse]:
        """Return the answers that this request gives. Those before a reply of the assistant's are only history."""
        new = self.input
        if not self.previous_response_id:
            new = [*takewhile(lambda item: not _is_reply(item), reversed(new))][::-1]
        answers = [item for item in new if isinstance(item, ApprovalResponse)]
        said = new if self.previous_response_id or not answers else new[new.index(answers[0]) :]
        if answers and any(isinstance(item, InputMessage) and item.role == "user" for item in said):
            raise invalid("input", "it has both an approval and a new message. Send the approval first, by itself")
        return answers


def _is_reply(item: BaseModel) -> bool:
    if isinstance(item, ItemReference):
        return item.id.startswith("msg_")
    return isinstance(item, InputMessage) and item.role == "assistant"
