"""The `sandbox` table of a server, a plugin or `[shell]`."""

from dataclasses import field

from agenthost.hookspecs import PluginEntry, Setting, Table, frozen


@frozen
class Sandbox(Table):
    """What a confined process may reach, besides system folders, its plugin and its data folder."""

    network: bool = True
    read: tuple[str, ...] = field(default=(), metadata={"path": True})
    write: tuple[str, ...] = field(default=(), metadata={"path": True})


def _remark(entry: PluginEntry) -> str:
    is_free = not SANDBOX.get(entry.settings) and any(spec.command for spec in entry.plugin.servers)
    return "has no sandbox" if is_free else ""


SANDBOX: Setting[Sandbox | None] = Setting(
    "sandbox", Sandbox | None, None, on=("servers", "plugins"), protects=True, remark=_remark
)
