"""The host: one project's config, extensions, servers and model."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

from agenthost.hookspecs import (
    Answer,
    CallDecided,
    Candidate,
    Config,
    Conversation,
    Diagnostic,
    Event,
    Fault,
    Host,
    Inspection,
    Json,
    LockEnforced,
    Media,
    Message,
    Model,
    Options,
    Person,
    Phase,
    PluginEntry,
    ProviderSpec,
    ServerSpec,
    Skill,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)
from agenthost.host.errors import explain, root_cause
from agenthost.host.extensions import check_extensions, load_extensions, require_extensions
from agenthost.host.project import binding
from agenthost.host.project.config import (
    disabled_extensions,
    load_config,
    nearest,
    parse_config,
    read_text,
    validate_table,
)
from agenthost.host.project.discovery import Discovery, inspect, make_entry
from agenthost.host.project.editing import edit_config
from agenthost.host.project.moves import follow_move, note_place
from agenthost.host.runtime import routing
from agenthost.host.runtime.fleet import Fleet
from agenthost.host.runtime.loop import Run, run_call
from agenthost.host.runtime.models import ModelSlot
from agenthost.host.runtime.servers import SupervisedServer
from agenthost.host.security import trust
from agenthost.host.security.preview import describe_plugin
from agenthost.host.security.secret_sources import learn_secrets
from agenthost.host.security.secrets import SecretKeeper
from agenthost.host.security.watch import CallWatch

T = TypeVar("T")
Listener = Callable[[Event], None]


class AgentHost:
    """Implements `Host`, where the methods are described. `open_host` makes one."""

    def __init__(
        self,
        config: Config,
        tasks: TaskGroup,
        options: Options,
        extensions: Sequence[object] = (),
        person: Person | None = None,
        listener: Listener | None = None,
    ) -> None:
        self.config, self.options, self.person = config, options, person
        self.folders = follow_move(config)
        self.secrets = SecretKeeper(config, self.folders)
        self.resources = ExitStack()
        self._tasks, self._objects, self._listener = tasks, extensions, listener
        self._shared: dict[object, Any] = {}
        self._said: set[Event] = set()  # what counts once, however often it is emitted
        self._tools: dict[str, Tool] | None = None
        self._started = self._trusted = False
        self._starting = anyio.Lock(fast_acquire=True)
        self.fleet = Fleet(self, tasks)
        self.model = ModelSlot(self, tasks)
        manager, self.extensions = load_extensions(disabled_extensions(config.extensions, config.path), extensions)
        self._watch = CallWatch(self, self._reread)
        manager.register(routing, "kernel-names")
        manager.register(routing.Gate(self, self._publish, self._watch), "kernel-gate")
        self.hook = manager.hook

    @cached_property
    def _found(self) -> Discovery:
        return Discovery(self)

    @property
    def plugins(self) -> Mapping[str, PluginEntry]:
        return self._found.plugins

    @property
    def plugin_folders(self) -> Sequence[Path]:
        return self._found.plugin_folders

    @property
    def skills(self) -> Mapping[str, Skill]:
        return self._found.skills

    @property
    def providers(self) -> Mapping[str, ProviderSpec]:
        return self._found.providers

    @property
    def diagnostics(self) -> Sequence[Diagnostic]:
        return self._found.diagnostics

    @property
    def servers(self) -> Mapping[str, SupervisedServer]:
        return self.fleet.servers

    def settings(self, extension: str, shape: type[T]) -> T:
        table = self.config.extensions.get(extension, {})
        return validate_table(table, shape, self.config.path, ("extensions", extension))

    def shared(self, factory: Callable[[Host], T]) -> T:
        if factory not in self._shared:
            self._shared[factory] = factory(self)
        made: T = self._shared[factory]
        return made

    def emit(self, event: Event) -> None:
        if not isinstance(event, CallDecided):  # no extension can put a decision into the audit log
            self._publish(event)

    def _publish(self, event: Event) -> None:
        if isinstance(event, Diagnostic | LockEnforced):
            if event in self._said:
                return
            self._said.add(event)
        event = self.secrets.mask(event)
        try:
            if self._listener:
                self._listener(event)
        finally:  # a closed pipe must not cost the conversation, or the audit log, a result
            self._observe(event)

    def _observe(self, event: Event) -> None:
        arguments = {"event": event, "host": self}
        # One at a time: pluggy would skip the rest, such as the audit log, after the first that fails.
        for observer in reversed(self.hook.observe.get_hookimpls()):
            try:
                observer.function(*(arguments[name] for name in observer.argnames))
            except Fault:
                raise
            except Exception as error:
                self.warn(f"the extension `{observer.plugin_name}` failed while observing: {explain(error)}")

    def warn(self, message: str, plugin: str = "") -> None:
        self.emit(Diagnostic("warning", message, plugin=plugin))

    def inspect(self, candidate: Candidate) -> Inspection:
        return inspect(self, candidate)

    def entry(self, inspection: Inspection) -> PluginEntry:
        if inspection.plugin is None:
            raise Fault(f"{inspection.candidate.origin}: {inspection.diagnostics[-1]}")
        return make_entry(self, inspection.plugin, inspection.candidate)

    def bind(self, entry: PluginEntry, spec: ServerSpec) -> ServerSpec:
        return binding.bind_server(self, entry, spec)

    def preview(self, entry: PluginEntry) -> Sequence[str]:
        return describe_plugin(self.config, entry)

    def _view(self, config: Config) -> Host:
        view = AgentHost(config, self._tasks, Options(), self._objects, self.person)
        self.resources.push(view.resources)
        return view

    async def require_trust(self) -> None:
        if not self._trusted:
            await trust.require(self._view(self.config) if self.options.plugins + self.options.plugin_roots else self)
            learn_secrets(self)
            self._trusted = True

    def _reread(self) -> Host:
        path = self.config.path
        return self._view(parse_config(read_text(path), path, self.config.trusted))

    @contextmanager
    def editing(self) -> Iterator[Any]:
        with self._watch.own_edit(), edit_config(self, self._view) as document:
            yield document

    async def reload(self) -> None:
        fresh = self._reread()
        await fresh.require_trust()
        self.config = fresh.config
        vars(self).pop("_found", None)
        learn_secrets(self)
        self._said.clear()
        self._started = False
        self.tools_changed()

    async def start(self) -> None:
        if self._started:
            return
        async with self._starting:
            if self._started:
                return
            await self.require_trust()
            require_extensions(self)
            for name in self._found.absent:
                table = self.config.plugins[name]
                if table.source:
                    raise Fault(f"The plugin `{name}` is not installed. Run `agenthost sync -c {self.config.path}`.")
                raise Fault(
                    f"The plugin `{name}` has a table, but no `source`, and was not found under `discovery.roots`. "
                    f"Give it a source and run `agenthost sync`, or remove the table.{nearest(name, self.plugins)}"
                )
            for notice in self._found.notices:
                self.fleet.report(notice)
            await self.fleet.start()
            self.tools_changed()
            self.emit(Phase("started"))
            for check in (LockEnforced("plugins"), LockEnforced("tools")):
                if self.options.locked and check not in self._said:
                    raise Fault(f"--locked is set, but no loaded extension checks the {check.part} against the lock.")
            self._started = True

    async def tools(self) -> Mapping[str, Tool]:
        await self.start()
        await self.fleet.refresh()
        if self._tools is None:
            self._tools = {tool.name: tool for tool in self.hook.list_tools(host=self)}
        return self._tools

    def tools_changed(self) -> None:
        self._tools = None

    async def call(self, call: ToolCall) -> ToolResult:
        await self.start()
        results: list[ToolResult] = []
        await run_call(self, call, results.append)
        return results[0]

    async def use_model(self, name: str | None = None) -> ProviderSpec:
        return (await self._open_model(name))[0]

    async def _open_model(self, name: str | None) -> tuple[ProviderSpec, Model]:
        await self.require_trust()
        if not self._started and self._found.absent:
            await self.start()  # the missing plugin may be the one that has the provider
        return await self.model.open(name)

    async def run(
        self,
        prompt: str | Sequence[Text | Media] | Message,
        conversation: Conversation | None = None,
        *,
        answer_schema: Json | None = None,
    ) -> Answer:
        _, model = await self._open_model(None)
        await self.tools()  # whatever stops the run here leaves no conversation
        if not isinstance(prompt, Message):
            prompt = Message("user", (Text(prompt),) if isinstance(prompt, str) else tuple(prompt))
        return await Run(self, model, conversation or Conversation()).answer(prompt, answer_schema)


@asynccontextmanager
async def open_host(
    config: str | Path | Config | None = None,
    *,
    options: Options | None = None,
    extensions: Sequence[object] = (),
    person: Person | None = None,
    listener: Listener | None = None,
) -> AsyncIterator[Host]:
    """A host for this agent.toml. Nothing starts before it is needed, and all that started ends with the block."""
    config = config if isinstance(config, Config) else load_config(config)
    host = None
    try:
        async with anyio.create_task_group() as tasks:
            host = AgentHost(config, tasks, options or Options(), extensions, person, listener)
            with host.resources:
                try:
                    check_extensions(host)
                    yield host
                finally:
                    note_place(host.config, host.folders)
                    host.model.close()
                    with anyio.CancelScope(shield=True):
                        await host.fleet.stop()
    except BaseExceptionGroup as group:
        error = root_cause(group)
        if host and (message := host.secrets.mask(explain(error))) != explain(error):
            if not isinstance(error, Fault):
                raise Fault(message) from None
            error.args = (message,)
        raise error from error.__cause__
