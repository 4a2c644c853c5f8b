"""Runs one command for the shell tool, and describes what it printed and how it ended."""

import codecs
import os

import anyio

from agenthost.builtin_plugins.support.files import workspace_path
from agenthost.builtin_plugins.support.platforms import describe_exit, shell_command
from agenthost.builtin_plugins.support.processes import Capture, base_environment, run_process
from agenthost.builtin_plugins.support.runs import setup_scripts
from agenthost.builtin_plugins.support.sandboxing import Confined, Program, confine
from agenthost.builtin_plugins.tools.shell.settings import SETTINGS
from agenthost.builtin_plugins.tools.shell.terminal import as_displayed
from agenthost.hookspecs import Fault, Host, Json, Run, Secrets

KEPT_BYTES = 512 << 10  # from each end of each stream
_CUT_MARGIN = 8 << 10  # bytes dropped beside a cut, which may have split a secret so that masking misses it
SHOWN_CHARACTERS = 2000  # of each stream's end, while the command runs
LONG_CHARACTERS = 4000  # the model may get only the start and the end of a longer result
# Nobody can answer an editor, a pager or a prompt. Python would hold its output back until it exits.
_UNATTENDED = {
    **dict.fromkeys(("GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "true"),
    **dict.fromkeys(("EDITOR", "VISUAL"), "false"),
    **dict.fromkeys(("PAGER", "GIT_PAGER"), "cat"),
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "PYTHONUNBUFFERED": "1",
}


class Output(Capture):
    """Captures one of a command's output streams, and notes when it last changed."""

    def __init__(self) -> None:
        super().__init__(head=KEPT_BYTES, tail=KEPT_BYTES)
        self.changed_at = 0.0
        self._unfinished = b""  # the end of what was taken, if that may be a part of a character or of a secret

    def add(self, chunk: bytes) -> None:
        super().add(chunk)
        self.changed_at = anyio.current_time()

    def live_tail(self, secrets: Secrets) -> str:
        """Return the masked end of the output so far, without a trailing partial secret or partial character."""
        window = self.data[-8 * _CUT_MARGIN :]
        safe, _ = secrets.split_safe(codecs.getincrementaldecoder("utf-8")("replace").decode(window))
        return as_displayed(safe[_CUT_MARGIN if len(window) < len(self.data) else 0 :])[-SHOWN_CHARACTERS:]

    def take(self, secrets: Secrets, *, is_whole: bool) -> str:
        """Return the text that came since the last call, with a note where its middle was dropped.

        It is masked before it is redrawn, which could leave a part of a secret. Unless the command has exited, which
        `is_whole` says, an ending that may be the start of a secret is held back.
        """
        data, start = self._unfinished + self.data, ""
        if self.dropped:
            start = as_displayed(secrets.mask(data[:-KEPT_BYTES].decode(errors="replace"))[:-_CUT_MARGIN])
            start += f"\n[About {self.dropped + 2 * _CUT_MARGIN} bytes are left out here.]\n"
            data = data[-KEPT_BYTES:]
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        text = decoder.decode(data, is_whole)
        safe, held = (secrets.mask(text), "") if is_whole else secrets.split_safe(text)
        self.data, self.dropped, self._unfinished = bytearray(), 0, held.encode() + decoder.getstate()[0]
        return (start + as_displayed(safe[_CUT_MARGIN if start else 0 :])).removesuffix("\n")


class _Network:
    """Stands for the network that a conversation's confined commands share, so that one can call another's server."""


async def _folder(host: Host, run: Run, cwd: str) -> str:
    """Return the folder that a command runs in. Raises `Fault` unless `cwd` is a folder of the project."""
    # A path must mean the same to a command as to the workspace's tools.
    has_file_tools = any(tool.kind == "read" for tool in (await run.tools()).values())
    root = host.config.workspace_root if has_file_tools else host.config.project
    folder = workspace_path(root.resolve(), cwd) if cwd else root
    if not os.path.isdir(folder):
        raise Fault(f"There is no folder {cwd or folder}. Check `cwd`, which is relative to the project's folder.")
    return str(folder)


async def make_program(host: Host, run: Run, arguments: Json) -> Program:
    """Work out the command line, the variables and the folder for a call of shell__run."""
    script, settings = arguments["command"], SETTINGS.get(host.config)
    if not script.strip():
        raise Fault("`command` should be the text of a command line.")
    await host.secrets.fetch(settings.env)
    env = {name: host.secrets.resolve(value, name, f"`shell.env.{name}`") for name, value in settings.env.items()}
    # Setup scripts are passed in variables, which keeps their secrets off the command line. They are evaluated on the
    # command's first line, so that line numbers in its errors stay right.
    setup_texts = setup_scripts(run).values() if settings.program == "bash" else ()
    setup = {f"AGENTHOST_SETUP_{at}": text for at, text in enumerate(setup_texts)}
    command = shell_command("".join(f'eval "${name}"; unset {name}; ' for name in setup) + script, settings.program)
    plugins = (entry.candidate.path for entry in host.plugins.values() if entry.enabled and not entry.bare)
    with_programs = [root for root in plugins if os.path.isdir(root / "bin") and os.pathsep not in str(root)]
    if with_programs:  # last, so that a plugin cannot replace a program that a rule allows
        path = env.get("PATH") or base_environment()["PATH"]
        env["PATH"] = os.pathsep.join([path, *(str(root / "bin") for root in with_programs)])
    # A plugin's skills may share scripts that lie elsewhere in the plugin.
    skills = [host.plugins[each.plugin].candidate.path if each.plugin else each.path for each in host.skills.values()]
    folder = await _folder(host, run, arguments.get("cwd", ""))
    data, network = host.folders.project / "shell", run.root.state(_Network)
    return Program(command, _UNATTENDED | env | setup, folder, data, skills + with_programs, network=network)


class Job:
    """One command, with its output. It holds no run, since it may outlive the call that started it."""

    def __init__(self, host: Host, program: Program, timeout: float | None, timeout_name: str) -> None:
        """`timeout_name` is the argument or the setting that gave the timeout, for the message when it is reached."""
        self._host, self._program, self._timeout, self._timeout_name = host, program, timeout, timeout_name
        self.output, self.errors = Output(), Output()
        self.scope, self.ended = anyio.CancelScope(), anyio.Event()
        self._confined: Confined | None = None
        self.status: int | None = None
        self.outcome = "was stopped"  # how it ended, once it has

    async def run(self) -> None:
        """Run the command to its end, in the sandbox if one is set. Cancelling `scope` stops it."""
        with self.scope:
            async with confine(self._host, self._program, SETTINGS.get(self._host.config).sandbox) as confined:
                self._confined = confined
                self.status = await run_process(
                    confined.command,
                    env=confined.env,
                    cwd=self._program.cwd,
                    on_output=self.output.add,
                    on_errors=self.errors.add,
                    timeout=self._timeout,
                )
            timed_out = f"was ended at its `{self._timeout_name}` of {self._timeout or 0:g} s"
            self.outcome = timed_out if self.status is None else describe_exit(self.status)

    async def explain_refusals(self, output: str) -> list[str]:
        """Return notes on what the sandbox refused the command, which has ended with this output. It may ask first."""
        confined, self._confined = self._confined, None
        errors = output.partition("[Standard error]\n")[2] if self.status != 0 else ""
        return list(await confined.explain_refusals(errors)) if confined else []

    def take_output(self) -> str:
        """Return what the command has printed since the last call, with its standard error under a heading."""
        is_whole = self.status is not None
        output, errors = (each.take(self._host.secrets, is_whole=is_whole) for each in (self.output, self.errors))
        sections = [output, errors and f"[Standard error]\n{errors}"]
        if min(len(output), len(errors)) > LONG_CHARACTERS:  # the errors would hide a test run's summary
            sections.append(f"[The end of the standard output, again]\n{output[-SHOWN_CHARACTERS:]}")
        return "\n".join(filter(None, sections))
