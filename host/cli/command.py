"""What a subcommand builds on: the common options, opening a host, and handling Ctrl-C."""

import asyncio
import functools
import io
import logging
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import anyio
import click

from agenthost.hookspecs import Config, Diagnostic, Event, Host, Interrupted, Listener, Log, Options, Person
from agenthost.host.cli.terminal import notice, terminal_person
from agenthost.host.core import open_host
from agenthost.host.project.folders import user_config

_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
_OPTIONS = (
    click.option("-v", "--verbose", is_flag=True, help="Show plugins' logs."),
    click.option(
        "--plugins-root", "roots", type=_FOLDER, multiple=True, help="Turn on every plugin under this folder."
    ),
    click.option("--plugin", "plugins", type=_FOLDER, multiple=True, help="Turn on this plugin."),
    click.option(
        "-c", "--config", "config", type=click.Path(), metavar="FILE", help="The agent.toml to use and trust."
    ),
)


class _LibraryLogs(logging.Handler):
    """Turns libraries' log records into events, so that they are masked and escaped like all other output."""

    def __init__(self, host: Host) -> None:
        super().__init__(logging.WARNING)
        self._host = host

    def emit(self, record: logging.LogRecord) -> None:
        self._host.emit(Log(record.name, record.getMessage()))


@dataclass
class CommandLine:
    """The command that is running: its common options, and the way to open its host."""

    config: str | None  # the file that -c names
    verbose: bool
    options: Options
    _scopes: list[anyio.CancelScope] = field(default_factory=list)

    def show_problems(self, event: Event, show: Callable[[str], None] = notice) -> None:
        """Print an event if it is a warning, or a log line under -v."""
        if isinstance(event, Diagnostic) and (self.verbose or event.level != "info"):
            show(f"{'note' if event.level == 'info' else 'warning'}: {event}")
        elif isinstance(event, Log) and (self.verbose or event.urgent):
            show(f"[{event.source}] {event.line}")

    @asynccontextmanager
    async def host(
        self,
        *,
        config: str | Config | None = None,
        project: bool = True,
        person: Callable[[], Person | None] = terminal_person,
        listener: Listener | None = None,
        extensions: Sequence[object] = (),
        **options: Any,
    ) -> AsyncIterator[Host]:
        """Open the host for this command. `options` are fields of `Options`.

        With `project=False`, only an agent.toml that is named with -c is read. `config` is for a command that has read
        the file itself.
        """
        config = config or self.config
        if not (config or project):
            config = Config(path=user_config(), user_path=user_config(), trusted=True)
        async with open_host(
            config or None,
            options=replace(self.options, **options),
            extensions=extensions,
            person=person(),
            listener=listener or self.show_problems,
        ) as host:
            path = host.config.path
            if project and not self.config and path.parent != host.config.cwd.resolve() and path.exists():
                notice(f"Using {path}")
            logging.root.handlers = [_LibraryLogs(host)]
            logging.captureWarnings(True)
            yield host

    @contextmanager
    def interruptible(self) -> Iterator[anyio.CancelScope]:
        """Mark a block that Ctrl-C cancels. Each Ctrl-C cancels the innermost one, and SIGTERM the whole command."""
        with anyio.CancelScope() as scope:
            self._scopes.append(scope)
            try:
                yield scope
            finally:
                self._scopes.pop()

    async def run(self, command: Callable[["CommandLine"], Awaitable[int | None]]) -> int:
        """Run the command with signal handlers in place, and return its exit code."""
        loop = asyncio.get_running_loop()

        def on_signal(number: int, _: object) -> None:
            live = [scope for scope in self._scopes if not scope.cancel_called]
            if live:
                loop.call_soon_threadsafe(live[-1 if number == signal.SIGINT else 0].cancel)
            elif number == signal.SIGINT:
                raise KeyboardInterrupt  # a second Ctrl-C does not wait for the clean-up

        for number in signal.Signals:
            if number.name in ("SIGINT", "SIGTERM", "SIGHUP") and signal.getsignal(number) != signal.SIG_IGN:
                # This makes a signal wake the loop, as on Windows. One that came just as the loop went to sleep, or to
                # another thread, would otherwise wait for the next event. The handler must run in a blocked loop too.
                with suppress(NotImplementedError):
                    loop.add_signal_handler(number, lambda: None)
                signal.signal(number, on_signal)
        with self.interruptible():
            return await command(self) or 0
        raise Interrupted("Interrupted.")


def _set_up_streams() -> None:
    """Make the standard streams behave alike on every system."""
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        # Windows calls every device a terminal, NUL included, where a question would wait for ever.
        for device in (each for each in (sys.stdin, sys.stdout, sys.stderr) if each and each.isatty()):
            handle = ctypes.c_void_p(msvcrt.get_osfhandle(device.fileno()))
            if not ctypes.windll.kernel32.GetConsoleMode(handle, ctypes.byref(ctypes.c_ulong())):
                device.isatty = lambda: False  # type: ignore[method-assign]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a pipe on Windows would otherwise get a legacy code page
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline=None if stream.isatty() else "")


def host_command(command: Callable[..., Awaitable[int | None]]) -> Callable[..., int]:
    """Turn `async def name(cli: CommandLine, ...)` into a click callback that takes the common options.

    Put this decorator directly above the function, which may return an exit code.
    """

    @functools.wraps(command)
    def run(config: str | None, verbose: bool, plugins: tuple[Path, ...], roots: tuple[Path, ...], **own: Any) -> int:
        _set_up_streams()
        team_only = bool(own.get("locked"))  # whatever else a command's --locked means
        cli = CommandLine(config, verbose, Options(plugins=plugins, plugin_roots=roots, team_only=team_only))
        return anyio.run(cli.run, functools.partial(command, **own))

    callback: Callable[..., int] = run
    for with_option in _OPTIONS:
        callback = with_option(callback)
    return callback
