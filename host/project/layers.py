"""Merges the three layers of settings: the team's agent.toml, agent.local.toml beside it, and the user's own."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from agenthost.hookspecs import Config, Json, Reference, Setting
from agenthost.hookspecs.config import LOCAL_NAME
from agenthost.host.project.config import disabled_extensions, parse_toml, read_config_text
from agenthost.host.project.folders import user_config

Files = dict[str, Json]  # by layer: "team", "local" and "user"
Keys = tuple[str, ...]
_REFERENCE_KEYS = {field.name for field in fields(Reference)}
_DISABLE = ("extensions", "disable")


def read_files(path: Path, texts: Mapping[Path, str] | None = None) -> Files:
    """Read each layer's file. `texts` stand in for files on disk, and a missing file is an empty layer."""
    files: Files = {}
    seen = set()
    for layer, file in (("team", path), ("local", path.with_name(LOCAL_NAME)), ("user", user_config())):
        if file in seen:  # the file in effect is itself agent.local.toml or the user's own
            files[layer] = {}
            continue
        seen.add(file)
        text = texts[file] if texts and file in texts else read_config_text(file)
        files[layer] = json.loads(json.dumps(parse_toml(text, file), default=str))  # TOML's dates become text
    if path.name != "agent.toml":
        files["local"] = _without_orphan_tables(files["local"], files["team"])
    return files


def _without_orphan_tables(local: Json, team: Json) -> Json:
    """Drop local tables that adjust a server or a plugin which this team file lacks.

    One agent.local.toml serves every config file beside it, so such a table is meant for another.
    """
    kept = dict(local)
    for section in ("servers", "plugins"):
        tables, known = local.get(section), team.get(section, {})
        if isinstance(tables, dict) and isinstance(known, dict):
            kept[section] = {
                name: table for name, table in tables.items() if name in known or _stands_alone(section, table)
            }
    return kept


def _stands_alone(section: str, table: Any) -> bool:
    """Tell whether a table defines a server or a plugin, and does not merely adjust one."""
    if not isinstance(table, dict):
        return True  # for validation to refuse
    return bool(table.keys() & {"command", "url", "source"}) or (section == "plugins" and "enabled" in table)


def disabled_by(files: Files, path: Path, *, locked: bool = False) -> list[str]:
    """Return the names of the extensions that the project's files turn off."""
    local = disabled_extensions(files["local"], path.with_name(LOCAL_NAME))
    return disabled_extensions(files["team"], path) + ([] if locked else local)


def _is_reference(value: Any) -> bool:
    if not isinstance(value, dict) or not value.keys() <= _REFERENCE_KEYS:
        return False
    return isinstance(value.get("env", value.get("file")), str) or isinstance(value.get("command"), list)


def _merged(lower: Any, upper: Any, joined: set[Keys], keys: Keys = ()) -> Any:
    """Lay one value over another. Tables merge, the arrays at `joined` are joined, and anything else is replaced."""
    if keys in joined and isinstance(lower, list) and isinstance(upper, list):
        return lower + [item for item in upper if item not in lower]
    if not (isinstance(lower, dict) and isinstance(upper, dict)) or (_is_reference(lower) and _is_reference(upper)):
        return upper
    if len(keys) == 2 and keys[0] == "servers":  # a server may be reached another way here
        for own, other in (("url", "command"), ("command", "url")):
            if own in upper and other in lower:
                lower = {key: value for key, value in lower.items() if key not in (other, "args", "transport")}
    return lower | {key: _merged(lower.get(key), value, joined, (*keys, key)) for key, value in upper.items()}


def _places(settings: Sequence[Setting[Any]], merge: str) -> Iterator[Keys]:
    """Yield the key path of each setting that merges in this way."""
    for setting in settings:
        if setting.merge == merge:
            yield from ((table, setting.key) if table else (setting.key,) for table in setting.on or ("",))


def _only(data: Json, places: set[Keys]) -> Json:
    """Keep only the values at these key paths."""
    kept = {key: value for key, value in data.items() if (key,) in places}
    for table, key in sorted(place for place in places if len(place) == 2):
        if key in data.get(table, {}):
            kept.setdefault(table, {})[key] = data[table][key]
    return kept


def _with_absolute_files(value: Any, folder: Path) -> Any:
    """Make the paths in file references absolute, because they will be read for a project in another folder."""
    if _is_reference(value) and "file" in value and not value["file"].startswith("~"):
        return value | {"file": str(folder / value["file"])}
    if isinstance(value, dict):
        return {key: item if key == "options" else _with_absolute_files(item, folder) for key, item in value.items()}
    return value


def merge_layers(
    files: Files,
    path: Path,
    settings: Sequence[Setting[Any]],
    validate: Callable[[Json, Path], Config],
    *,
    locked: bool = False,
) -> Config:
    """Merge the layers into one `Config`. Each is validated as it is added, so that an error names the right file."""
    team, local, user = files["team"], files["local"], files["user"]
    restricting = set(_places(settings, "restrict"))
    joined = {_DISABLE, *restricting, *_places(settings, "join")}
    lending = {("providers",), *_places(settings, "lend")}
    config = validate(team, path)
    if local:
        config = validate(_merged(team, local, joined), path.with_name(LOCAL_NAME))
    if locked:
        local = _only(local, restricting)
    data = _merged(team, local, joined)

    # The user's own file adds its restrictions, and the providers and the like whose names the project does not use.
    user = _only(user, {place[:1] for place in lending | restricting})
    if user:
        validate(user, user_config())
    lent = _only(user, restricting)
    for table in (table for table in user if (table,) in lending):
        free = {name: value for name, value in user[table].items() if name not in data.get(table, {})}
        if free:
            lent[table] = {name: _with_absolute_files(value, user_config().parent) for name, value in free.items()}
    data = _merged(data, lent, joined)

    if data != config.data:
        config = validate(data, path)
    layers = {"team": team, "local": local, "user": lent}
    return replace(config, path=path, user_path=user_config(), files=files, layers=layers)
