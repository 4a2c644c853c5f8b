"""Finds the user's and the project's skills, and offers all skills through skills__load and skills__read."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from agenthost.hookspecs import Config, Diagnostic, Fault, Handler, Host, Project, Report, Skill, Tool, hookimpl

if TYPE_CHECKING:
    from agenthost.builtin_plugins.tools.skills.library import Library

USER_ROOT = "~/.agents/skills"


@hookimpl
def discover(config: Config, host: Project, report: Report) -> Iterator[Skill]:
    user = config.resolve(USER_ROOT)
    if not host.options.locked and os.path.isdir(user) and config.may_read(user):
        yield from _read_root(user, "user", config, report)
    for root in config.discovery.skills:
        yield from _read_root(config.resolve(root), "project", config, report)


def _read_root(root: Path, scope: Literal["user", "project"], config: Config, report: Report) -> Iterator[Skill]:
    from agenthost.builtin_plugins.support.files import subfolders
    from agenthost.builtin_plugins.tools.skills.files import holds_skill, read_skill

    try:
        folders = [root] if holds_skill(root) else list(filter(holds_skill, subfolders(root)))
    except Fault as fault:
        report(Diagnostic("warning", f"no skills were read from this root: {fault}", str(root), broken=True))
        return
    for folder in folders:
        if not config.may_read(folder):
            message = "skill skipped: it is outside `discovery.allow_paths`. Add its folder there."
            report(Diagnostic("warning", message, str(folder), broken=True))
        elif skill := read_skill(folder, report):
            yield replace(skill, scope=scope)


class _Current:
    """The library of the skills as they now are, since the host may reload."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._library: Library | None = None

    def get(self) -> "Library":
        from agenthost.builtin_plugins.tools.skills.library import Library

        if self._library is None or self._library.source is not self._host.skills:
            self._library = Library(self._host.skills)
        return self._library


@hookimpl
def list_tools(host: Host) -> list[Tool]:
    return host.shared(_Current).get().tools(host.config) if host.skills else []


@hookimpl
def route_call(tool: Tool, host: Host) -> Handler | None:
    return host.shared(_Current).get().handler(tool) if tool.name.startswith("skills__") and not tool.plugin else None
