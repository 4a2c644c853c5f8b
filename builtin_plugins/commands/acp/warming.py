"""Doing ahead of a session's first prompt what would otherwise delay its first request."""

import importlib

from agenthost.hookspecs import Host, Usage

# What built-in extensions import only once a run has begun.
_IMPORTED_BY_A_RUN = (
    "history.store",
    "policies.budget.charging",
    "tools.slash_commands.expansion",
    "tools.workspace.context",
)


async def warm_up(host: Host) -> None:
    """It sends no request to a model. Raises `Fault` if the project is not trusted, or cannot start."""
    for module in _IMPORTED_BY_A_RUN:
        importlib.import_module(f"agenthost.builtin_plugins.{module}")
    spec = await host.use_model()
    await host.tools()
    host.hook.price_request(spec=spec, usage=Usage(1, 1), host=host)  # a budget in money looks the price up first
