"""Runs a model's program in pydantic-monty, and makes each of its calls as an ordinary call of the run.

The host drives the interpreter a step at a time, so a stop or a pending approval never becomes an exception that the
program could catch. A program is deterministic and its calls are numbered, so it is resumed by running it again:
the journal answers the calls that were made already.
"""

import builtins
import itertools
import json
import random
import re
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

import anyio
import pydantic_monty as monty

from agenthost.builtin_plugins.support.json_data import load_json
from agenthost.builtin_plugins.support.wording import count_text
from agenthost.builtin_plugins.tools.code.signatures import functions_of, signature, stubs
from agenthost.hookspecs import ApprovalNeeded, Fault, Host, Run, StopRun, Tool, ToolCall, ToolResult
from agenthost.host import ungrouped

MAX_SECONDS = 5  # of the program's own computing, and not of its calls
MAX_SLEEP_SECONDS = 60
MAX_MEMORY_BYTES = 256 << 20
MAX_CALLS = 1000
MAX_ARGUMENT_CHARACTERS = 4 << 20
MAX_DATA_CHARACTERS = 64 << 20  # of all its calls and their results, which the journal keeps
MAX_OUTPUT_BYTES = 1 << 20
MAX_CODE_CHARACTERS = 100_000
CALLS_AT_ONCE = 8
_LIMITS = monty.ResourceLimits(
    max_feed_duration_secs=MAX_SECONDS,
    max_memory=MAX_MEMORY_BYTES,
    max_suspensions=20 * MAX_CALLS,
)
_POLICY = monty.OSPolicy(datetime="call_host", random_start="call_host", sleep="call_host")
_CLOCK_CALLS = ("date.today", "datetime.now", "time.time", "os.urandom")
_SLEEPS: dict[str, monty.ExternalResult] = {"time.sleep": {"return_value": None}, "asyncio.sleep": {"future": ...}}
# What the type checker finds that is sure to fail. Its other findings, such as a possible None, may never come true.
_CERTAIN = re.compile(
    r"\[(invalid-syntax|unresolved-reference|import-not-found|(missing|unknown)-argument|too-many-positional|invalid-key|unused-await)"
)


def _json_value(value: object) -> object:
    if isinstance(value, set | frozenset):
        return list(value)
    if isinstance(value, date | Decimal):
        return value.isoformat() if isinstance(value, date) else str(value)
    raise TypeError(f"a {type(value).__name__} is not JSON")


_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_json_value)


class _OverLimit(Exception):
    """The program has passed one of the host's limits, and is ended."""


def _value_of(result: ToolResult, tool: Tool | None = None) -> monty.ExternalSettledResult:
    """Convert a call's result to what the program's `await` returns or raises."""
    if result.is_error:
        return {"exc_type": "RuntimeError", "message": result.text}
    # An extension's tool with no schema for it keeps only its own records there, such as the digest of a file.
    if result.structured is not None and tool and (tool.server or tool.output_schema):
        return {"return_value": result.structured}
    with suppress(ValueError):
        return {"return_value": load_json(result.text)}
    return {"return_value": result.text}


class _Driver:
    """Answers all that one program asks of the host."""

    def __init__(self, host: Host, call: ToolCall, functions: Mapping[str, Tool], clock: str) -> None:
        self._host, self._call, self._functions, self._clock = host, call, functions, clock
        self._numbers = itertools.count(1)
        self._pending: dict[int, tuple[Tool, ToolCall]] = {}  # by the interpreter's id, in the order of the program
        self._asked = self._characters = 0
        self._slept = 0.0
        self._now: datetime | None = None
        self.succeeded: Counter[str] = Counter()
        self.failed: Counter[str] = Counter()

    def describe_progress(self) -> str:
        """Tell the model which calls it must not make again."""
        return f"These calls had succeeded, and stay done: {_counts_text(self.succeeded) or 'none'}."

    def _new_call(self, name: str, arguments: dict[str, Any]) -> ToolCall:
        return ToolCall(f"{self._call.id}.{next(self._numbers)}", name, arguments)

    def _count_data(self, characters: int) -> None:
        self._characters += characters
        if self._characters > MAX_DATA_CHARACTERS:
            raise _OverLimit(
                f"Its calls took and gave more than {MAX_DATA_CHARACTERS >> 20} MiB. Do the work in parts."
            )

    async def drive(self, step: monty.AsyncSnapshot) -> Any:
        """Run a program to its end, and return its last expression."""
        while not isinstance(step, monty.MontyComplete):
            if isinstance(step, monty.AsyncFutureSnapshot):
                # Any other future is a sleep, which is over.
                slept: dict[int, Any] = {id: {"return_value": None} for id in step.pending_call_ids}
                step = await step.resume(slept | await self._make_pending_calls())
            elif isinstance(step, monty.AsyncFunctionSnapshot) and step.function_name in self._functions:
                step = await step.resume(self._queue(step))
            elif isinstance(step, monty.AsyncFunctionSnapshot) and step.function_name in _CLOCK_CALLS:
                step = await step.resume(await self._read_clock(step.function_name, step.args))
            elif isinstance(step, monty.AsyncFunctionSnapshot) and step.function_name in _SLEEPS:
                await self._sleep(step.args[0])
                step = await step.resume(_SLEEPS[step.function_name])
            else:  # a name, or something that is refused, such as a file
                step = await step.resume_auto()
        await self._make_pending_calls()  # those that it did not await
        return step.output

    def _queue(self, step: monty.AsyncFunctionSnapshot) -> monty.ExternalResult:
        """Take a call of a tool, which is made when the program next waits."""
        self._asked += 1
        if self._asked > MAX_CALLS:
            raise _OverLimit(f"It asked for more than {MAX_CALLS:,} calls. Do the work in parts.")
        try:
            if step.args:
                raise TypeError("it takes only keyword arguments")
            text = _json_text(step.kwargs, MAX_ARGUMENT_CHARACTERS)
            if len(text) > MAX_ARGUMENT_CHARACTERS:
                raise ValueError(f"its arguments are over {MAX_ARGUMENT_CHARACTERS >> 20} MiB")
            arguments = load_json(text)
        except (TypeError, ValueError, RecursionError) as error:
            return {"exc_type": "TypeError", "message": f"{step.function_name}: {error}"}
        self._count_data(len(text))
        tool = self._functions[step.function_name]
        self._pending[step.call_id] = tool, self._new_call(tool.name, arguments)
        return {"future": ...}

    async def _make_pending_calls(self) -> dict[int, monty.ExternalSettledResult]:
        """Make the calls in the order of the program. As in a reply, only neighbours that just read may overlap."""
        pending, self._pending = self._pending, {}
        results: dict[int, ToolResult] = {}

        async def make(id: int) -> None:
            tool, call = pending[id]
            results[id] = result = await self._host.call(call)
            (self.failed if result.is_error else self.succeeded)[tool.name] += 1
            self._count_data(len(result.text) + len(json.dumps(result.structured)))

        for is_read_only, neighbours in itertools.groupby(pending, lambda id: pending[id][0].read_only):
            while together := list(itertools.islice(neighbours, CALLS_AT_ONCE if is_read_only else 1)):
                with ungrouped():
                    async with anyio.create_task_group() as calls:
                        for id in together:
                            calls.start_soon(make, id)
        return {id: _value_of(results[id], tool) for id, (tool, _) in pending.items()}

    async def _sleep(self, seconds: float) -> None:
        self._slept += max(seconds, 0)
        if not self._slept <= MAX_SLEEP_SECONDS:
            raise _OverLimit(f"It would sleep for more than {MAX_SLEEP_SECONDS} s in all.")
        await anyio.sleep(seconds)

    async def _read_clock(self, name: str, args: tuple[Any, ...]) -> monty.ExternalResult:
        """Answer from a clock that only sleeping moves, and with random bytes that follow from it."""
        if self._now is None:
            result = await self._host.call(self._new_call(self._clock, {}))
            if result.is_error:
                return _value_of(result)
            self._now = datetime.fromisoformat(result.text.partition("\n")[0])
            self._random = random.Random(self._now.isoformat())
        if name == "os.urandom":
            return {"return_value": self._random.randbytes(min(args[0], MAX_OUTPUT_BYTES))}
        now = self._now + timedelta(seconds=self._slept)
        if name == "datetime.now":
            return {"return_value": now.astimezone(args[0]) if args and args[0] else now.replace(tzinfo=None)}
        return {"return_value": now.date() if name == "date.today" else now.timestamp()}


def _json_text(value: Any, limit: int) -> str:
    """Encode a value, but stop once it is past the limit: a small value whose parts are shared may have no end."""
    pieces, size = [], 0
    for piece in _ENCODER.iterencode(value):
        pieces.append(piece)
        if (size := size + len(piece)) > limit:
            break
    return "".join(pieces)


def _as_text(value: Any) -> str:
    """Write a program's last expression for the model."""
    try:
        text = value if isinstance(value, str) else _json_text(value, MAX_OUTPUT_BYTES)
    except (TypeError, ValueError, RecursionError) as error:
        return f"[The last expression has no JSON form ({error}). Print it.]"
    return text if len(text) <= MAX_OUTPUT_BYTES else f"{text[:MAX_OUTPUT_BYTES]}\n[The rest is cut. Return less.]"


def _counts_text(calls: Counter[str]) -> str:
    return ", ".join(f"{name} {count_text(count, 'time')}" for name, count in calls.items())


async def _start(
    session: monty.AsyncMontySession, code: str, functions: Mapping[str, Tool], printed: monty.CollectString
) -> monty.AsyncSnapshot:
    """Check a program's types, and begin it. Raises `Fault` only for what is sure to fail when it runs."""
    # Monty 1.7 takes the variable of a top-level comprehension for the built-in of that name, unless a global has it.
    variables = set(re.findall(r"\w+", " ".join(re.findall(r"\bfor\b([\w\s,()*]{1,200}?)\bin\b", code))))
    for name in sorted(variables.intersection(dir(builtins))):
        with suppress(monty.MontyError):  # Monty lacks that built-in
            await session.feed_run(f"{name} = {name}", skip_type_check=True)
    # A function that is passed around comes back to the host under its name.
    named = {name: _placeholder(name) for name in functions}
    try:
        return await session.feed_start(code, print_callback=printed, external_lookup=named)
    except monty.MontyTypingError as error:
        lines = error.display().splitlines()
    mistakes = [line for line in lines if _CERTAIN.search(line) or _is_wrong_argument(line, functions)]
    if mistakes:
        raise Fault(
            "\n".join(["The program did not run.", *mistakes[:20], *itertools.starmap(signature, functions.items())])
        )
    return await session.feed_start(code, print_callback=printed, external_lookup=named, skip_type_check=True)


def _is_wrong_argument(line: str, functions: Mapping[str, Tool]) -> bool:
    """Tell whether the checker has found a tool's argument of the wrong type. A union may still turn out right."""
    is_about_tool = any(f"`{name}`" in line for name in functions)
    return is_about_tool and "[invalid-argument-type]" in line and "|" not in line.rpartition("found")[2]


def _placeholder(name: str) -> Callable[[], None]:
    def function() -> None: ...

    function.__name__ = name
    return function


async def run_program(host: Host, run: Run, clock: str, call: ToolCall) -> ToolResult:
    """Run a call of code__run. `clock` names the tool that tells the time."""
    code = call.arguments["code"]
    if len(code) > MAX_CODE_CHARACTERS:
        raise Fault(f"The program is over {MAX_CODE_CHARACTERS:,} characters. Get its data from tools, or split it.")
    words = set(re.findall(r"\w+", code))
    functions = {name: tool for name, tool in functions_of((await run.tools()).values()).items() if name in words}
    driver, printed = _Driver(host, call, functions, clock), monty.CollectString(MAX_OUTPUT_BYTES)
    # A program that adds keys to a result would be told that they are unknown.
    stub = stubs(functions, with_keys=not re.search(r"\]\s*=(?!=)|\.(update|setdefault)\(|\|=", code))
    checks: dict[str, Any] = {"type_check": True, "type_check_stubs": stub, "type_check_format": "concise"}
    async with (
        monty.AsyncMonty(max_processes=1) as workers,
        workers.checkout(script_name="program", limits=_LIMITS, os_policy=_POLICY, **checks) as session,
    ):
        try:
            value, error = await driver.drive(await _start(session, code, functions, printed)), ""
        except (monty.MontySyntaxError, monty.MontyRuntimeError) as failure:
            error = _as_text(failure.display())
        except (monty.MontyError, _OverLimit) as failure:
            error = f"The program was ended. {failure}"
        except (StopRun, anyio.get_cancelled_exc_class()) as stop:
            if not isinstance(stop, ApprovalNeeded):  # whose text is a question for a person
                stop.add_note(driver.describe_progress())
            raise
    if error:
        ending = [error, driver.describe_progress()]
    else:
        failures = _counts_text(driver.failed)
        ending = ["" if value is None else _as_text(value), failures and f"[These calls failed: {failures}.]"]
    text = "\n".join(filter(None, (printed.output.rstrip("\n"), *ending)))
    return ToolResult.of(call, text or "[The program printed and returned nothing.]", is_error=bool(error))
