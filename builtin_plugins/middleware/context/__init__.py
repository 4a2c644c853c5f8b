"""Summarises old turns when a request nears the context limit, or when the provider refuses it as too long."""

from collections.abc import Generator

from agenthost.hookspecs import Host, OpenModel, ProviderSpec, hookimpl, wrap_model


@hookimpl(wrapper=True)
def provide_model(spec: ProviderSpec, host: Host) -> Generator[None, OpenModel | None, OpenModel | None]:
    from agenthost.builtin_plugins.middleware.context.fitting import FittingModel

    return wrap_model((yield), lambda inner: FittingModel(host, inner, f"{spec.name}/{spec.model}"))
