"""Handles elicitation: a server's questions go to the person if there is one, and are otherwise declined."""

import json
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import anyio
from mcp_types import ElicitRequestParams, ElicitRequestURLParams, ElicitResult

from agenthost.builtin_plugins.support.json_data import MODEL_JSON, load_json
from agenthost.builtin_plugins.support.runs import question_lock
from agenthost.builtin_plugins.support.wording import one_line
from agenthost.builtin_plugins.transports._mcp.channel import Channel
from agenthost.hookspecs import Fault, Json, Person, Question, Run

MAX_WAITING = 20
MAX_FIELDS = 50
MAX_TEXT = 4000
TRIES = 3  # bounded, since a closed input gives empty answers for ever
_NOBODY = "nobody is at a terminal to answer it"
_RULES = ("type", "format", "minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")
_BOOLEANS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


@dataclass
class _ConversationPerson:
    """A `Person` whose questions say which conversation they are from."""

    person: Person
    conversation: str

    async def choose(self, question: str, choices: Sequence[str]) -> str:
        return await self.person.choose(Question(question, self.conversation), choices)

    async def enter(self, question: str, *, secret: bool = False) -> str:
        return await self.person.enter(Question(question, self.conversation), secret=secret)


def _options(field: Json) -> dict[str, str]:
    """Return each value that a choice field allows, with its title."""
    field = field.get("items", field)
    titled = field.get("oneOf") or field.get("anyOf")
    if titled:
        return {option["const"]: option.get("title", option["const"]) for option in titled}
    values = field.get("enum", [])
    return dict(zip(values, values, strict=True)) | dict(zip(values, field.get("enumNames", []), strict=False))


def _label(name: str, field: Json, required: bool) -> str:
    """Return the prompt for one field of a form."""
    hints = [field.get("description"), " / ".join(map(str, _options(field).values())), field.get("format")]
    hints.append({"boolean": "yes / no", "array": "several, with commas"}.get(field.get("type", "")))
    if field.get("default") is not None:
        hints.append(f"default {json.dumps(field['default'], ensure_ascii=False)}")
    elif not required:
        hints.append("optional")
    shown = "; ".join(map(str, filter(None, hints)))
    return one_line(f"{field.get('title') or name}{f' ({shown})' if shown else ''}", MAX_TEXT)


def _parse(typed: str, field: Json) -> Any:
    """Convert typed text to the field's value, or raise ValueError with what is wrong."""
    from agenthost.builtin_plugins.support.schema_validation import Validator

    options = _options(field)

    def chosen(word: str) -> str:
        named = {str(title).lower(): value for value, title in options.items()}
        if word in options or word.lower() in named:
            return word if word in options else named[word.lower()]
        raise ValueError(f"{word!r} is not one of the choices")

    value: Any = typed
    if field.get("type") == "array":
        value = [chosen(word.strip()) for word in typed.split(",")]
    elif options:
        value = chosen(typed)
    elif field.get("type") == "boolean":
        value = _BOOLEANS.get(typed.lower(), typed)
    elif field.get("type") in ("integer", "number"):
        with suppress(ValueError):
            value = load_json(typed, MODEL_JSON)
    rules = {key: field[key] for key in _RULES if key in field}
    if problems := Validator(rules, check_formats=True).problems(value):
        raise ValueError(problems[0].message)
    return value


async def _fill_form(person: Person, server: str, schema: Json) -> Json | None:
    """Ask the person for each field of a form. Return None if a field got no valid answer."""
    content = {}
    for name, field in schema["properties"].items():
        required, problem = name in (schema.get("required") or ()), ""
        for _ in range(TRIES):
            typed = (await person.enter(f"{problem}[{server}] {_label(name, field, required)}")).strip()
            try:
                value = _parse(typed, field) if typed else field.get("default")
                if value is not None:
                    content[name] = value
                elif required:
                    raise ValueError("This needs an answer")
                break
            except ValueError as error:
                problem = f"{error}. "
        else:
            return None
    return content


async def _ask(person: Person, server: str, question: ElicitRequestParams) -> ElicitResult:
    """Put a server's form or link to the person, and return the answer."""
    # Each of the server's lines is marked, so that none can pass for the host's own.
    quoted = textwrap.indent(question.message[:MAX_TEXT], "  | ", lambda _: True)
    intro = f"The server `{server}` asks:\n{quoted}"
    declined = ElicitResult(action="decline")
    if isinstance(question, ElicitRequestURLParams):
        address = urlsplit(question.url)
        if address.scheme not in ("http", "https") or not address.hostname:
            return declined
        site = address.hostname.encode("idna").decode()  # shows up a look-alike name
        visit = f"{intro}\nIf you trust {site}, open this page, and come back when you are done:\n  "
        done = await person.choose(visit + one_line(question.url, MAX_TEXT), ("done", "no")) == "done"
        return ElicitResult(action="accept") if done else declined
    schema = question.requested_schema
    if len(schema["properties"]) > MAX_FIELDS or await person.choose(intro, ("yes", "no")) != "yes":
        return declined
    if not schema["properties"]:
        return ElicitResult(action="accept", content={})
    while (content := await _fill_form(person, server, schema)) is not None:
        review = f"Send this to `{server}`?\n  {json.dumps(content, ensure_ascii=False)}"
        choice = await person.choose(review, ("yes", "edit", "no"))
        if choice != "edit":
            return ElicitResult(action="accept", content=content) if choice == "yes" else declined
    return ElicitResult(action="cancel")


class Questions:
    """Answers a server's questions. It may ask only while the host has a request open with it."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._requests: dict[anyio.CancelScope, Run | None] = {}
        self._waiting: set[anyio.CancelScope] = set()
        self._interruption = Fault()

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """Let the server ask questions while this request is open."""
        with anyio.CancelScope() as request:
            self._requests[request] = self._channel.host.current_run
            try:
                yield
            finally:
                del self._requests[request]
                if not self._requests:
                    for question in self._waiting:
                        question.cancel()
        if request.cancelled_caught:
            raise self._interruption

    def _find_recipient(self) -> tuple[Run | None, Person | None, str]:
        """Return the run that a question belongs to, the person to ask, and the reason to give if there is none."""
        host = self._channel.host
        # In the older protocol, a question does not say which of the open requests it is about.
        runs = [host.current_run] if host.current_run else list(self._requests.values())
        people = [run.person if run else host.person for run in runs]
        run = runs[0] if runs and all(other is runs[0] for other in runs) else None
        if not self._requests or len(self._waiting) >= MAX_WAITING:
            return run, None, "it came at the wrong time" if host.person else _NOBODY
        if any(person is not people[0] for person in people):
            return run, None, "the calls of several people are open, and it does not say whom it asks"
        return run, people[0], _NOBODY

    async def answer(self, context: object, params: ElicitRequestParams) -> ElicitResult:
        """Put a server's question to the right person, with secrets masked. Decline it if there is nobody."""
        host, server = self._channel.host, self._channel.spec.plugin
        run, person, why = self._find_recipient()
        if person is None:
            (run or host).warn(f"a question from the server was declined, because {why}.", server)
            return ElicitResult(action="decline")
        masked = type(params).model_validate(host.secrets.mask(params.model_dump()))
        with anyio.CancelScope() as question, self._channel.link.pause_timeouts():
            self._waiting.add(question)
            try:
                async with question_lock(host, person):
                    return await _ask(_ConversationPerson(person, run.conversation.id if run else ""), server, masked)
            except Fault as fault:  # such as Ctrl-C, which the SDK would only pass on to the server
                self._interruption = fault
                for request in self._requests:
                    request.cancel()
            finally:
                self._waiting.remove(question)
        return ElicitResult(action="cancel")
