"""`schema`: the JSON Schema of agent.toml, from the classes that validate it."""

import click
from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from agenthost.hookspecs import Settings
from agenthost.host import echo_json


class _ForToml(GenerateJsonSchema):
    """TOML has no null: an optional key is simply left out."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        plain = isinstance(schema.get("default"), str | int | float)
        return super().default_schema(schema) if plain else self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


@click.command("schema")
def schema() -> None:
    """Print the JSON Schema of agent.toml, for an editor."""
    generated = TypeAdapter(Settings).json_schema(schema_generator=_ForToml)
    echo_json({"$schema": _ForToml.schema_dialect, **generated, "title": "agent.toml"})
