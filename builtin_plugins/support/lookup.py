"""The plugin that a person named, or why there is none."""

from agenthost.hookspecs import Fault, Host, PluginEntry, UsageFault
from agenthost.host import nearest


def unknown_plugin(host: Host, name: str) -> UsageFault:
    known = [*host.plugins, *host.config.plugins]
    return UsageFault(f"There is no plugin `{name}`.{nearest(name, known)} See `agenthost list`.")


def find_plugin(host: Host, name: str) -> PluginEntry:
    if name in host.plugins:
        return host.plugins[name]
    causes = [str(item) for item in host.diagnostics if item.plugin == name]
    if causes:
        raise Fault("\n".join(causes))
    if name in host.config.plugins:
        raise Fault(f"The plugin `{name}` is not installed. Run `agenthost sync`.")
    raise unknown_plugin(host, name)
