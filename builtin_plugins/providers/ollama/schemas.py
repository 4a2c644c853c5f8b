"""A tool's schema in the few keywords that Ollama keeps. It erases the others before the model sees them."""

import json
from typing import Any

from agenthost.builtin_plugins.providers._common.schemas import resolve
from agenthost.hookspecs import Json

MAX_NESTED_REFERENCES = 6
MAX_REFERENCES = 200  # in one tool: inlining can grow a schema exponentially
_KEPT = ("type", "description", "enum", "anyOf", "items", "properties", "required")
_UNSAID = ("title", "$defs", "definitions", "$comment", "$anchor", "discriminator")
_ONE_SCHEMA = ("items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else")
_LIST_OF_SCHEMAS = ("anyOf", "oneOf", "allOf", "prefixItems")
_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas")


def simplified(schema: Json) -> Json:
    """Takes an adapted schema. References are inlined, and what has no keyword in Ollama goes in a description."""
    return _Simplifier(schema).simplify(schema, ("#",))


def _merged(base: Json, own: Json) -> Json:
    """For two schemas that both apply."""
    merged = base | own
    if "properties" in base and "properties" in own:
        properties = base["properties"]
        merged["properties"] = properties | {
            name: _merged(properties.get(name, {}), schema) for name, schema in own["properties"].items()
        }
    if "required" in base and "required" in own:
        merged["required"] = list(dict.fromkeys(base["required"] + own["required"]))
    if base.get("description") and own.get("description") and base["description"] != own["description"]:
        merged["description"] = f"{own['description']} {base['description']}"
    return merged


class _Simplifier:
    def __init__(self, root: Json) -> None:
        self._root = root
        self._inlined = 0

    def simplify(self, schema: Any, inside: tuple[str, ...]) -> Json:
        """`inside` has the references that led here."""
        if not isinstance(schema, dict):
            return {}
        own = {key: self._value(key, value, inside) for key, value in schema.items() if key not in _UNSAID}
        bases = [self._referred(own.pop("$ref"), inside)] if "$ref" in own else []
        bases += own.pop("allOf", [])
        if "oneOf" in own and "anyOf" not in own:
            own["anyOf"] = own.pop("oneOf")
        if "const" in own:
            own["enum"] = [own.pop("const")]
        if own.get("additionalProperties") is False:
            del own["additionalProperties"]  # a model assumes it
        erased = [f"{key}: {json.dumps(own.pop(key), ensure_ascii=False)}" for key in list(own) if key not in _KEPT]
        if erased:
            own["description"] = f"{own.get('description', '')} ({', '.join(erased)})".lstrip()
        simple: Json = {}
        for part in (*bases, own):
            simple = _merged(simple, part)
        return simple

    def _value(self, key: str, value: Any, inside: tuple[str, ...]) -> Any:
        if key in _NAMED_SCHEMAS:
            return {name: self.simplify(schema, inside) for name, schema in value.items() if schema is not False}
        if key in _LIST_OF_SCHEMAS:
            return [self.simplify(schema, inside) for schema in value]
        return self.simplify(value, inside) if key in _ONE_SCHEMA and isinstance(value, dict) else value

    def _referred(self, reference: str, inside: tuple[str, ...]) -> Json:
        target = resolve(self._root, reference)
        if not isinstance(target, dict):
            return {}
        outline = {key: target[key] for key in ("type", "enum") if key in target}
        if reference in inside:
            return outline | {"description": "(recursive: shaped like the value that holds it)"}
        if len(inside) > MAX_NESTED_REFERENCES or self._inlined >= MAX_REFERENCES:
            return outline
        self._inlined += 1
        return self.simplify(target, (*inside, reference))
