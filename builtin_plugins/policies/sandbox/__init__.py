"""Confines a stdio server as its `sandbox` table says, with bubblewrap."""

from contextlib import AbstractAsyncContextManager
from typing import Any

from agenthost.builtin_plugins.policies.sandbox.settings import SANDBOX
from agenthost.hookspecs import Connection, Diagnostic, Fault, Host, Link, ProviderSpec, ServerSpec, Setting, hookimpl


@hookimpl
def add_settings() -> list[Setting[Any]]:
    return [SANDBOX]


@hookimpl(tryfirst=True)
def launch(spec: ServerSpec, link: Link, host: Host) -> AbstractAsyncContextManager[Connection] | None:
    sandbox = SANDBOX.get(spec.settings)
    if sandbox is None:
        return None
    if spec.command:
        from agenthost.builtin_plugins.policies.sandbox.server import open_sandboxed

        return open_sandboxed(spec, sandbox, link, host)
    if not spec.url:
        raise Fault(f"its transport, `{spec.transport}`, has no command that its `sandbox` table could confine.")
    if not any(server.command for server in host.plugins[spec.plugin].plugin.servers):
        raise Fault("it runs on another machine, where its `sandbox` table protects nothing. Remove the table.")
    if not sandbox.network:
        raise Fault("it is reached over the network, and its plugin's `sandbox` has `network = false`.")
    return None


@hookimpl(tryfirst=True)
def provide_model(spec: ProviderSpec, host: Host) -> None:
    if spec.command and spec.plugin and SANDBOX.get(host.plugins[spec.plugin].settings):
        host.warn("its `sandbox` confines only its servers. Its provider runs with all of your rights.", spec.plugin)


@hookimpl
def check(host: Host) -> list[Diagnostic]:
    from agenthost.builtin_plugins.policies.sandbox.hidden import Findings

    return list(dict.fromkeys(host.shared(Findings).by_server.values()))
