"""Writes the reference of settings. Keys, types and defaults come from the schema, and meanings from settings.toml."""

import json
import tomllib
from pathlib import Path

INTRODUCTION = """\
# Settings

Every key of agent.toml. [Configuration layers](../concepts/configuration-layers.md) explains the files that hold them.
An installed extension may add keys, which `agenthost schema` then includes.
This page is generated from the source, by `python docs/generate.py`."""
SECTIONS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))["section"]
TYPES = {"string": "text", "integer": "whole number", "number": "number", "boolean": "boolean", "object": "table"}


def resolved(schema, node):
    return schema["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node


def keys_at(schema, path):
    """Return the keys of the table at a dotted path, in which * stands for any name."""
    node = schema
    for name in filter(None, path.split(".")):
        node = node["additionalProperties"] if name == "*" else node["properties"][name]
        node = resolved(schema, next((each for each in node.get("anyOf", ()) if "$ref" in each), node))
    return node["properties"]


def type_of(node):
    if "anyOf" in node:
        return " or ".join(dict.fromkeys(map(type_of, node["anyOf"])))
    if "$ref" in node:
        return "[reference](#references)" if node["$ref"].endswith("/Reference") else "table"
    if "enum" in node and len(node["enum"]) < 5:
        return " or ".join(f"`{json.dumps(value)}`" for value in node["enum"])
    if node["type"] == "array":
        return f"list of {type_of(node['items'])}"
    inner = node.get("additionalProperties")
    return (
        f"table of {type_of(inner)}" if isinstance(inner, dict) and type_of(inner) != "table" else TYPES[node["type"]]
    )


def default_of(node):
    value = node.get("default", "")
    return "" if value == "" else f"`{json.dumps(value).removesuffix('.0')}`"


def all_keys(schema):
    return {id(key): name for table in (schema, *schema["$defs"].values()) for name, key in table["properties"].items()}


def page(schema):
    parts, undescribed = [INTRODUCTION], all_keys(schema)
    for section in SECTIONS:
        rows = ["| Key | Type | Default | Meaning |", "|---|---|---|---|"]
        for dotted, meaning in section["keys"].items():
            inner, _, name = dotted.rpartition(".")
            nodes = [keys_at(schema, f"{path}.{inner}")[name] for path in section["at"]]
            rows.append(f"| `{dotted}` | {type_of(nodes[0])} | {default_of(nodes[0])} | {meaning} |")
            for node in nodes:
                undescribed.pop(id(node), None)
        parts += [f"## {section['title']}", *filter(None, [section.get("text")]), "\n".join(rows)]
    assert not undescribed, f"Describe these keys in docs/generators/settings.toml: {', '.join(undescribed.values())}"
    return "\n\n".join(parts)
