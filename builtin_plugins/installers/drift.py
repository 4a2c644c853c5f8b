"""Whether agent.toml, agent.lock and the installed files say the same."""

from collections.abc import Iterator

from agenthost.builtin_plugins.installers.copies import pinned_copies
from agenthost.builtin_plugins.installers.inventory import altered
from agenthost.builtin_plugins.installers.pins import Pins
from agenthost.builtin_plugins.shared.lockfile import lock_path
from agenthost.hookspecs import Fault, Host

OTHER_SOURCE = "it was pinned from another source than the one that is declared now. Run `agenthost update {}`."


def pin_problems(host: Host) -> Iterator[str]:
    pins = Pins(host.config)
    sources = {name: table.source for name, table in host.config.plugins.items() if table.source}
    in_place = {entry.candidate.id for entry in host.plugins.values() if not entry.candidate.installed}
    for name in sorted(pins.tables.keys() - sources.keys()):
        yield f"{name}: it is pinned, but no longer declared. Run `agenthost sync`."
    for name, source in sources.items():
        if name in pins.tables and not pins.get(name, source):
            yield f"{name}: {OTHER_SOURCE.format(name)}"
        elif name not in pins.tables and name not in in_place:
            yield f"{name}: it is declared, but not pinned. Run `agenthost sync`."


def _file_problems(host: Host) -> Iterator[str]:
    for name, copy in pinned_copies(host).items():
        if host.config.plugins[name].enabled and (names := altered(copy)):
            yield f"{name}: installed files were altered ({', '.join(names[:5])}). Run `agenthost sync`."


def refuse(host: Host, problems: list[str]) -> None:
    if problems:
        raise Fault("\n  ".join((f"{lock_path(host.config)} is out of step, and --locked is set:", *problems)))


def require_in_step(host: Host) -> None:
    refuse(host, [*pin_problems(host), *_file_problems(host)])
