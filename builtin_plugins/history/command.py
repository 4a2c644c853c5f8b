"""Implements `agenthost history`."""

from pathlib import Path

import click

from agenthost.builtin_plugins.history import FileStore, id_of, records
from agenthost.builtin_plugins.support.terminal import echo_table, json_option
from agenthost.builtin_plugins.support.wording import call_text, cost_text, message_json, usage_text
from agenthost.hookspecs import Conversation, Json, Media, Text, ToolCall, ToolResult, UsageFault
from agenthost.host import CommandLine, echo, echo_json, host_command, notice


@click.command("history")
@click.argument("action", type=click.Choice(["list", "show", "delete"]), default="list")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--all", "every_project", is_flag=True, help="List every project's conversations.")
@json_option
@host_command
async def history(cli: CommandLine, action: str, ids: tuple[str, ...], every_project: bool, as_json: bool) -> None:
    """List this project's conversations, show one, or delete some.

    `agenthost run --resume ID` goes on with one.
    """
    async with cli.host() as host:
        store = FileStore(host)
        if action == "list" and not ids:
            _print_conversations(store, every_project, as_json)
        elif action == "show" and len(ids) == 1 and not every_project:
            path = store.find(ids[0])
            _print_conversation(records.load(path, ids[0]), [id_of(each) for each in store.agents(path)], as_json)
        elif action == "delete" and ids and not every_project:
            # A sub-agent's conversation may have been deleted with its parent by the time that its turn comes.
            for path in filter(Path.exists, [store.find(id) for id in dict.fromkeys(ids)]):
                store.delete(path)
                for forget in host.hook.forget_conversation(id=id_of(path), host=host):
                    await forget()
                notice(f"Deleted {id_of(path)}.")
        else:
            raise UsageFault("Use `history [--all]`, `history show ID` or `history delete ID...`.")


def _cells(summary: Json) -> Json:
    """Format a conversation's summary as the cells of a table row, by column."""
    usage, cost = summary["usage"], summary["cost_usd"]
    return summary | {
        "updated": summary["updated"][:16].replace("T", " "),
        "tokens": f"{usage['input_tokens'] + usage['output_tokens']:,}",
        "cost": "unknown" if cost is None else cost_text(cost),
    }


def _print_conversations(store: FileStore, every_project: bool, as_json: bool) -> None:
    found = []
    for path in store.paths(every_project=every_project):
        if summary := store.summary(path):
            stored, project = summary
            updated = stored.updated.isoformat(timespec="seconds")
            usage = records.usage_fields(records.total_usage(path))
            found.append({"id": stored.id, "updated": updated, "project": project, "title": stored.title, **usage})
    if as_json:
        return echo_json(found)
    keys = ["id", "updated", "tokens", "cost", *(["project"] if every_project else []), "title"]
    rows = [[cells[key] for key in keys] for cells in map(_cells, found)]
    echo_table([key.upper() for key in keys], rows, "No conversations yet. `agenthost run` starts one.")


def _print_conversation(conversation: Conversation, agents: list[str], as_json: bool) -> None:
    if as_json:
        messages = [message_json(message) for message in conversation.messages]
        shown = {"id": conversation.id, **records.usage_fields(conversation.usage), "messages": messages}
        return echo_json(shown | ({"agents": agents} if agents else {}))
    for message in conversation.messages:
        echo(f"{message.role}:")
        for part in message.parts:
            match part:
                case Text():
                    text = part.text
                case Media():
                    text = f"[{part.media_type}]"
                case ToolCall():
                    text = f"→ {call_text(part, None)}"
                case ToolResult():
                    text = f"{'✗' if part.is_error else '✓'} {part.text}"
                case _:
                    continue
            echo("  " + text.replace("\n", "\n  "))
        echo()
    if agents:
        echo("\n  ".join(["sub-agents:", *agents]))
    echo(usage_text(conversation.usage))
