"""Gathers the review of a plugin that `show` and `check` print: its code, tools, files, hosts and tokens."""

from agenthost.hookspecs import Host, PluginEntry

_ORDER = ("code", "tools", "asks", "files", "hosts", "tokens", "sandbox")


async def review_of(host: Host, entry: PluginEntry) -> dict[str, str]:
    """Return the lines of a plugin's review, by their labels."""
    lines: dict[str, str] = {}
    for describe in host.hook.review_plugin(entry=entry, host=host):
        lines |= await describe()
    return host.secrets.mask({label: lines[label] for label in dict.fromkeys([*_ORDER, *lines]) if label in lines})
