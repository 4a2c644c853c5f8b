"""Runs an MCP server as a child process, and talks to it over its standard streams."""

from contextlib import AbstractAsyncContextManager

from agenthost.hookspecs import Connection, Host, Link, ServerSpec, hookimpl


@hookimpl
def launch(spec: ServerSpec, link: Link, host: Host) -> AbstractAsyncContextManager[Connection] | None:
    if spec.transport != "stdio":
        return None
    from agenthost.builtin_plugins.transports.child import open_child

    return open_child(spec, link, host)
