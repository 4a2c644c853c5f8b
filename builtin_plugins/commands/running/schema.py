"""`--schema`: an answer that is JSON, and validates."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from agenthost.builtin_plugins.commands.running.inputs import read_file, user_message
from agenthost.builtin_plugins.commands.running.wording import one_line
from agenthost.hookspecs import Conversation, Discarded, Host, Incomplete, Json, Media, Text, UsageFault

ATTEMPTS = 3
PROBLEMS_TOLD = 5
_ONLY_JSON = "Your final answer must be one JSON value, with nothing before or after it, that fits"


def _multiple_of(validator: Any, step: float, value: Any, _: object) -> Iterator[ValidationError]:
    """In decimal: as binary fractions, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value} is not a multiple of {step}")


class AnswerSchema:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._schema: Json = json.loads(read_file(path).decode("utf-8-sig"))
            if not isinstance(self._schema, dict) or not isinstance(self._schema.get("$schema", ""), str):
                raise ValueError("expected an object, whose `$schema`, if it has one, is text")
            kind = validators.validator_for(self._schema, default=Draft202012Validator)
            kind.check_schema(self._schema)
        except (ValueError, RecursionError, SchemaError) as error:
            cause = f"{error.json_path}: {error.message}" if isinstance(error, SchemaError) else error
            raise UsageFault(f"{path} is not a JSON Schema in UTF-8: {cause}. Mend the file.") from None
        kind = validators.extend(kind, {"multipleOf": _multiple_of})  # type: ignore[no-untyped-call]
        self._validator = kind(self._schema, registry=Registry())  # the default registry would fetch a `$ref`

    def _checked(self, text: str) -> str:
        """The answer as one line of JSON. Raises `ValueError` with what is wrong with it."""
        fenced = re.fullmatch(r"```\w*\n(.*)```", text.strip(), re.DOTALL)
        try:
            value = json.loads(fenced[1] if fenced else text)
            line = json.dumps(value, allow_nan=False)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"it is not JSON ({error})") from None
        try:
            errors = list(itertools.islice(self._validator.iter_errors(value), PROBLEMS_TOLD))
        except Unresolvable as error:
            raise UsageFault(f"{self._path}: the `$ref` {error.ref} is not in this file. Put it in `$defs`.") from None
        except RecursionError:
            raise ValueError("it, or the schema's `$ref`s, are nested too deeply") from None
        if errors:
            raise ValueError("; ".join(f"{error.json_path}: {one_line(error.message)}" for error in errors))
        return line

    async def ask(self, host: Host, pieces: Sequence[Text | Media], conversation: Conversation) -> str:
        prompt = user_message([*pieces, Text(f"{_ONLY_JSON} this JSON Schema:\n{json.dumps(self._schema)}")])
        attempt = 1
        while True:
            text = (await host.run(prompt, conversation, answer_schema=self._schema)).text
            try:
                return self._checked(text)
            except ValueError as error:
                problem = f"The answer does not fit the schema: {error}."
            if attempt == ATTEMPTS:
                raise Incomplete(f"{problem} That was attempt {attempt}. Loosen {self._path}, or change model.", text)
            attempt += 1
            host.emit(Discarded(problem))
            prompt = user_message([Text(f"{problem} {_ONLY_JSON} the schema.")])
