"""Works out which models a run may use, and estimates token counts. It needs no API key and sends no request."""

import json
from collections.abc import Sequence
from dataclasses import replace

from agenthost.hookspecs import Host, Media, Part, Project, ProviderSpec, Setting, SubAgent, Tool, ToolCall, ToolResult

# `[agent] aliases`: the models that short names such as `sonnet` stand for in a sub-agent's file.
MODEL_ALIASES: Setting[dict[str, str]] = Setting("aliases", dict[str, str], {}, on=("agent",))
BYTES_PER_TOKEN = 4  # a rough figure, for estimates
PART_TOKENS = 16  # for the role, id and delimiters of one part of a message
_MEDIA_TOKENS = 1600  # for one image or document
_ENCODER = json.JSONEncoder(ensure_ascii=False)


def declared_model(host: Project, name: str | None) -> ProviderSpec | None:
    """Return the spec for a name such as PROVIDER/MODEL, or None if the provider or the model is not known."""
    provider, _, model = (name or "").partition("/")
    spec = host.providers.get(provider)
    if spec is None:
        return None
    model = spec.model_or_default(model)
    return replace(spec, model=model) if model else None


def model_for(host: Host, agent: SubAgent, parent_model: str | None) -> str | None:
    """Choose a sub-agent's model: the one that it asks for if that is allowed, and otherwise its parent's.

    An agent's file may name an alias, or a model of a provider that the user already uses. An agent in agent.toml may
    name any model.
    """
    aliases = MODEL_ALIASES.get(host.config)
    if agent.model in aliases:
        return aliases[agent.model]
    provider, slash, _ = agent.model.partition("/")
    chosen = (parent_model or "", *host.config.agent.fallback, *aliases.values())
    is_allowed = agent.path == host.config.path or provider in (model.partition("/")[0] for model in chosen)
    return agent.model if slash and is_allowed else parent_model


def reachable_models(host: Host, first: str | None) -> list[ProviderSpec]:
    """List every model that a run may use: `first`, the fallbacks and the sub-agents' models.

    Names that are not known are left out, since no request can be sent to them.
    """
    of_agents = (model_for(host, agent, first) for agent in host.agents.values())
    specs = (declared_model(host, name) for name in (first, *host.config.agent.fallback, *of_agents))
    return list({(spec.name, spec.model): spec for spec in specs if spec}.values())


def text_tokens(text: str) -> int:
    """Estimate the number of tokens in a text, from its size in bytes."""
    return len(text.encode(errors="replace")) // BYTES_PER_TOKEN


def part_tokens(part: Part) -> int:
    """Estimate the tokens of one part of a message."""
    if isinstance(part, Media):
        return _MEDIA_TOKENS
    if isinstance(part, ToolResult):
        return sum(map(part_tokens, part.parts)) + PART_TOKENS
    text = part.name + _ENCODER.encode(part.arguments) if isinstance(part, ToolCall) else part.text
    return text_tokens(text) + PART_TOKENS


def tool_tokens(tools: Sequence[Tool]) -> int:
    """Estimate the tokens of these tools' definitions."""
    return text_tokens(json.dumps([(tool.name, tool.description, tool.input_schema) for tool in tools]))
