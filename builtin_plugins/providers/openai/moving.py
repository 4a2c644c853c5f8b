"""A Chat Completions provider's address and options, as the Responses API spells them."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from agenthost.hookspecs import Json, ProviderSpec

_RENAMED = {"max_tokens": "max_output_tokens", "max_completion_tokens": "max_output_tokens"}
_NESTED = {
    "reasoning_effort": ("reasoning", "effort"),
    "verbosity": ("text", "verbosity"),
    "response_format": ("text", "format"),
}
_CHAT_ONLY = {"n", "stop", "seed", "logprobs", "logit_bias", "frequency_penalty", "presence_penalty", "stream_options"}
_DEPLOYMENT = re.compile(r"/openai/deployments/([^/]+)$")
_FIRST_AZURE_VERSION = "2025-03"  # that has the Responses API


def _flat(value: Any) -> Any:
    """Chat Completions nests a function's or a format's fields under its type, and Responses does not."""
    inner = value.get(str(value.get("type"))) if isinstance(value, dict) else None
    return {"type": value["type"], **inner} if isinstance(inner, dict) else value


def _options(given: Mapping[str, Any]) -> Json:
    options = {_RENAMED.get(key, key): value for key, value in given.items() if key not in _CHAT_ONLY}
    for key, (table, name) in _NESTED.items():
        if key in options:
            options[table] = {name: _flat(options.pop(key)), **options.get(table, {})}
    if "tool_choice" in options:
        options["tool_choice"] = _flat(options["tool_choice"])
    if "tools" in options:
        options["tools"] = list(map(_flat, options["tools"]))
    return options


def for_responses(spec: ProviderSpec) -> ProviderSpec:
    base, _, query = (spec.url or spec.base_url).partition("?")
    base, model = base.rstrip("/").removesuffix("/chat/completions"), spec.model
    deployment = _DEPLOYMENT.search(base)
    if deployment:  # Azure takes it as the model here
        base, model = base[: deployment.start()] + "/openai", unquote(deployment[1])
        version = re.search(r"api-version=([^&]*)&?", query)
        if not version or version[1] < _FIRST_AZURE_VERSION:
            base, query = f"{base}/v1", query.replace(version[0], "") if version else query
    base_url = f"{base}?{query}" if query else base
    return replace(spec, url="", base_url=base_url, model=model, options=_options(spec.options))
