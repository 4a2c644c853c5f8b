"""Collects a project's secrets from its settings, the environment and its env files.

A tool may come across any of them, so those that are not in use count too.
"""

import io
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from itertools import islice, pairwise, product
from pathlib import Path
from typing import Any

from agenthost.builtin_plugins.support.files import DEPENDENCY_FOLDERS, FileStamp, file_stamp
from agenthost.hookspecs import (
    Config,
    Fault,
    Project,
    ProviderSpec,
    Reference,
    ServerSpec,
    ToolCall,
    Value,
    declared_values,
    is_env_file,
)

MAX_FOLDERS = 2000  # that are searched for .env files, the nearest first
MAX_FILE_BYTES = 1 << 20
_PLACEHOLDER = re.compile(r"\$\{|<(variable|file|command) [^>]*>")


def leaves(name: str, value: Any) -> Iterator[tuple[str, Value]]:
    """Yield each string and reference nested in a value, with its key."""
    if isinstance(value, str | Reference):
        yield name, value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from leaves(name, item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(key, item)
    elif is_dataclass(value):
        for field in fields(value):
            if field.metadata.get("secret", True):
                yield from leaves(field.name, getattr(value, field.name))


def _setting_values(config: Config) -> Iterator[tuple[str, Value]]:
    """Yield each value in agent.toml's tables that may be a secret, with its name."""
    yield from (("source", table.source) for table in config.plugins.values() if table.source)
    runnable = [*config.plugins.values(), *config.servers.values()]
    for table in runnable:
        yield from leaves("", [table.env, table.headers])
    for server in config.servers.values():
        yield from ((name, reference) for _, name, reference in server.argument_references())
        yield from leaves("url", server.url)
    for key, table in vars(config).items():
        if key == "extensions" or key not in Config.__dataclass_fields__:
            yield from leaves(key, table)
    for holder in (config.agent, config.discovery, *config.providers.values(), *runnable):
        yield from leaves("", {setting.key: value for setting, value in declared_values(holder).items()})


def _project_values(host: Project) -> Iterator[tuple[str, Value, bool | None]]:
    """Yield each configured value that may be a secret: its name, the value, and True if it surely is one."""
    yield from ((name, value, None) for name, value in _setting_values(host.config))
    for provider in host.providers.values():
        yield "api_key", provider.api_key or "", True
        yield "base_url", provider.base_url, None
    specs: list[ServerSpec | ProviderSpec] = [*host.providers.values()]
    for entry in host.plugins.values():
        specs += entry.plugin.servers
        for field in entry.plugin.config:
            value, is_password = entry.config.get(field.key), field.type == "password"
            if value is not None:
                yield field.key, value if isinstance(value, Reference) else str(value), is_password or None
            elif is_password and entry.enabled:
                host.secrets.add(host.secrets.stored(entry, field.key) or "", field.key)
    for spec in specs:
        options = [pair for pair in pairwise(spec.args) if re.fullmatch("--[^=]+", pair[0]) and pair[1][:1] != "-"]
        line = " ".join(arg for arg in spec.args if not _PLACEHOLDER.search(arg))
        pairs = (("url", spec.url), ("args", line), *options, *spec.env.items(), *spec.headers.items())
        for name, value in pairs:
            if isinstance(value, Reference) or not _PLACEHOLDER.search(value):
                yield name, value, None


def learn_secrets(host: Project) -> None:
    """Register the secrets of the project's settings and of the environment. The project must be trusted."""
    for name, value, secret in _project_values(host):
        with suppress(Fault, OSError):  # reported where the value is needed
            # A command waits for its first use. So does a pipe, whose value would be taken from the one who needs it.
            if isinstance(value, str) or value.env or (value.file and host.config.resolve(value.file).is_file()):
                host.secrets.resolve(value, name, name, secret=secret)
    for name, value in os.environ.items():
        host.secrets.resolve(value, name, name)


def _commands_in(data: Any) -> Iterator[tuple[str, ...]]:
    """Yield the commands of the references in agent.toml's tables, as they are written."""
    if isinstance(data, dict) and isinstance(data.get("command"), list):
        yield tuple(map(str, data["command"]))
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _commands_in(item)


def declared_commands(host: Project) -> dict[tuple[str, ...], Path]:
    """Return the commands that a trusted project may run for its references, each with the folder to run it in."""
    config = host.config
    if host.options.stand_in_model and host.options.stand_in_tools:  # a replay, which may not have asked for trust
        return {}
    typed = (value.command for _, value, _ in _project_values(host) if isinstance(value, Reference))
    folders = dict.fromkeys((*typed, *_commands_in(config.data)), config.project)
    if config.user_path:  # the user's own commands need no consent, so they must not find a project's scripts
        folders |= dict.fromkeys(_commands_in(config.layers.get("user")), config.user_path.parent)
    return folders


def env_file_values(path: Path) -> Iterator[tuple[str, str, bool]]:
    """Read each variable of an env file: its name, its value, and whether its line ends in `# secret = false`."""
    from dotenv.parser import parse_stream

    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES)
    except OSError:
        return
    text = data.decode(json.detect_encoding(data), errors="replace")  # Windows PowerShell writes UTF-16
    text = re.sub(r"(?m)^[ \t]*#+[ \t]*(?=(export )?\w+=)", "", text)  # a key that is commented out may still work
    for binding in parse_stream(io.StringIO(text, newline=None)):
        source = binding.original.string
        if binding.key and binding.value:
            yield binding.key, binding.value, bool(re.search(r"\s#\s*secret\s*=\s*false\s*$", source))
        elif binding.error:  # other programs read more forms, such as `NAME: value`, `set NAME=value` or a lone quote
            for name, value in re.findall(r"([\w.-]+)[ \t]*[=:](.+)", source):
                yield name, value.strip().strip("\"'"), False


def _env_files_under(root: Path) -> Iterator[Path]:
    """Yield the env files in a folder and below it, nearest first, apart from those of dependencies."""
    waiting = [str(root)]
    for folder in islice(waiting, MAX_FOLDERS):
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    if entry.name not in DEPENDENCY_FOLDERS:
                        waiting.append(entry.path)
                elif is_env_file(entry.path):
                    yield Path(entry)


class EnvFiles:
    """Tracks the project's env files, and reads each again when it changes.

    Subfolders are searched at the start, since a prompt may quote a file in one.
    """

    def __init__(self, host: Project) -> None:
        self._host = host
        paths = host.config.project, host.config.cwd.resolve(), *_env_files_under(host.config.project)
        self._stamps: dict[Path, FileStamp] = dict.fromkeys(paths)

    def after_call(self, call: ToolCall) -> None:
        """Read the env files that a call named or changed, or whose folder it named, since its result may show them."""
        project = self._host.config.project
        texts = [text for _, leaf in leaves("", call.arguments) if len(text := str(leaf)) < 4096]
        words = [word for text in texts for word in (text, *re.split(r"""[\s"';|&<>=()]+""", text))]
        folders = [project]
        for previous, word in pairwise(["", *words]):
            path = os.path.expanduser(re.sub(r"[^/]*\*.*", "", word))  # a pattern names the folder that it starts in
            if previous == "cd" or "/" in word:
                folders += [base / path for base in dict.fromkeys((project, folders[-1])) if os.path.isdir(base / path)]
        for folder in dict.fromkeys(folders[1:]):
            self._track_files_in(folder)
        for folder, word in product(dict.fromkeys(folders), filter(is_env_file, words)):
            self._stamps.setdefault(folder / os.path.expanduser(word), None)
        self.read_changed()

    def read_changed(self) -> None:
        """List the tracked folders that have changed, and then read the env files that are new or changed."""
        if all(file_stamp(path) == before for path, before in self._stamps.items()):
            return
        for folder in self._take_changed(os.path.isdir):
            self._track_files_in(folder)
        for file in self._take_changed(os.path.isfile):
            self._host.secrets.read_env_file(file)

    def _take_changed(self, is_wanted: Callable[[Path], bool]) -> list[Path]:
        """Return the tracked paths of one kind that have changed, and note them as they are now."""
        now = {path: file_stamp(path) for path in self._stamps}
        changed = {path: stamp for path, stamp in now.items() if stamp != self._stamps[path] and is_wanted(path)}
        self._stamps |= changed
        return list(changed)

    def _track_files_in(self, folder: Path) -> None:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if is_env_file(entry.path):
                    self._stamps.setdefault(Path(entry), None)
