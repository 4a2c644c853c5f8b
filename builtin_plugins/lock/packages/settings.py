"""`pin_packages`, on a server or a plugin."""

from agenthost.hookspecs import PluginEntry, Setting


def _remark(entry: PluginEntry) -> str:
    return "" if PIN_PACKAGES.get(entry.settings) else "takes whichever packages its launcher finds"


PIN_PACKAGES: Setting[bool] = Setting("pin_packages", bool, True, on=("servers", "plugins"), remark=_remark)
