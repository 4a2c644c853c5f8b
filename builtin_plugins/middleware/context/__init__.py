"""Leaves old material out of a request that nears the context limit, or that the provider refuses as too long."""

from collections.abc import Generator

from agenthost.hookspecs import Host, OpenModel, hookimpl, wrap_model


@hookimpl(wrapper=True)
def provide_model(host: Host) -> Generator[None, OpenModel | None, OpenModel | None]:
    from agenthost.builtin_plugins.middleware.context.fitting import FittingModel

    return wrap_model((yield), lambda inner: FittingModel(host, inner))
