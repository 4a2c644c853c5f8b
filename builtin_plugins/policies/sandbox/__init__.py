"""Confines a stdio server as its `sandbox` table says, with bubblewrap."""

from contextlib import AbstractAsyncContextManager

from agenthost.hookspecs import Connection, Fault, Host, Link, ProviderSpec, ServerSpec, hookimpl


@hookimpl(tryfirst=True)
def launch(spec: ServerSpec, link: Link, host: Host) -> AbstractAsyncContextManager[Connection] | None:
    if spec.sandbox and spec.command:
        from agenthost.builtin_plugins.policies.sandbox.server import open_sandboxed

        return open_sandboxed(spec, spec.sandbox, link, host)
    entry = host.plugins.get(spec.plugin)
    if spec.url and entry and (sandbox := entry.settings.sandbox):
        if not any(server.command for server in entry.plugin.servers):
            raise Fault("it runs on another machine, where its `sandbox` table protects nothing. Remove the table.")
        if not sandbox.network:
            raise Fault("it is reached over the network, and its plugin's `sandbox` has `network = false`.")
    return None


@hookimpl(tryfirst=True)
def provide_model(spec: ProviderSpec, host: Host) -> None:
    if spec.command and spec.plugin and host.plugins[spec.plugin].settings.sandbox:
        host.warn("its `sandbox` confines only its servers. Its provider runs with all of your rights.", spec.plugin)
