"""A model behind a program, which reads one JSON request and writes Anthropic's event stream."""

import math
from dataclasses import replace
from functools import partial

import anyio
from anyio.abc import Process

from agenthost.builtin_plugins.providers._common.child_log import ChildLog
from agenthost.builtin_plugins.providers._common.faults import provider_fault
from agenthost.builtin_plugins.providers._common.json_pieces import encode
from agenthost.builtin_plugins.providers._common.login import Login
from agenthost.builtin_plugins.providers._common.messages_api import MessagesAssembler, MessagesEncoder
from agenthost.builtin_plugins.providers._common.replies import Assembler, NotJson, ReplyReader
from agenthost.builtin_plugins.providers._common.toolset import ToolCache
from agenthost.builtin_plugins.providers._common.vendors import known_quirks
from agenthost.builtin_plugins.support.platforms import describe_exit
from agenthost.builtin_plugins.support.processes import spawn, write_and_close
from agenthost.hookspecs import (
    ContextFull,
    Fault,
    Host,
    Json,
    ModelLimits,
    ProviderFault,
    ProviderSpec,
    Reply,
    Request,
    Stream,
    UsageFault,
)
from agenthost.host import make_data_folder, root_cause

PROTOCOL = "spektral.ai-provider.v1"
EXIT_SECONDS = 5  # for the exit status, once the output has ended
DRAIN_SECONDS = 1  # for the output, once the program has exited: a child of its own may hold the pipes open


class _Generation:
    """One run of the program. Its three pipes are served at once, so that none can block another."""

    def __init__(self, process: Process, assembler: Assembler, log: ChildLog, stall_timeout: float) -> None:
        self._process, self._assembler, self._log, self._stall_timeout = process, assembler, log, stall_timeout
        self._reader = ReplyReader(assembler)
        self._scope = anyio.CancelScope()
        self._final_deadline = math.inf
        self.has_begun = False
        self.timed_out = True
        self.fault: ProviderFault | None = None  # kept for later, since the exit status may explain it better

    def _set_deadline(self, seconds: float, *, final: bool = False) -> None:
        """Move the deadline to `seconds` from now. With `final`, it can never be moved later again."""
        self._scope.deadline = min(anyio.current_time() + seconds, self._final_deadline)
        if final:
            self._final_deadline, self.timed_out = self._scope.deadline, False

    async def _watch_exit(self) -> None:
        """Wait for the program to exit, and then allow only a moment more for its output."""
        await self._process.wait()
        self._set_deadline(DRAIN_SECONDS, final=True)

    async def _read_events(self) -> None:
        """Feed standard output to the assembler. Each event moves the deadline, and an error goes to `fault`."""
        assert self._process.stdout
        try:
            async for chunk in self._process.stdout:
                if self._reader.feed(chunk):
                    self.has_begun = True
                    ended = self._assembler.ended
                    self._set_deadline(EXIT_SECONDS if ended else self._stall_timeout, final=ended)
        except ProviderFault as fault:
            self.fault = fault
        self._set_deadline(EXIT_SECONDS, final=True)

    async def run(self, envelope: bytes, login_timeout: float) -> None:
        """Send the request, and read until the program ends or times out. The first event has `login_timeout`."""
        assert self._process.stdin and self._process.stderr
        self._set_deadline(login_timeout)
        with self._scope:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(write_and_close, self._process.stdin, envelope)
                tasks.start_soon(self._log.follow, self._process.stderr)
                tasks.start_soon(self._watch_exit)
                await self._read_events()
        try:
            self._reader.close()
        except ProviderFault as fault:
            self.fault = self.fault or fault


class _CommandEncoder(MessagesEncoder):
    can_defer = False
    marks_system = False  # programs expect it as a string


class CommandModel:
    """A model that starts the provider's program anew for each reply."""

    def __init__(self, spec: ProviderSpec, host: Host, login_timeout: float, stall_timeout: float) -> None:
        if not spec.command:
            file = host.config.file_of("providers", spec.name)
            raise UsageFault(f"{file}: [providers.{spec.name}] needs `command`, the program to run.")
        self._spec, self._host = spec, host
        self._login_timeout, self._stall_timeout = login_timeout, spec.stall_timeout or stall_timeout
        quirks = {*known_quirks(spec, host.config), "no-structured-output"}
        if "cache-marks" not in quirks:  # only Claude is known to take them
            quirks.add("no-cache-marks")
        with_required_keys = replace(spec, options={"system": "", "tools": [], **spec.options})
        self._new_encoder = partial(_CommandEncoder, with_required_keys, quirks, ToolCache(), host.warn)
        launch: Json = {"command": [spec.command, *spec.args], "env": dict(spec.env), "config": dict(spec.config)}
        self._login = Login(host, spec.name, launch)
        self.limits = ModelLimits(spec.max_tools)

    def _envelope(self, body: bytes, config: Json) -> bytes:
        """Wrap a request's body in the JSON line that the program reads."""
        spec = self._spec
        own_id = spec.name.removeprefix(f"plugin:{spec.plugin}:")
        provider = {"id": spec.name, "pluginId": spec.plugin, "pluginProviderId": own_id, "type": "command"}
        head = encode({"protocol": PROTOCOL, "provider": provider, "config": config})
        return b'%s,"request":%s}\n' % (head[:-1], body)

    async def reply(self, request: Request, stream: Stream) -> Reply:
        return await self._login.call(partial(self._run_program, request, stream), stream)

    async def _run_program(self, request: Request, stream: Stream, launch: Json) -> Reply:
        """Get one reply. `launch` has the program's command, its variables and its config."""
        spec, host, encoder = self._spec, self._host, request.state(self._new_encoder)
        if spec.plugin:
            make_data_folder(host.plugins[spec.plugin], spec)
        assembler = MessagesAssembler(encoder.author, stream)
        log = ChildLog(host, f"plugin:{spec.plugin}" if spec.plugin else f"provider:{spec.name}", urgent=True)
        try:
            async with spawn(launch["command"], env=launch["env"], cwd=spec.cwd, terminal=True) as process:
                generation = _Generation(process, assembler, log, self._stall_timeout)
                stream.sent()
                await generation.run(self._envelope(encoder.body(request), launch["config"]), self._login_timeout)
                status = process.returncode  # read here, since leaving the block ends a program that lingers
        except ExceptionGroup as errors:
            raise root_cause(errors) from None
        except Fault as fault:
            raise ProviderFault(f"The provider `{spec.name}` did not start: {fault}", unusable=True) from None
        if status:
            raise self._exit_fault(status, log.tail.strip() or str(generation.fault or ""))
        if generation.timed_out and not assembler.complete:
            raise self._timeout_fault(generation.has_begun)
        if generation.fault and (generation.has_begun or not isinstance(generation.fault, NotJson)):
            if assembler.may_be_refusal(generation.fault) and encoder.adapt_to_refusal(str(generation.fault)):
                return await self._run_program(request, stream, launch)
            raise generation.fault
        if not (generation.has_begun or assembler.complete):
            raise ProviderFault(
                f"The provider `{spec.name}` ended with no reply. Its standard output should hold Anthropic's "
                "server-sent events, from `message_start` to `message_stop`."
            )
        return encoder.restore(assembler.reply())

    def _exit_fault(self, status: int, output: str) -> ProviderFault:
        """Make the fault for a program that failed. It is `ContextFull` if `output` says the prompt is too long."""
        reason = f":\n{output}" if output else ", and gave no reason."
        message = f"The provider `{self._spec.name}` {describe_exit(status)}{reason}"
        classified = provider_fault(output)
        return ContextFull(message, classified.limit) if isinstance(classified, ContextFull) else ProviderFault(message)

    def _timeout_fault(self, has_begun: bool) -> ProviderFault:
        """Make the fault for a silent program: a stall if it had sent an event, and otherwise a login timeout."""
        key, seconds = ("stall_timeout", self._stall_timeout) if has_begun else ("login_timeout", self._login_timeout)
        table = f"providers.{self._spec.name}" if has_begun and self._spec.stall_timeout else "extensions.command"
        return ProviderFault(
            f"The provider `{self._spec.name}` sent no event for {seconds:g} s. "
            f"If it needs longer, raise `{key}` in [{table}].",
            transient=has_begun,  # a login that nobody finished is not put to them again
        )
