"""Commands that start a project, and install and configure its plugins."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from agenthost.hookspecs import Command, Host, SourceRequest, Staged, hookimpl, hookspec

if TYPE_CHECKING:
    from agenthost.builtin_plugins.support.sources import ResolvedSource


class _Hooks:
    """The hooks by which the install commands reach the installers."""

    @hookspec(firstresult=True)
    def resolve_source(
        self, source: str, server_id: str | None, arguments: Sequence[str], host: Host
    ) -> Callable[[], Awaitable["ResolvedSource"]] | None:
        """Say which server or plugin a source stands for, if it is of your kind.

        Called by `add`, before it takes the source for a package, a remote server or a path. The first result counts,
        and is awaited.

        :param server_id: The id that was given with `--as`.
        :param arguments: The words after `--`, for a server's command line.
        """

    @hookspec(firstresult=True)
    def stage_source(self, request: SourceRequest, host: Host) -> Callable[[], Awaitable[Staged]] | None:
        """Fetch a plugin's files, if the source is of your kind.

        Called by `add`, `sync` and `update`. The first result counts, and is awaited. Await `host.require_trust()`
        before any request or process. The caller validates, pins and switches to the files.

        :param request: The source, the folder to fill, and the pin to follow, if there is one.
        """

    @hookspec(firstresult=True)
    def find_newer_release(self, source: str, host: Host) -> Callable[[], Awaitable[str]] | None:
        """Look for a release that is newer than the one which a source names, if the source is of your kind.

        Called by `update`. The first result counts, and is awaited. It gives the release's name, or an empty string.
        """


@hookimpl
def add_hookspecs() -> object:
    return _Hooks


@hookimpl
def add_commands() -> list[Command]:
    return [
        Command("init", "Write a starter agent.toml.", f"{__name__}.starter:init", Command.SET_UP),
        Command("add", "Install a plugin or a server, and turn it on.", f"{__name__}.adding:add", Command.SET_UP),
        Command("remove", "Remove a plugin or a server.", f"{__name__}.managing:remove", Command.SET_UP),
        Command("enable", "Turn a plugin or a server on.", f"{__name__}.managing:enable", Command.SET_UP),
        Command("disable", "Turn a plugin or a server off.", f"{__name__}.managing:disable", Command.SET_UP),
        Command(
            "confine",
            "Propose and write a sandbox for a server that has none.",
            f"{__name__}.managing:confine",
            Command.SET_UP,
        ),
        Command("set", "Set a plugin's config field.", f"{__name__}.managing:set_value", Command.SET_UP),
        Command("deps", "Install a plugin's npm dependencies.", f"{__name__}.installing:deps", Command.SET_UP),
        Command("sync", "Install exactly what agent.lock pins.", f"{__name__}.installing:sync", Command.SHARE),
        Command("update", "Move plugins and packages to newer content.", f"{__name__}.updating:update", Command.SHARE),
    ]
