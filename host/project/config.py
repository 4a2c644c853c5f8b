"""Finds and reads agent.toml."""

import dataclasses
import os
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agenthost.hookspecs import Config, Json, Setting, UsageFault
from agenthost.host.project.folders import user_config
from agenthost.host.project.settings import HOST_FIELDS, settings_class, validate_table

MAX_BYTES = 4 << 20
MAX_INSTRUCTIONS_BYTES = 1 << 20
MAX_KEY_PARTS = 100
_STRING_OR_COMMENT = (
    r'(?s)"""(?:[^"\\]+|\\.|"(?!""))*+"{0,5}'
    r"|'''(?:[^']+|'(?!''))*+'{0,5}"
    r'|"(?:[^"\\\n]+|\\.)*+"?'
    r"|'[^'\n]*'?|#[^\n]*"
)
ID_RULE = "use at most 128 letters, digits, '.', '-' and single '_', starting and ending with a letter or digit"


def is_valid_id(name: str) -> bool:
    """Tell whether a name can be a plugin's or a server's id, which names folders and ends at `__` in a tool's name."""
    return "__" not in name and bool(re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,126}[A-Za-z0-9])?", name))


def _nearest_config(cwd: Path) -> Path | None:
    """Find agent.toml in this folder or above it, no higher than the repository's root or the home folder."""
    here, home = cwd.resolve(), Path(os.path.expanduser("~")).resolve()
    for folder in (here, *here.parents):
        if os.path.exists(folder / "agent.toml"):
            return folder / "agent.toml"
        if folder == home or os.path.exists(folder / ".git"):
            break
    return None


def locate_config(named: str | Path | None, cwd: Path = Path()) -> tuple[Path, bool]:
    """Return the agent.toml in effect, and whether it is trusted without asking."""
    given = _nearest_config(cwd) if named is None else Path(os.path.expanduser(named))
    if given is None:
        return user_config(), True
    path = given.parent.resolve() / given.name
    if not path.is_file():
        raise UsageFault(f"{given}: no such file. Check the path, or write one with `agenthost init`.")
    return path, named is not None or path == user_config()


def read_config_text(path: Path, limit: int = MAX_BYTES) -> str:
    """Read a settings file as text. A missing file is empty, and an unreadable one raises `UsageFault`."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise UsageFault(f"{path}: larger than {limit >> 20} MiB. Check that this is the right file.")
        return data.decode("utf-8-sig")
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise UsageFault(f"{path}: {error.strerror}. Check the path and its permissions.") from None
    except UnicodeDecodeError:
        raise UsageFault(f"{path}: not UTF-8 text. Save it as UTF-8.") from None


def load_toml(text: str, max_key_parts: int, max_bytes: int) -> dict[str, Any]:
    """Parse TOML from an untrusted file, or raise `ValueError`.

    tomllib takes memory by the square of a key's dotted parts, so those are counted first.
    """
    bare = re.sub(_STRING_OR_COMMENT, "", text) if text.count(".") >= max_key_parts else ""
    if any(key.count(".") >= max_key_parts for key in re.split(r"[=,\n]", bare)):
        raise ValueError(f"a key has more than {max_key_parts} dotted parts")
    if bare.count(".") > max_bytes // 32:
        raise ValueError(f"its keys have more than {max_bytes // 32} dotted parts in all")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError("a value is nested too deeply") from None


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    """Parse the text of a settings file, or raise a `UsageFault` that names the file."""
    try:
        return load_toml(text, MAX_KEY_PARTS, MAX_BYTES)
    except ValueError as error:
        raise UsageFault(f"{path}: not valid TOML: {error}. Correct it and try again.") from None


def disabled_extensions(data: Json, path: Path) -> list[str]:
    """Return `extensions.disable`, which has to be read before the rest of the file can be validated."""
    table = data.get("extensions", {})
    names = table.get("disable", []) if isinstance(table, dict) else None
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise UsageFault(f'{path}: `extensions.disable` should be an array of names, such as ["spektral"].')
    return names


def parse_config(data: Json, path: Path, trusted: bool, declared: Sequence[Setting[Any]]) -> Config:
    """Validate the tables of agent.toml against the kernel's keys and the declared ones."""
    disabled_extensions(data, path)  # only to check it
    if reserved := HOST_FIELDS & data.keys():
        raise UsageFault(f"{path}: unknown key `{min(reserved)}`.")
    kind = settings_class(Config, tuple(declared))
    config: Config = validate_table(data | {"path": ".", "trusted": trusted}, kind, path)
    config = dataclasses.replace(config, path=path, data=data)
    for setting in declared:
        if "extensions" in setting.on and setting.key in config.extensions:
            table = data["extensions"][setting.key]
            config.extensions[setting.key] = validate_table(table, setting.type, path, ("extensions", setting.key))
    for table, names in (("plugins", config.plugins), ("servers", config.servers)):
        for name in names:
            if not is_valid_id(name):
                raise UsageFault(f"{path}: `{table}.{name}` is not a usable name: {ID_RULE}.")
    if both := config.plugins.keys() & config.servers.keys():
        raise UsageFault(f"{path}: `{min(both)}` is both a plugin and a server. Rename the server.")
    return config


def with_instructions(config: Config) -> Config:
    """Load the file that `agent.instructions` names, if it names one. Trust lists that file before a model gets it."""
    file = config.instructions_file
    if file is None:
        return config
    try:
        if not os.path.isfile(file):  # opening a pipe would wait for ever
            raise UsageFault(f"{file}: no such file. Write it, or correct the path.")
        text = read_config_text(file, MAX_INSTRUCTIONS_BYTES).replace("\r\n", "\n").strip()
    except UsageFault as fault:
        raise UsageFault(f"{config.file_of('agent', 'instructions')}: `agent.instructions` names {fault}") from None
    return dataclasses.replace(config, agent=dataclasses.replace(config.agent, instructions=text))
