"""Runs one hook's command as its plugin's servers are run: with the plugin's environment, and in its sandbox."""

import functools
import io
import json
import os
import re
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from agenthost.builtin_plugins.policies._rules.shell import parse_bash
from agenthost.builtin_plugins.policies._sandbox_setting import SANDBOX
from agenthost.builtin_plugins.policies.plugin_hooks.outcomes import Outcome, failed_outcome, read_outcome
from agenthost.builtin_plugins.support.files import read_text
from agenthost.builtin_plugins.support.platforms import shell_command
from agenthost.builtin_plugins.support.processes import Capture, run_process
from agenthost.builtin_plugins.support.runs import setup_scripts
from agenthost.builtin_plugins.support.sandboxing import Program, confine
from agenthost.hookspecs import Bindings, Fault, Host, Json, Log, PluginEntry, PluginHook, ServerSpec
from agenthost.host import explain, make_data_folder

DEFAULT_SECONDS, MAX_SECONDS = 60, 600
_SHORTER_DEFAULTS = {"UserPromptSubmit": 30, "SessionEnd": 5}  # a person is waiting
MAX_OUTPUT_BYTES = 8 << 20  # a hook may send a whole file back in `updatedInput`
MAX_ERROR_BYTES = 64 << 10
_DRAIN_SECONDS = 0.25  # how long a process in the background may hold the pipes after the hook has exited
MAX_SCRIPT_CHARACTERS = 32_000  # the script reaches the shell in a variable, and Linux limits one to 128 KiB
_FOLDER_NAME = rb"(?:(?:CLAUDE_|CURSOR_)?PLUGIN_(?:ROOT|DATA)|CLAUDE_PROJECT_DIR)"
_FOLDER_VARIABLE = re.compile(rb"\$(?:\{%s\}|%s\b)" % (_FOLDER_NAME, _FOLDER_NAME))


def quote_folders(line: str) -> str:
    """Put each folder's variable in double quotes, so that its path stays one word. Published hooks often forget to."""
    source = os.fsencode(line)
    root = parse_bash(source)
    has_inner_shell = re.search(r"\s-\w*c\s", line)  # `sh -c` expands what is in single quotes by itself

    def quote(match: re.Match[bytes]) -> bytes:
        variable, node = match[0], root.descendant_for_byte_range(*match.span())
        if node and node.type == "raw_string" and variable.endswith(b"}") and not has_inner_shell:
            return b"'\"%s\"'" % variable
        if not node or node.type not in ("expansion", "simple_expansion"):  # it is escaped, or in a comment
            return variable
        while node.parent and node.type not in ("string", "heredoc_body", "command_substitution"):
            node = node.parent
        return variable if node.type in ("string", "heredoc_body") else b'"%s"' % variable

    return os.fsdecode(_FOLDER_VARIABLE.sub(quote, source))


def _is_plugin_file(root: Path, word: str) -> bool:
    """Tell whether a word such as `./scripts/x.sh` names a file in the plugin's folder.

    Codex's plugins name their scripts so, and a file of the project must not run in place of one.
    """
    return word.startswith("./") and (root / word).is_file()


def _bind(hook: PluginHook, folder: str, spec: ServerSpec, bindings: Bindings) -> ServerSpec:
    """Fill in a hook's command, arguments and environment from its plugin's folders and options."""
    own = {"PLUGIN_ROOT": str(bindings.root), "PLUGIN_DATA": str(bindings.data)}
    folders = {vendor + name: path for vendor in ("", "CLAUDE_", "CURSOR_") for name, path in own.items()}
    folders["CLAUDE_PROJECT_DIR"] = folder
    options = {key: value if isinstance(value, str) else json.dumps(value) for key, value in bindings.config.items()}
    env = {f"CLAUDE_PLUGIN_OPTION_{re.sub(r'[^A-Z0-9]', '_', key.upper())}": value for key, value in options.items()}
    if hook.args is not None:
        values = folders | {f"user_config.{key}": value for key, value in options.items()}
        words = [
            re.sub(r"\$\{([\w.-]+)\}", lambda match: values.get(match[1], match[0]), word)
            for word in (hook.command, *hook.args)
        ]
        words[:2] = [str(bindings.root / word) if _is_plugin_file(bindings.root, word) else word for word in words[:2]]
    elif "${user_config." in hook.command:
        raise Fault("a shell line cannot hold ${user_config.KEY}. It should use `args`, or $CLAUDE_PLUGIN_OPTION_KEY.")
    elif hook.in_powershell:  # PowerShell does not read ${NAME} from the environment, so each folder is defined
        words = shell_command("".join(f"${name} = $env:{name}; " for name in folders) + hook.command, "powershell")
    else:
        line = quote_folders(hook.command)
        script = re.match(r"\s*(?:[\w.-]+\s+)?(\./[\w./-]+)", line)  # alone, or after its interpreter
        if script and _is_plugin_file(bindings.root, script[1]):
            line = line.replace(script[1], shlex.quote(str(bindings.root / script[1])), 1)
        words = shell_command(line)
    return replace(spec, command=words[0], args=tuple(words[1:]), env=env | folders, cwd=folder)


def _program(host: Host, entry: PluginEntry, hook: PluginHook, given: Json) -> Program:
    """Return a hook's command line and environment."""
    bind = functools.partial(_bind, hook, str(host.config.workspace_root))
    spec = host.bind(entry, ServerSpec(hook.event, "stdio", bind=bind))
    make_data_folder(entry, spec)
    transcripts = (given["transcript_path"], given.get("agent_transcript_path"))
    readable = [Path(path) for path in (entry.candidate.path, *transcripts) if path]
    return Program([spec.command, *spec.args], spec.env, spec.cwd, entry.data, readable, entry.id)


async def _run(host: Host, entry: PluginEntry, hook: PluginHook, given: Json) -> Outcome:
    """Run a hook's command with `given` as its input. A failure is returned as an outcome, and not raised."""
    seconds = min(hook.timeout or _SHORTER_DEFAULTS.get(hook.event, DEFAULT_SECONDS), MAX_SECONDS)
    output, errors = Capture(head=MAX_OUTPUT_BYTES), Capture(head=MAX_ERROR_BYTES)

    def add_output(chunk: bytes) -> None:
        output.add(chunk)
        if output.dropped:
            raise Fault(f"it printed more than {MAX_OUTPUT_BYTES >> 20} MiB.")

    try:
        await host.secrets.fetch(entry.settings)
        async with confine(host, _program(host, entry, hook, given), SANDBOX.get(entry.settings)) as confined:
            with _env_file(host, entry, hook) as more:
                status = await run_process(
                    confined.command,
                    env={**confined.env, **more},
                    cwd=str(host.config.workspace_root),
                    input=json.dumps(host.secrets.mask(given)).encode() + b"\n",
                    on_output=add_output,
                    on_errors=errors.add,
                    timeout=seconds,
                    drain_seconds=_DRAIN_SECONDS,
                )
    except (Fault, OSError) as error:
        return failed_outcome(entry.id, hook.event, f"failed: {explain(error)}")
    error_text = host.secrets.mask(errors.text())
    refusals = await confined.explain_refusals(error_text if status != 0 else "")
    for note in refusals:
        host.warn(f"its {hook.event} hook: {note}", entry.id)
    for line in error_text.splitlines()[-20:]:
        host.emit(Log(f"plugin:{entry.id}", line))
    if status is None:
        return failed_outcome(entry.id, hook.event, f"was ended at its deadline of {seconds:g} s")
    outcome = read_outcome(entry.id, hook, status, output.text().removeprefix("\ufeff"), error_text)
    # A guard that its sandbox has broken must not let every call through.
    return replace(outcome, has_answered=False) if refusals and outcome.error else outcome


async def run_hook(host: Host, entry: PluginEntry, hook: PluginHook, given: Json) -> Json:
    """Run a hook, and return its `Outcome` as a dict. With `onFailure: "block"`, a failure acts as exit code 2."""
    outcome = await _run(host, entry, hook, given)
    if outcome.error and hook.blocks_on_failure:
        reason = f'it {outcome.error.rstrip(".")}, and its `onFailure` is "block".'
        outcome = replace(outcome, decision="block", reason=reason, has_answered=True)
    return vars(outcome)


@contextmanager
def _env_file(host: Host, entry: PluginEntry, hook: PluginHook) -> Iterator[dict[str, str]]:
    """Give a SessionStart hook a CLAUDE_ENV_FILE, and keep what it writes there for later shell commands.

    Yields the variables to add to the hook's environment. A sandboxed hook gets no file, since what it wrote would run
    outside its sandbox.
    """
    run = host.current_run
    if hook.event != "SessionStart" or run is None or SANDBOX.get(entry.settings):
        yield {}
        return
    with tempfile.TemporaryDirectory(prefix="agenthost-hooks-", ignore_cleanup_errors=True) as folder:
        file = Path(folder, "env.sh")
        file.touch()
        yield {"CLAUDE_ENV_FILE": str(file)}
        try:
            script = read_text(file, 1 << 20).replace("\r\n", "\n")
            if len(script) > MAX_SCRIPT_CHARACTERS or "\0" in script:
                raise Fault(f"it should be a script of at most {MAX_SCRIPT_CHARACTERS:,} characters.")
        except Fault as fault:
            run.warn(f"what its SessionStart hook left in CLAUDE_ENV_FILE is not used: {fault}", entry.id)
            return
    if script.strip():
        _register_secrets(host, script)
        setup_scripts(run)[entry.id, hook] = script


def _register_secrets(host: Host, script: str) -> None:
    """Pass the values that a script sets to the masking of secrets, as is done for `shell.env`."""
    from dotenv.parser import parse_stream

    for binding in parse_stream(io.StringIO(script)):
        if binding.key and binding.value and not binding.value.startswith("$"):
            host.secrets.resolve(binding.value, binding.key, "CLAUDE_ENV_FILE")
