"""Reaches a remote MCP server over streamable HTTP."""

from contextlib import AbstractAsyncContextManager

from agenthost.hookspecs import Connection, Event, Host, Link, Phase, ServerSpec, hookimpl


@hookimpl
def launch(spec: ServerSpec, link: Link, host: Host) -> AbstractAsyncContextManager[Connection] | None:
    if spec.transport != "streamable-http":
        return None
    from agenthost.builtin_plugins.transports.connecting import connect
    from agenthost.builtin_plugins.transports.remote import dial_streamable

    return connect(dial_streamable, spec, link, host)


@hookimpl
def observe(event: Event, host: Host) -> None:
    if isinstance(event, Phase) and event.name == "waiting":
        from agenthost.builtin_plugins.transports.sdk import preload_for

        preload_for("streamable-http", host)
