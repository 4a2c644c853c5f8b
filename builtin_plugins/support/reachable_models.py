"""The models that a run may come to use, known without opening any."""

from agenthost.builtin_plugins.support.agent_models import model_for
from agenthost.builtin_plugins.support.model_names import declared_model
from agenthost.hookspecs import Host, ProviderSpec


def reachable_models(host: Host, first: str | None) -> list[ProviderSpec]:
    """`first`, the fallbacks and the sub-agents' models. One with no provider or no name can send no request."""
    of_agents = (model_for(host, agent, first) for agent in host.agents.values())
    specs = (declared_model(host, name) for name in (first, *host.config.agent.fallback, *of_agents))
    return list({(spec.name, spec.model): spec for spec in specs if spec}.values())
