"""Expands a typed `/NAME ARGUMENTS` into that command's or skill's text, and attaches each file named with `@`."""

import functools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from agenthost.builtin_plugins.support.prompts import user_message
from agenthost.hookspecs import Command, Host, Invocation, Message, Part, Run, hookimpl, hookspec


class _Hookspecs:
    @hookspec(firstresult=True)
    def offer_rules(
        self, name: str, rules: Sequence[str], run: Run, host: Host
    ) -> Callable[[], Awaitable[None]] | None:
        """Return a function that asks the person whether calls that match these rules may run unasked in this run.

        :param name: The command or the skill that was invoked.
        :param rules: Its `allowed-tools`, as its author wrote them.
        """


@hookimpl(trylast=True)  # so that other hooks see the prompt as typed, and can refuse it before anything runs
def prepare_prompt(run: Run, host: Host) -> Callable[[Message], Awaitable[Message]]:
    return functools.partial(_prepare, run, host)


async def _prepare(run: Run, host: Host, message: Message) -> Message:
    """Replace each `Invocation` in a prompt with its expansion."""
    if not any(isinstance(part, Invocation) for part in message.parts):
        return message
    from agenthost.builtin_plugins.tools.slash_commands.expansion import expand

    parts: list[Part] = []
    for part in message.parts:
        if isinstance(part, Invocation) and part.text.startswith("/"):  # the typed line is the conversation's title
            message = replace(message, notes={**(message.notes or {}), "command": part.text})
        parts += await expand(host, run, part.text) if isinstance(part, Invocation) else [part]
    return replace(message, parts=user_message(parts).parts)


@hookimpl
def add_hookspecs() -> object:
    return _Hookspecs


@hookimpl
def add_commands() -> list[Command]:
    summary = "List the commands and skills that /NAME invokes."
    return [Command("commands", summary, f"{__name__}.listing:commands", Command.INSPECT)]
