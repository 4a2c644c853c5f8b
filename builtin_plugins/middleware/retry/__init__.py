"""Retries rate limits, overload, stalls and dropped connections, with back-off."""

from collections.abc import Generator

from agenthost.builtin_plugins.support.wrapping import OpenModel, wrap_model
from agenthost.hookspecs import Host, hookimpl


@hookimpl(wrapper=True)
def provide_model(host: Host) -> Generator[None, OpenModel | None, OpenModel | None]:
    from agenthost.builtin_plugins.middleware.retry.model import RetryingModel, RetrySettings

    settings = host.settings("retry", RetrySettings) if "retry" in host.config.extensions else RetrySettings()
    return wrap_model((yield), lambda inner: RetryingModel(inner, settings))
