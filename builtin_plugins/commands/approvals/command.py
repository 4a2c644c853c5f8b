"""Implements `agenthost approvals`."""

import getpass
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path

import click
from click.core import ParameterSource

from agenthost.builtin_plugins.commands._common.queue import QUEUE_OPTION, batch_id, require_extra
from agenthost.builtin_plugins.commands._common.tables import LocalTables, project_scope
from agenthost.builtin_plugins.commands._common.waiting import WaitingCall, WaitingCalls
from agenthost.builtin_plugins.commands.approvals.origin import is_within_tool
from agenthost.builtin_plugins.support.terminal import json_option
from agenthost.hookspecs import Fault, Host, Json, UsageFault
from agenthost.host import CommandLine, echo, echo_json, escape_invisible, host_command, notice, visible_json


@click.command("approvals")
@click.argument("action", type=click.Choice(["list", "allow", "deny"]), default="list")
@click.argument("id", required=False)
@click.argument("reason", required=False)
@click.option("--queue", **QUEUE_OPTION, help="The postgresql:// database that `batch` or `serve` was given.")
@click.option("--batch", "output", metavar="OUTPUT", type=click.Path(path_type=Path), help="The -o of a batch.")
@json_option
@host_command
async def approvals(
    cli: CommandLine,
    action: str,
    id: str | None,
    reason: str | None,
    queue: str | None,
    output: Path | None,
    as_json: bool,
) -> None:
    """List the calls that wait for approval, or decide one. The model is told the REASON of a denial.

    `run --resume`, `batch --retry-failed` or the service then goes on.
    """
    if (action == "list") != (id is None) or (reason is not None and action != "deny"):
        raise UsageFault("Use `approvals`, `approvals allow ID` or `approvals deny ID [REASON]`.")
    async with cli.host() as host:
        if id is not None and is_within_tool(host):
            raise UsageFault("An agent's tool cannot decide a call. Run `agenthost approvals` yourself.")
        with _stores(host, queue, batch_id(output) if output else "") as stores:
            if id is not None:
                return await _decide(stores, id, action == "allow", host.secrets.mask(reason or ""))
            calls = [call for store in stores for call in await store.waiting()]
    if as_json:
        return echo_json([_as_json(call) for call in calls])
    for call in calls:
        echo(_as_text(_as_json(call)))
    if not calls:
        elsewhere = " For a batch's calls, pass --batch OUTPUT, and for a queue's, --queue URL."
        notice(f"No call waits here.{'' if output or queue else elsewhere}")


@contextmanager
def _stores(host: Host, queue: str | None, batch: str) -> Iterator[list[WaitingCalls]]:
    """Open the places to look in. A queue that only the environment names does not hide this machine's calls."""
    local = WaitingCalls(host.shared(LocalTables), batch or project_scope(host))
    if not queue:
        yield [local]
        return
    require_extra("--queue")
    from agenthost.builtin_plugins.commands._common.queue.database import Database

    is_named = click.get_current_context().get_parameter_source("queue") is ParameterSource.COMMANDLINE
    with closing(Database.shared(host, queue)) as database:
        yield [*([] if is_named else [local]), WaitingCalls(database.tables(), batch)]


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "an unnamed user"


async def _decide(stores: list[WaitingCalls], id: str, allowed: bool, reason: str) -> None:
    for store in stores:
        if call := await store.get(id):
            if await store.decide(id, allowed, _user(), reason):
                verb = "Allowed" if allowed else "Denied"
                return notice(f"{verb} {call.details['tool']}. Now {call.details['next_step']}.")
            if earlier := (await store.get(id) or call).decision:
                verb = "allowed" if earlier["allowed"] else "denied"
                raise Fault(f"{id} was already {verb} by `{earlier['by']}`, and a decision cannot be changed.")
    raise UsageFault(f"No call waits as `{id}`. `agenthost approvals` lists those that do, with --queue for a queue's.")


def _as_json(call: WaitingCall) -> Json:
    created = datetime.fromtimestamp(call.created).astimezone().isoformat(timespec="seconds")
    details = {key: call.details[key] for key in ("tool", "arguments", "preview", "reason")}
    return {"id": call.id, "conversation": call.conversation, "created": created, **details}


def _as_text(call: Json) -> str:
    """Show a call whole. The indent keeps what the model wrote from passing for a line of the host's."""
    heading = "{id}  {tool}  since {created}, in {conversation}\nIt needs approval: {reason}.".format_map(call)
    shown = (call["preview"] or visible_json(call["arguments"])).split("\n")
    return "\n".join([*map(escape_invisible, heading.split("\n")), *(f"  {line}" for line in shown), ""])
