"""agent.lock: `plugins` pins what is installed, and `tools` the tool definitions that were reviewed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agenthost.builtin_plugins.support.files import read_text
from agenthost.hookspecs import Config, Fault
from agenthost.host import load_toml, write_atomically

VERSION = 1
MAX_BYTES = 64 << 20
MAX_KEY_PARTS = 300  # a tool's schema is written as nested tables
_HEADER = "# Written by agenthost. Commit this file, and do not edit it by hand.\n"


def lock_path(config: Config) -> Path:
    """agent.lock for agent.toml, and ci.lock for ci.toml: two agents in one folder keep their pins apart."""
    return config.path.with_name(f"{config.path.name.removesuffix('.toml')}.lock")


def read_lock(config: Config) -> dict[str, Any] | None:
    """The file's tables, or None if there is no file. `plugins` and `tools` are always there, and hold only tables."""
    path = lock_path(config)
    if not path.exists():
        return None
    try:
        data: dict[str, Any] = {"plugins": {}, "tools": {}} | load_toml(
            read_text(path, MAX_BYTES), MAX_KEY_PARTS, MAX_BYTES
        )
    except ValueError as error:
        raise damaged(config, f"not valid TOML: {error}") from None
    except Fault as fault:
        raise Fault(f"{path}: {fault}") from None
    version = data.pop("version", None)
    if type(version) is not int or version < 1:
        raise damaged(config, "it has no `version`")
    if version > VERSION:
        raise Fault(f"{path}: it has version {version}, and this agenthost reads version {VERSION}. Upgrade agenthost.")
    for name in ("plugins", "tools"):
        if not isinstance(data[name], dict) or not all(isinstance(item, dict) for item in data[name].values()):
            raise damaged(config, f"`{name}` should hold only tables")
    return data


def damaged(config: Config, cause: str) -> Fault:
    return Fault(
        f"{lock_path(config)}: {cause}. Restore it from version control, "
        "or delete it and run `agenthost update` and `agenthost lock`."
    )


def write_lock(config: Config, data: Mapping[str, Any]) -> None:
    """Call this, and the `read_lock` before it, inside `with host.editing():`, which keeps other writers out."""
    import tomli_w

    tables = _sorted({name: table for name, table in data.items() if table})
    text = _HEADER + tomli_w.dumps({"version": VERSION} | tables, multiline_strings=True)
    write_atomically(lock_path(config), text, private=False)


def _sorted(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _sorted(value[key]) for key in sorted(value)}
    return list(map(_sorted, value)) if isinstance(value, list | tuple) else value
