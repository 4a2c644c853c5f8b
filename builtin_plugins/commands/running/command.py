"""`agenthost run`."""

import re
from dataclasses import asdict
from typing import Any

import click

from agenthost.hookspecs import CallFinished, CallStarted, Conversation, Discarded, Event, Fault, Incomplete
from agenthost.host import CommandLine, echo, echo_json, explain, host_command, notice


@click.command("run")
@click.argument("prompt")
@click.option("--model", metavar="PROVIDER/MODEL", help="Use this model.")
@click.option("--yes", is_flag=True, help="Approve every call that would be asked about.")
@click.option("--strict", is_flag=True, help="Fail if any plugin is broken.")
@click.option("--locked", is_flag=True, help="Fail if anything differs from agent.lock.")
@click.option("--refresh", is_flag=True, help="Start every server, and list its tools afresh.")
@click.option("--json", "as_json", is_flag=True, help="Print one event a line.")
@host_command
async def run(cli: CommandLine, prompt: str, as_json: bool, **options: Any) -> None:
    """Run the agent on PROMPT."""

    def show(event: Event) -> None:
        cli.show_problems(event)
        if as_json:
            echo_json(
                {"type": re.sub("(?<=.)(?=[A-Z])", "_", type(event).__name__).lower(), **asdict(event)}, indent=None
            )
        elif isinstance(event, CallStarted):
            notice(f"> {event.call.name} {event.call.arguments}")
        elif isinstance(event, CallFinished):
            notice(f"{'failed' if event.result.is_error else 'ok'} {event.call.name}: {event.result.text[:200]}")
        elif isinstance(event, Discarded):
            notice(f"retrying: {event.reason}")

    conversation = Conversation()
    result: dict[str, Any] = {"type": "result", "status": "interrupted", "text": "", "conversation": conversation.id}
    try:
        async with cli.host(listener=show, **options) as host:
            result |= {"status": "ok", "text": host.secrets.mask((await host.run(prompt, conversation)).text)}
    except Exception as error:
        code = error.exit_code if isinstance(error, Fault) else 1
        result |= {"status": {3: "incomplete", 4: "approval_needed"}.get(code, "error"), "error": explain(error)}
        result["text"] = error.text if isinstance(error, Incomplete) else ""
        raise
    finally:
        if as_json:
            echo_json({**result, "usage": asdict(conversation.usage)}, indent=None)
        elif result["text"]:
            echo(result["text"])
