"""Lets a call that nobody can be asked about wait for a decision, and adds the `approvals` command, which makes one.

The run's journal holds the id of each call that waits, so a decision can reach that one call and no other.
"""

from collections.abc import Awaitable, Callable, Generator
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

from agenthost.builtin_plugins.commands._common.journal import SCOPE, message_count, noted_entries
from agenthost.hookspecs import ApprovalRequest, Command, Handler, Host, Run, Tool, hookimpl

Describe = Callable[[], ApprovalRequest]


def _earlier_id() -> str | None:
    """Return the id under which the current call has waited before, if it has."""
    scope = SCOPE.get()
    return scope.journal.earlier.get(f"waiting {scope.call}") if scope else None


@hookimpl
def add_commands() -> list[Command]:
    return [
        Command("approvals", "List, allow and deny the calls that wait.", f"{__name__}.command:approvals", Command.RUN)
    ]


@hookimpl
def defer_approval(describe: Describe, reason: str, run: Run, host: Host) -> Callable[[], Awaitable[str]] | None:
    scope = SCOPE.get()
    if not (scope and scope.can_wait):
        return None
    from agenthost.builtin_plugins.commands.approvals.decisions import store_call

    return partial(store_call, host, run, scope, _earlier_id(), describe, reason)


@hookimpl
def find_approval(describe: Describe, host: Host) -> Callable[[], Awaitable[str | None]] | None:
    if not (id := _earlier_id()):
        return None
    from agenthost.builtin_plugins.commands.approvals.decisions import use_approval

    return partial(use_approval, host, id, describe)


@hookimpl(wrapper=True)  # a wrapper, since a lone check that passes would approve the call
def approve(host: Host) -> Generator[None, list[Any], list[Any]]:
    """Hold a call to a person's denial, even if --yes or a new rule would now let it run."""
    checks = yield
    if not (checks and (id := _earlier_id())):
        return checks
    from agenthost.builtin_plugins.commands.approvals.decisions import refuse_if_denied

    return [partial(refuse_if_denied, host, id), *checks]


@hookimpl(wrapper=True)
def route_call(tool: Tool, host: Host) -> Generator[None, Handler | None, Handler | None]:
    handler = yield
    if not (handler and tool.kind == "shell"):
        return handler
    from agenthost.builtin_plugins.commands.approvals.origin import call_marked

    return partial(call_marked, handler, host)


@hookimpl
def around_run(run: Run, host: Host) -> AbstractAsyncContextManager[None] | None:
    """Withdraw the calls that a run leaves behind, as when it is given a new prompt, or --yes."""
    if run.parent:
        return None
    scope = SCOPE.get()
    entries = noted_entries(run.conversation.messages[-2:]) | (scope.journal.earlier if scope else {})
    ids = {id: message_count(key) for key, id in entries.items() if key.startswith("waiting ")}
    if not ids:
        return None
    from agenthost.builtin_plugins.commands.approvals.decisions import withdrawing

    return withdrawing(host, run, ids)


@hookimpl
def forget_conversation(id: str, host: Host) -> Callable[[], Awaitable[None]]:
    from agenthost.builtin_plugins.commands.approvals.decisions import forget

    return partial(forget, host, id)
