"""Expands one typed line into the text and the attachments of a prompt."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from agenthost.builtin_plugins.support.files import read_bytes
from agenthost.builtin_plugins.support.platforms import chosen_shell
from agenthost.builtin_plugins.support.prompts import as_attachment, mentioned_paths, parse_invocation
from agenthost.builtin_plugins.tools._placeholders import Placeholders, fill_placeholders, read_instructions
from agenthost.builtin_plugins.tools._restrictions import may_send
from agenthost.builtin_plugins.tools.slash_commands.shell_line import fill_line
from agenthost.hookspecs import Fault, Host, Media, PromptCommand, Run, Skill, Text, Tool, ToolCall

MAX_INLINE = 50
# An inline command is !`COMMAND` or a ```! block. An unclosed block, or one within a longer fence, is only an example.
_INLINE = re.compile(
    r"^[ \t]*```![ \t]*\n(?P<block>.*?)(?:\n[ \t]*```[ \t]*$|(?P<unclosed>\Z))"
    r"|^[ \t]*(?P<fence>````+)[^`\n]*\n.*?(?:^[ \t]*(?P=fence)|\Z)"
    r"|(?<!\S)!`(?P<line>[^`\n]+)`",
    re.MULTILINE | re.DOTALL,
)
MAX_FILES = 50
MAX_BYTES = 8 << 20
MAX_LISTED = 500


async def expand(host: Host, run: Run, line: str) -> list[Text | Media]:
    """Turn a typed line into a prompt's parts: fill in the arguments, run the inline commands and attach the files."""
    here = host.config.cwd.resolve()
    typed = mentioned_paths(line, here)
    found = parse_invocation(host, line)
    if found is None:
        return [Text(line), *_attach(typed, here)]
    item, arguments = found
    instructions = read_instructions(host, item)
    placeholders = Placeholders(host, item, instructions.text, arguments, instructions.argument_names)
    texts, commands = _split_inline_commands(instructions.text)
    if len(commands) > MAX_INLINE:
        raise Fault(f"/{item.name} has over {MAX_INLINE} inline commands. Put them in a script.")
    try:
        commands = [fill_line(command, placeholders.get, chosen_shell(host.config)) for command in commands]
    except Fault as fault:
        raise Fault(f"/{item.name}: {fault}") from None
    shell = next((tool for tool in (await run.tools()).values() if tool.kind == "shell" and not tool.withheld), None)
    if commands and not shell:
        raise Fault(
            f"/{item.name} runs `{commands[0]}`, and no shell tool is offered. "
            f"Set `enabled = true` under [shell] in {host.config.path.name}, and check `tools.deny`."
        )
    texts = list(map(placeholders.fill, texts))
    named = await _named_files(host, run, item, "\n".join(texts), typed)
    files = _attach(list(dict.fromkeys([*typed, *named])), here)
    requested_rules = [fill_placeholders(host, item, rule) for rule in instructions.allowed_tools]
    if requested_rules and (offer := host.hook.offer_rules(name=item.name, rules=requested_rules, run=run, host=host)):
        await offer()
    outputs = [await _run_inline_command(host, shell, item, command) for command in commands] if shell else []
    text = "".join(piece for pair in zip(texts, [*outputs, ""], strict=True) for piece in pair)
    if isinstance(item, Skill):
        request = f"Follow the skill {item.name}. {arguments}".strip()
        folder = item.path.as_posix()
        return [Text(request), Text(f'<skill name="{item.name}" folder="{folder}">\n{text}\n</skill>'), *files]
    if not text.strip():
        raise Fault(f"/{item.name} is empty: {item.path} has no text after its front matter.")
    if arguments and not placeholders.takes_arguments:
        text += f"\n\nARGUMENTS: {arguments}"
    return [Text(text), *files]


def _split_inline_commands(body: str) -> tuple[list[str], list[str]]:
    """Split a command's text into the pieces of prose, and the inline shell commands between them.

    This happens before placeholders are filled in, so that an argument cannot add a shell command.
    """
    texts, commands, start = [], [], 0
    for match in _INLINE.finditer(body):
        if not match["fence"] and match["unclosed"] is None:
            texts.append(body[start : match.start()])
            commands.append(match["block"] or match["line"] or "true")
            start = match.end()
    return [*texts, body[start:]], commands


async def _named_files(host: Host, run: Run, item: Skill | PromptCommand, text: str, typed: list[Path]) -> list[Path]:
    """List the files that a command's own text names with `@` and that may be sent. Warn of the others.

    Someone else wrote the command, so it gets only the files that the model could read without approval.
    """
    entry, root = host.plugins.get(item.plugin), host.config.workspace_root
    own_folder = (entry.candidate.path if entry else item.path).resolve()
    allowed = []
    for path in mentioned_paths(text, host.config.cwd.resolve(), [root, own_folder]):
        if await may_send(host, path, own_folder):
            allowed.append(path)
        elif path not in typed:
            run.warn(
                f"/{item.name} names {path}, which is outside the project, may hold credentials or is under a rule. "
                "It is not sent. To send it, type it with `@` yourself."
            )
    return allowed


async def _run_inline_command(host: Host, shell: Tool, item: Skill | PromptCommand, command: str) -> str:
    """Run an inline command through the shell tool, and return its output. Raises `Fault` if it did not run.

    A command that exits with an error still gives its output, as `git diff HEAD` does in a new repository.
    """
    call = ToolCall(f"inline-{os.urandom(6).hex()}", shell.name, {shell.subject: command})
    result = await host.call(call)
    has_run = isinstance(result.structured, dict) and "exit_status" in result.structured
    if result.is_error and not has_run:
        raise Fault(f"/{item.name} was not sent, as it needs the output of `{command}`. {result.text}")
    return result.text


def _content(path: Path, display_path: str) -> Text | Media:
    """Return a file's content, or a folder's list of names, as a part of a prompt."""
    if os.path.isdir(path):
        names = sorted(entry.name + ("/" if entry.is_dir() else "") for entry in path.iterdir())
        more = [f"and {len(names) - MAX_LISTED} more"] if len(names) > MAX_LISTED else []
        return Text("\n".join((f'<folder name="{display_path}">', *names[:MAX_LISTED], *more, "</folder>")))
    try:
        return as_attachment(read_bytes(path, MAX_BYTES), display_path)
    except ValueError as why:
        raise Fault(f"{why}. Convert it, or leave out the `@`.") from None


def _attach(paths: Sequence[Path], folder: Path) -> list[Text | Media]:
    """Read these files and folders as parts of a prompt. Those within `folder` are named relative to it."""
    if len(paths) > MAX_FILES:
        raise Fault(f"The prompt names {len(paths)} files with `@`, and the limit is {MAX_FILES}. Name their folder.")
    parts = []
    for path in paths:
        display_path = path.relative_to(folder).as_posix() if path.is_relative_to(folder) else str(path)
        try:
            parts.append(_content(path, display_path))
        except (Fault, OSError) as error:
            raise Fault(f"@{display_path}: {error}") from None
    return parts
