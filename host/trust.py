"""Consent to an agent.toml that was merely found. It is kernel code, so that the file cannot disable it."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from agenthost.hookspecs import Fault, Host, PluginEntry, UsageFault
from agenthost.host.escaping import visible, visible_json
from agenthost.host.folders import write_atomically
from agenthost.host.preview import describe_plugin, describe_provider, safe_line, shown
from agenthost.host.secrets import MASK

VERSION = 1


class Permission(NamedTuple):
    subject: str
    lines: list[str]  # for the person
    exact: object  # for the record: nothing is masked in it, and only its digest is kept


def _plugin(host: Host, entry: PluginEntry) -> Permission:
    plugin, settings = entry.plugin, entry.settings
    lines = ["is off, until it is enabled"] * (not entry.enabled) + describe_plugin(host.config, entry)
    if not settings.sandbox and any(spec.command for spec in plugin.servers):
        lines.append("has no sandbox")
    if not settings.pin:
        lines.append("is not held to agent.lock")
    if plugin.skills:
        lines.append(f"offers the skills in {entry.candidate.path}")
    declared = [replace(it, bind=None) for it in plugin.servers], [replace(it, bind=None) for it in plugin.providers]
    given = entry.config, settings.env, settings.headers, settings.oauth
    return Permission(f"{'server' if entry.bare else 'plugin'} {entry.id}", lines, (lines, declared, given))


def _table(host: Host, subject: str, table: dict[str, Any]) -> Permission:
    masked = shown(host.config, table)
    lines = [f"{key} = {visible_json(value, indent=None)}" for key, value in masked.items()]
    return Permission(subject, lines, (lines, table))


def permissions(host: Host) -> Iterator[Permission]:
    """All that the project would run, contact, read and permit."""
    config = host.config
    if model := config.agent.model:
        name = model.partition("/")[0]
        is_preset = name in host.providers and name not in config.providers and not host.providers[name].plugin
        lines = describe_provider(config, host.providers[name]) if is_preset else []
        yield Permission("model", [model, *lines], model)  # a preset's address and key are the user's own choice
    for name, provider in config.providers.items():
        lines = describe_provider(config, host.providers[name])
        yield Permission(f"provider {name}", lines, (lines, replace(provider, max_tools=None, stall_timeout=None)))
    for name, url in config.marketplaces.items():
        yield Permission(f"marketplace {name}", [url], url)
    for name, table in config.plugins.items():
        if table.source:
            yield Permission(f"source of {name}", [table.source], table.source)
        if name not in host.plugins:  # `sync` or --plugin would bring these into effect, with no further question
            given = {key: getattr(table, key) for key in ("config", "env", "headers", "sandbox", "oauth", "pin")}
            yield _table(host, f"plugin {name}", {key: it for key, it in given.items() if it not in ({}, None, True)})
    for entry in host.plugins.values():
        if entry.enabled or entry.bare or entry.id in config.plugins:
            yield _plugin(host, entry)
    if roots := [f"reads {config.resolve(root)}" for root in config.discovery.skills]:
        yield Permission("skills", roots, roots)
    tables = {
        "[tools]": {key: rules for key in ("allow", "ask", "deny") if (rules := getattr(config.tools, key))},
        "[shell]": {key: getattr(config.shell, key) for key in ("enabled", "env", "sandbox") if config.shell.enabled},
        "[extensions]": config.extensions,
    }
    yield from (_table(host, subject, table) for subject, table in tables.items() if table)


def _record(host: Host) -> Path:
    return host.folders.project / "trust.json"


def _digests(listed: list[Permission], salt: str) -> dict[str, str]:
    return {it.subject: hashlib.sha256(ascii((salt, it.exact)).encode()).hexdigest() for it in listed}


def _accepted(host: Host) -> tuple[dict[str, str] | None, str]:
    """The digests that were accepted, and their salt. A damaged record is no consent."""
    try:
        record = json.loads(_record(host).read_bytes())
        if record["version"] > VERSION:
            raise Fault(f"{_record(host)} is from a newer agenthost. Upgrade, or delete it to be asked again.")
        return dict(record["accepted"]), record["salt"]
    except (OSError, ValueError, KeyError, TypeError):
        return None, ""


def _save(host: Host, listed: list[Permission]) -> None:
    salt = os.urandom(16).hex()
    record = {"version": VERSION, "project": str(host.config.project), "salt": salt, "accepted": _digests(listed, salt)}
    write_atomically(_record(host), json.dumps(record, indent=1))


def is_accepted(host: Host) -> bool:
    before, salt = _accepted(host)
    return before is not None and before == _digests(list(permissions(host)), salt)


def accept(host: Host) -> None:
    """Record consent to the project as it now stands."""
    _save(host, list(permissions(host)))


def _listing(listed: list[Permission], before: dict[str, str], now: dict[str, str]) -> str:
    text = ""
    changed_last = sorted(listed, key=lambda it: before.get(it.subject) != now[it.subject])  # beside the question
    for subject, lines, _ in (it for it in changed_last if it.lines):
        mark = " (new)" if subject not in before else " (changed)" if before[subject] != now[subject] else ""
        text += f"  {visible(subject)}{mark}\n" + "".join(f"    {safe_line(line)}\n" for line in lines)
    text += "".join(f"  {visible(subject)} (removed)\n" for subject in before if subject not in now)
    if MASK in text:
        text += f"{MASK} is a value that looks like a secret. It could be anything: read it in the file.\n"
    return text or "  nothing but its instructions\n"


async def require(host: Host) -> None:
    if host.config.trusted:
        return
    path, listed, (before, salt) = visible(str(host.config.path)), list(permissions(host)), _accepted(host)
    if before == (now := _digests(listed, salt)):
        return
    status = "has not been accepted" if before is None else "has changed since it was accepted, or its plugins have"
    question = f"{path} {status}. It would use:\n{_listing(listed, now if before is None else before, now)}"
    if host.person is None:
        raise UsageFault(f"{question}Review it, then name it with `-c agent.toml`, or accept it at a terminal.")
    if await host.person.choose(f"{question}Trust this project?", ("yes", "no")) != "yes":
        raise UsageFault(f"{path} was not accepted, so nothing ran.")
    _save(host, listed)  # what was shown, whatever has happened to the files since
