"""Adds the `check` command, which tests a project's setup and needs no model key."""

from collections.abc import Iterable

from agenthost.hookspecs import Command, Diagnostic, Host, hookimpl, hookspec


class _Hookspecs:
    @hookspec
    def check(self, host: Host, locked: bool) -> Iterable[Diagnostic] | None:
        """Give findings to `agenthost check`.

        Called once, after every server has started or failed. All results count: an `error` fails the check, and a
        `warning` fails it under --strict. Contact no model.

        :param locked: Whether `--locked` was given, so that what is not pinned is an error.
        """

    @hookspec(firstresult=True)
    def is_checking(self) -> bool | None:
        """Return True if the host was opened only to examine the project.

        An extension calls this hook to avoid warning about something that its `check` will report as a finding.
        """


@hookimpl
def add_hookspecs() -> object:
    return _Hookspecs


@hookimpl
def add_commands() -> list[Command]:
    target = f"{__name__}.command:check"
    return [Command("check", "Start every server, and report faults, drift and token costs.", target, Command.SHARE)]
