"""Implements shell__run, and shell__output and shell__stop for the commands that it leaves in the background."""

import functools
from dataclasses import replace

import anyio
from anyio.abc import TaskGroup

from agenthost.builtin_plugins.support.runs import Ending, ending_of, start_detached
from agenthost.builtin_plugins.support.tasks import in_background
from agenthost.builtin_plugins.tools.shell.command import LONG_CHARACTERS, Job, make_program
from agenthost.builtin_plugins.tools.shell.settings import SETTINGS, longest_timeout
from agenthost.hookspecs import CallOutput, Fault, Host, Run, Text, ToolCall, ToolResult
from agenthost.host import explain

MAX_IN_BACKGROUND = 16  # for each conversation
START_SECONDS, WAIT_SECONDS = 2, 5  # how long starting a background command, and reading from it, wait for output
_QUIET_SECONDS = 0.3  # a pause in the output that ends such a wait
_REPORT_SECONDS = 0.2


class _Jobs(dict[str, Job]):
    """A conversation's background commands, by id."""


async def _report_progress(host: Host, call: ToolCall, job: Job) -> None:
    """Emit the end of the command's output at intervals, with the stream that changed last at the bottom.

    Each stream is masked by itself, since interleaving them could split a secret.
    """
    reported_at = 0.0
    while True:
        await anyio.sleep(_REPORT_SECONDS)
        ordered = sorted((job.output, job.errors), key=lambda stream: stream.changed_at)
        if ordered[-1].changed_at > reported_at:
            reported_at = ordered[-1].changed_at
            tails = (stream.live_tail(host.secrets).removesuffix("\n") for stream in ordered)
            host.emit(CallOutput(call.id, "\n".join(filter(None, tails))))


def _result(call: ToolCall, text: str, *notes: str, is_error: bool) -> ToolResult:
    """Make a result of output and closing notes. A long one has two parts, so that its end is sent if it is cut."""
    whole = "\n".join(filter(None, (text, *notes)))
    texts = whole.rsplit("\n", 1) if len(whole) > LONG_CHARACTERS else [whole]
    return ToolResult(call.id, tuple(map(Text, texts)), is_error)


async def _run_in_foreground(host: Host, run: Run, call: ToolCall, job: Job) -> ToolResult:
    try:
        async with in_background(functools.partial(_report_progress, host, call, job)):
            await job.run()
    except anyio.get_cancelled_exc_class() as cancellation:
        if text := job.take_output():
            cancellation.add_note(text)  # the kernel puts it into the call's result
        raise
    text, failed = job.take_output(), job.status != 0
    note = f"[The command {job.outcome}.]" if failed else "" if text else "[The command printed nothing.]"
    result = _result(call, text, note, *await job.explain_refusals(text), is_error=failed)
    # `exit_status` tells a command that failed from one that never ran. It is left out outside a conversation, where
    # an MCP client might show it in place of the text.
    return replace(result, structured={"exit_status": job.status}) if failed and run.conversation.id else result


async def _run_in_background(host: Host, job: Job, ending: Ending) -> None:
    """Run a command until it exits, or its conversation ends."""

    async def stop_at_end() -> None:
        await ending.event.wait()
        job.scope.cancel()

    try:
        with host.trust.watch_call():  # like a call, it could change the agent's rules
            async with in_background(stop_at_end):
                await job.run()
    except Exception as error:
        job.outcome = f"failed: {explain(error).rstrip('.')}"
    finally:
        job.ended.set()


async def _new_output(call: ToolCall, id: str, job: Job, seconds: float) -> ToolResult:
    """Return a background command's new output and its state. Wait up to `seconds` for there to be some."""
    with anyio.move_on_after(seconds):
        while not job.ended.is_set():
            changes = [stream.changed_at for stream in (job.output, job.errors) if stream.data]
            if changes and anyio.current_time() - max(changes) > _QUIET_SECONDS:
                break
            await anyio.sleep(0.05)
    has_ended = job.ended.is_set()
    state = job.outcome if has_ended else "is running. Read on with shell__output, and end it with shell__stop"
    failed = has_ended and job.status != 0 and not job.scope.cancel_called
    text = job.take_output()
    refusals = await job.explain_refusals(text) if has_ended else []
    return _result(call, text, f"[The background command with the id {id} {state}.]", *refusals, is_error=failed)


async def run_command(tasks: TaskGroup, host: Host, run: Run, call: ToolCall) -> ToolResult:
    """Run a call of shell__run. A background command joins `tasks`."""
    program, timeout = await make_program(host, run, call.arguments), call.arguments.get("timeout")
    if timeout is not None and timeout <= 0:
        raise Fault("`timeout` should be a number of seconds, above 0.")
    if not call.arguments.get("background"):
        seconds = min(timeout or SETTINGS.get(host.config).call_timeout, longest_timeout(host.config))
        job = Job(host, program, seconds, "timeout" if seconds == timeout else "call_timeout")
        return await _run_in_foreground(host, run, call, job)
    jobs = run.state(_Jobs)
    if sum(not job.ended.is_set() for job in jobs.values()) >= MAX_IN_BACKGROUND:
        raise Fault(
            f"{MAX_IN_BACKGROUND} commands are in the background, which is the limit. End one with shell__stop."
        )
    id = str(len(jobs) + 1)
    jobs[id] = Job(host, program, timeout, "timeout")
    start_detached(tasks, functools.partial(_run_in_background, host, jobs[id], ending_of(host, run.conversation)))
    return await _new_output(call, id, jobs[id], START_SECONDS)


def _find(run: Run, id: str) -> Job:
    jobs = run.state(_Jobs)
    if id not in jobs:
        known = f"The ids are: {', '.join(jobs)}" if jobs else "Start one with shell__run"
        raise Fault(f"This conversation has no background command with that id. {known}.")
    return jobs[id]


async def read_output(run: Run, call: ToolCall) -> ToolResult:
    """Run a call of shell__output."""
    return await _new_output(call, call.arguments["id"], _find(run, call.arguments["id"]), WAIT_SECONDS)


async def stop_command(run: Run, call: ToolCall) -> ToolResult:
    """Run a call of shell__stop, which returns once the command and all that it started have ended."""
    job = _find(run, call.arguments["id"])
    job.scope.cancel()
    await job.ended.wait()
    return await _new_output(call, call.arguments["id"], job, 0)
