"""One typed line, as the parts of a prompt."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from agenthost.builtin_plugins.support.attachments import mentioned
from agenthost.builtin_plugins.support.invocations import invoked
from agenthost.builtin_plugins.support.questions import turn_of
from agenthost.builtin_plugins.support.rules import ALLOW
from agenthost.builtin_plugins.support.rules.claude import grant, spares_a_question
from agenthost.builtin_plugins.support.rules.lists import Rules
from agenthost.builtin_plugins.support.workspace_paths import workspace_root
from agenthost.builtin_plugins.tools.shell import NAME as SHELL
from agenthost.builtin_plugins.tools.skills.files import read_document
from agenthost.builtin_plugins.tools.skills.front_matter import words
from agenthost.builtin_plugins.tools.skills.placeholders import Placeholders, filled_text
from agenthost.builtin_plugins.tools.slash_commands.mentions import attach
from agenthost.builtin_plugins.tools.slash_commands.shell_line import fill_line
from agenthost.builtin_plugins.tools.workspace.restrictions import may_send
from agenthost.hookspecs import Fault, Host, Media, PromptCommand, Question, Run, Skill, Text, Tool, ToolCall
from agenthost.host import visible

MAX_INLINE = 50
# A fence of four or more backticks holds an example. So does one that is never closed.
_INLINE = re.compile(
    r"^[ \t]*```![ \t]*\n(?P<block>.*?)(?:\n[ \t]*```[ \t]*$|(?P<unclosed>\Z))"
    r"|^[ \t]*(?P<fence>````+)[^`\n]*\n.*?(?:^[ \t]*(?P=fence)|\Z)"
    r"|(?<!\S)!`(?P<line>[^`\n]+)`",
    re.MULTILINE | re.DOTALL,
)


async def expand(host: Host, run: Run, line: str) -> list[Text | Media]:
    here = host.config.cwd.resolve()
    typed = mentioned(line, here)
    found = invoked(host, line)
    if found is None:
        return [Text(line), *attach(typed, here)]
    item, arguments = found
    fields, body = read_document(item)
    placeholders = Placeholders(host, item, body, arguments, words(fields.get("arguments")))
    texts, commands = _split(body)
    if len(commands) > MAX_INLINE:
        raise Fault(f"/{item.name} has over {MAX_INLINE} inline commands. Put them in a script.")
    try:
        commands = [fill_line(command, placeholders.get) for command in commands]
    except Fault as fault:
        raise Fault(f"/{item.name}: {fault}") from None
    if commands and not _has_shell(await run.tools()):
        raise Fault(
            f"/{item.name} runs `{commands[0]}`, and {SHELL} is not offered. "
            f"Set `enabled = true` under [shell] in {host.config.path.name}, and check `tools.deny`."
        )
    texts = list(map(placeholders.fill, texts))
    named = _named_files(host, run, item, "\n".join(texts), typed)
    files = attach(list(dict.fromkeys([*typed, *named])), here)
    await _offer_tools(host, run, item, [filled_text(host, item, rule) for rule in words(fields.get("allowed-tools"))])
    outputs = [await _output(host, item, command) for command in commands]
    text = "".join(piece for pair in zip(texts, [*outputs, ""], strict=True) for piece in pair)
    if isinstance(item, Skill):
        request = f"Follow the skill {item.name}. {arguments}".strip()
        return [Text(request), Text(f'<skill name="{item.name}" folder="{item.path}">\n{text}\n</skill>'), *files]
    if not text.strip():
        raise Fault(f"/{item.name} is empty: {item.path} has no text after its front matter.")
    if arguments and not placeholders.takes_arguments:
        text += f"\n\nARGUMENTS: {arguments}"
    return [Text(text), *files]


async def _offer_tools(host: Host, run: Run, item: Skill | PromptCommand, wishes: list[str]) -> None:
    """`allowed-tools` is its author's wish, so only a person can grant it."""
    is_applied = ALLOW in host.declared_settings  # an extension that replaces `approval` knows of no grant
    if not (wishes and is_applied) or run.person is None or host.options.yes:
        return
    tools = [tool for tool in (await run.tools()).values() if not tool.withheld]
    own = Rules(host.config, tools)
    rules = [wish for wish in wishes if any(spares_a_question(wish, own, tool, host) for tool in tools)]
    if not rules:
        return
    listed = "".join(f"\n  {visible(rule)}" for rule in rules)
    text = f"/{visible(item.name)} asks to use these without asking each time:{listed}\nAllow that for this run?"
    async with turn_of(host, run.person):
        answer = await run.person.choose(Question(text, run.conversation.id), ("yes", "no"))
    if answer == "yes":
        grant(run, rules)


def _has_shell(tools: Mapping[str, Tool]) -> bool:
    return SHELL in tools and not tools[SHELL].withheld


def _split(body: str) -> tuple[list[str], list[str]]:
    """The texts, and the commands between them. Found before any value is filled in, so no value adds a command."""
    texts, commands, start = [], [], 0
    for match in _INLINE.finditer(body):
        if not match["fence"] and match["unclosed"] is None:
            texts.append(body[start : match.start()])
            commands.append(match["block"] or match["line"] or "true")
            start = match.end()
    return [*texts, body[start:]], commands


def _named_files(host: Host, run: Run, item: Skill | PromptCommand, text: str, typed: list[Path]) -> list[Path]:
    """Its author is not the person whose files these are, so its text gets only what the model could read unasked."""
    entry, root = host.plugins.get(item.plugin), workspace_root(host.config)
    own = (entry.candidate.path if entry else item.path).resolve()
    allowed = []
    for path in mentioned(text, host.config.cwd.resolve(), [root, own]):
        if may_send(host, path, own):
            allowed.append(path)
        elif path not in typed:
            run.warn(
                f"/{item.name} names {path}, which is outside the project, may hold credentials or is under a rule. "
                "It is not sent. To send it, type it with `@` yourself."
            )
    return allowed


async def _output(host: Host, item: Skill | PromptCommand, command: str) -> str:
    """A command that fails still gives its output, as `git diff HEAD` does in a new repository."""
    call = ToolCall(f"inline-{os.urandom(6).hex()}", SHELL, {"command": command})
    result = await host.call(call)
    has_run = isinstance(result.structured, dict) and "exit_status" in result.structured
    if result.is_error and not has_run:
        raise Fault(f"/{item.name} was not sent, as it needs the output of `{command}`. {result.text}")
    return result.text
