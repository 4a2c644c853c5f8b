"""Consent to an agent.toml that was merely found. It is kernel code, so that the file cannot disable it."""

import json
import os
from dataclasses import asdict
from pathlib import Path

from agenthost.hookspecs import Host, ShellSettings, ToolSettings, UsageFault
from agenthost.host.binding import describe_provider
from agenthost.host.folders import write_atomically


def permissions(host: Host) -> list[str]:
    """All that the project would run, contact, read and permit."""
    config = host.config
    lines = [f"model: {config.agent.model}"] if config.agent.model else []
    for name in config.providers:
        lines += [f"provider {name}: {line}" for line in describe_provider(host.providers[name])]
    lines += [f"marketplace {name}: {url}" for name, url in config.marketplaces.items()]
    lines += [f"plugin {name}: source {table.source}" for name, table in config.plugins.items() if table.source]
    for entry in host.plugins.values():
        if entry.enabled and entry.candidate.path not in host.options.plugins:
            lines += [f"{entry.id}: {line}" for line in host.preview(entry)]
    lines += [f"skills: reads {config.resolve(root)}" for root in config.discovery.skills]
    if config.tools != ToolSettings():
        lines.append(f"tools: {json.dumps(asdict(config.tools))}")
    if config.shell != ShellSettings():
        lines.append(f"shell: {json.dumps(asdict(config.shell))}")
    lines += [f"extensions.{name}: {json.dumps(value)}" for name, value in config.extensions.items()]
    return lines


def _record(host: Host) -> Path:
    return host.folders.project / "trust.json"


def _accepted(host: Host) -> list[str] | None:
    try:
        return list(json.loads(_record(host).read_bytes())["accepted"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def is_accepted(host: Host) -> bool:
    return (accepted := _accepted(host)) is not None and accepted == permissions(host)


def accept(host: Host) -> None:
    """Record consent to the project as it now stands."""
    record = {"version": 1, "project": os.fspath(host.config.project), "accepted": permissions(host)}
    write_atomically(_record(host), json.dumps(record, indent=1))


async def require(host: Host) -> None:
    if host.config.trusted or is_accepted(host):
        return
    path, before = host.config.path, _accepted(host)
    listing = "\n".join(
        f"{'  ' if before is None or line in before else '+ '}{json.dumps(line) if not line.isprintable() else line}"
        for line in permissions(host)
    )
    status = "has not been accepted" if before is None else "has changed since it was accepted"
    question = f"{path} {status}. It would use:\n{listing}\n"
    if host.person is None:
        raise UsageFault(f"{question}Review it, then name it with `-c agent.toml`, or accept it at a terminal.")
    if await host.person.choose(f"{question}Trust this project?", ("yes", "no")) != "yes":
        raise UsageFault(f"{path} was not accepted, so nothing ran.")
    accept(host)
