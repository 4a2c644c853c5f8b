"""`--schema`: an answer that is JSON, and validates."""

import itertools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jsonschema_rs import ValidationError, ValidationErrorKind, validator_for

from agenthost.builtin_plugins.commands.run.inputs import read_file
from agenthost.builtin_plugins.support.prompts import user_message
from agenthost.builtin_plugins.support.wording import one_line
from agenthost.hookspecs import Conversation, Discarded, Host, Incomplete, Json, Media, Text, UsageFault

ATTEMPTS = 3
PROBLEMS_TOLD = 5
_ONLY_JSON = "Your final answer must be one JSON value, with nothing before or after it, that fits"
_KNOWN_DRAFT = re.compile(r"https?://json-schema\.org/(draft-0[467]|draft/(2019-09|2020-12))/schema#?")


def _described(error: ValidationError) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.instance_path)
    return f"${''.join(steps)}: {one_line(error.message)}"


class AnswerSchema:
    def __init__(self, path: Path, content: bytes | None = None) -> None:
        """With `content`, `path` is only its name."""
        self._path = path
        try:
            self._schema: Json = json.loads((content or read_file(path)).decode("utf-8-sig"))
            if not isinstance(self._schema, dict) or not isinstance(self._schema.get("$schema", ""), str):
                raise ValueError("expected an object, whose `$schema`, if it has one, is text")
            rules = dict(self._schema)
            if not _KNOWN_DRAFT.fullmatch(rules.get("$schema", "")):
                rules.pop("$schema", None)
            self._validator = validator_for(rules, validate_formats=False, offline=True)
        except (ValueError, RecursionError) as error:
            if isinstance(error, ValidationError) and isinstance(error.kind, ValidationErrorKind.Referencing):
                raise UsageFault(
                    f"{path}: a `$ref` is not in this file ({error.message}). Put it in `$defs`."
                ) from None
            cause = _described(error) if isinstance(error, ValidationError) else error
            raise UsageFault(f"{path} is not a JSON Schema in UTF-8: {cause}. Correct the file.") from None

    def checked(self, text: str) -> Any:
        """The answer as data. Raises `ValueError` with what is wrong with it."""
        fenced = re.fullmatch(r"```\w*\n(.*)```", text.strip(), re.DOTALL)
        try:
            value = json.loads(fenced[1] if fenced else text)
            json.dumps(value, allow_nan=False)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"it is not JSON ({error})") from None
        errors = list(itertools.islice(self._validator.iter_errors(value), PROBLEMS_TOLD))
        if errors:
            raise ValueError("; ".join(map(_described, errors)))
        return value

    async def ask(self, host: Host, pieces: Sequence[Text | Media], conversation: Conversation) -> str:
        """The answer as one line of JSON. It is validated as the model wrote it, and masked afterwards."""
        prompt = user_message([*pieces, Text(f"{_ONLY_JSON} this JSON Schema:\n{json.dumps(self._schema)}")])
        attempt = 1
        while True:
            answer = await host.run(prompt, conversation, answer_schema=self._schema)
            said = (message.text for message in reversed(conversation.messages[-3:]) if message.role == "assistant")
            unmasked = next(filter(str.strip, said), "") if answer.text else ""  # it may be beside the last call
            try:
                return json.dumps(host.secrets.mask(self.checked(unmasked)))
            except ValueError as error:
                problem = f"The answer does not fit the schema: {error}."
            if attempt == ATTEMPTS:
                advice = f"That was attempt {attempt}. Loosen {self._path}, or change model."
                raise Incomplete(f"{problem} {advice}", answer.text)
            attempt += 1
            host.emit(Discarded(problem))
            prompt = user_message([Text(f"{problem} {_ONLY_JSON} the schema.")])
