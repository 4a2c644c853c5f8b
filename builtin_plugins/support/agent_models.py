"""Which model a sub-agent uses."""

from agenthost.hookspecs import Host, Setting, SubAgent

ALIASES: Setting[dict[str, str]] = Setting("aliases", dict[str, str], {}, on=("agent",))


def model_for(host: Host, agent: SubAgent, parent_model: str | None) -> str | None:
    """An agent's file may choose a model, but only from a provider that the user chose."""
    aliases = ALIASES.get(host.config)
    if agent.model in aliases:
        return aliases[agent.model]
    provider, slash, _ = agent.model.partition("/")
    chosen = (parent_model or "", *host.config.agent.fallback, *aliases.values())
    is_allowed = agent.path == host.config.path or provider in (model.partition("/")[0] for model in chosen)
    return agent.model if slash and is_allowed else parent_model
