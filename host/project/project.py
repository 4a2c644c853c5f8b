"""One agent.toml with its extensions, plugins and secrets. It starts nothing, and reports no event."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from agenthost.hookspecs import (
    Candidate,
    Config,
    Diagnostic,
    Event,
    Fault,
    Folders,
    Inspection,
    Options,
    Person,
    PluginEntry,
    PromptCommand,
    ProviderSpec,
    Secrets,
    ServerSpec,
    Skill,
    SubAgent,
    Trust,
    UsageFault,
)
from agenthost.host.project.binding import bind_server
from agenthost.host.project.config import with_instructions
from agenthost.host.project.discovery import Discovery, inspect, make_entry
from agenthost.host.project.extensions import Extensions
from agenthost.host.project.folders import project_folders
from agenthost.host.project.layers import Files, read_files
from agenthost.host.project.settings import validate_table

T = TypeVar("T")


class OpenProject:
    """Implements `Project`, where the methods are described."""

    def __init__(self, config: Config, extensions: Extensions, options: Options, person: Person | None) -> None:
        extensions.require_essential()
        self.config, self.options, self._person, self._loaded = config, options, person, extensions
        self.hook = extensions.manager.hook
        self.extensions, self.declared_settings = extensions.infos, extensions.settings
        if (options.locked or options.team_only) and config.layers.get("local"):
            self._refuse_local_changes()
        self.resources = ExitStack()
        self._shared: dict[object, Any] = {}
        self._trust_checked = False

    def _refuse_local_changes(self) -> None:
        """Refuse a `Config` that a program loaded with all of agent.local.toml, where only the team's may count."""
        config = self.config
        if self._loaded.merge(config.files, config.path, config.trusted, locked=True).layers != config.layers:
            raise UsageFault(
                f"`locked` is set, and this Config holds the changes of {config.local_path}. "
                "Pass the path of its file instead."
            )

    @property
    def person(self) -> Person | None:
        return self._person

    @cached_property
    def folders(self) -> Folders:
        return project_folders(self.config.project)

    @cached_property
    def secrets(self) -> Secrets:
        secrets: Secrets = self._loaded.essential("secrets").open_secrets(self)
        return secrets

    @cached_property
    def trust(self) -> Trust:
        trust: Trust = self._loaded.essential("trust").open_trust(self)
        return trust

    @cached_property
    def discovery(self) -> Discovery:
        return Discovery(self)

    @property
    def plugins(self) -> Mapping[str, PluginEntry]:
        return self.discovery.plugins

    @property
    def plugin_folders(self) -> Sequence[Path]:
        return self.discovery.plugin_folders

    @property
    def skills(self) -> Mapping[str, Skill]:
        return self.discovery.skills

    @property
    def commands(self) -> Mapping[str, PromptCommand]:
        return self.discovery.commands

    @property
    def agents(self) -> Mapping[str, SubAgent]:
        return self.discovery.agents

    @property
    def providers(self) -> Mapping[str, ProviderSpec]:
        return self.discovery.providers

    @property
    def diagnostics(self) -> Sequence[Diagnostic]:
        return self.discovery.diagnostics

    def settings(self, extension: str, shape: type[T]) -> T:
        table = self.config.data.get("extensions", self.config.extensions).get(extension, {})
        return validate_table(table, shape, self.config.file_of("extensions", extension), ("extensions", extension))

    def shared(self, factory: Callable[[Self], T]) -> T:
        if factory not in self._shared:
            self._shared[factory] = factory(self)
        made: T = self._shared[factory]
        return made

    def emit(self, event: Event) -> None:
        pass

    def warn(self, message: str, plugin: str = "") -> None:
        self.emit(Diagnostic("warning", message, plugin=plugin))

    def inspect(self, candidate: Candidate) -> Inspection:
        return inspect(self, candidate)

    def entry(self, inspection: Inspection) -> PluginEntry:
        if inspection.plugin is None:
            raise Fault(f"{inspection.candidate.origin}: {inspection.diagnostics[-1]}")
        return make_entry(self, inspection.plugin, inspection.candidate)

    def bind(self, entry: PluginEntry, spec: ServerSpec) -> ServerSpec:
        return bind_server(self, entry, spec)

    def preview(self, entry: PluginEntry) -> Sequence[str]:
        return self.trust.describe(entry)

    @contextmanager
    def _open_copy(self, config: Config) -> Iterator["OpenProject"]:
        project = OpenProject(replace(config, cwd=self.config.cwd), self._loaded, Options(), self.person)
        with project.resources:
            yield project

    def reread(self, texts: Mapping[Path, str] | None = None) -> AbstractContextManager["OpenProject"]:
        path, trusted = self.config.path, self.config.trusted
        locked = self.options.locked or self.options.team_only
        config = self._loaded.merge(read_files(path, texts), path, trusted, locked=locked)
        return self._open_copy(with_instructions(config))

    def variant(self, files: Files | None = None) -> AbstractContextManager["OpenProject"]:
        config = self.config
        return self._open_copy(config if files is None else self._loaded.merge(files, config.path, config.trusted))

    async def require_trust(self) -> None:
        if not self._trust_checked:
            await self.trust.require()
            self.secrets.learn(self)
            self._trust_checked = True

    def editing(self, *, local: bool = False) -> AbstractContextManager[Any]:
        return self.trust.editing(self.config.local_path if local else self.config.path)
