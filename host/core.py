"""The host, which ties a project to its servers, models and runs. `open_host` is the entry point."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import EllipsisType
from typing import Any

import anyio
from anyio.abc import TaskGroup

from agenthost.hookspecs import (
    Answer,
    Config,
    Conversation,
    ConversationStore,
    Event,
    Fault,
    Host,
    Json,
    Listener,
    Message,
    Model,
    Options,
    Person,
    Phase,
    ProviderSpec,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    UsageFault,
)
from agenthost.hookspecs.host import PromptInput
from agenthost.host.errors import did_you_mean, explain, root_cause
from agenthost.host.project.extensions import Extensions, check_extensions, load_project, require_extensions
from agenthost.host.project.project import OpenProject
from agenthost.host.runtime import gate, metering, tool_names
from agenthost.host.runtime.calls import run_call
from agenthost.host.runtime.events import EventBus
from agenthost.host.runtime.fleet import Fleet
from agenthost.host.runtime.holding import Held
from agenthost.host.runtime.loop import Loop
from agenthost.host.runtime.models import ModelPool
from agenthost.host.runtime.run import CURRENT_RUN, AgentRun
from agenthost.host.runtime.servers import SupervisedServer


def _as_messages(prompt: PromptInput | None) -> list[Message]:
    """Turn any of the forms that `Host.run` takes as a prompt into messages."""
    if prompt is None:
        return []
    if isinstance(prompt, str):
        return [Message("user", (Text(prompt),))]
    items: list[Any] = [prompt] if isinstance(prompt, Message) else list(prompt)
    return items if items and isinstance(items[0], Message) else [Message("user", tuple(items))]


@asynccontextmanager
async def _holding_all(contexts: Sequence[AbstractAsyncContextManager[object]]) -> AsyncIterator[None]:
    """Hold the contexts that a hook returned. The built-ins' come last in its results, and are entered first."""
    async with AsyncExitStack() as stack:
        for context in reversed(contexts):
            await stack.enter_async_context(context)
        yield


class AgentHost(OpenProject):
    """Implements `Host`, where the methods are described. `open_host` makes one."""

    def __init__(
        self,
        config: Config,
        extensions: Extensions,
        options: Options,
        person: Person | None,
        listener: Listener | None,
        tasks: TaskGroup,
    ) -> None:
        super().__init__(config, extensions, options, person)
        for module in (gate, metering, tool_names):  # `trylast` wrappers that are registered last go innermost
            extensions.manager.register(module)
        self._tasks, self._events = tasks, EventBus(self, listener)
        self._fleet, self._models = Fleet(self, tasks), ModelPool(self, tasks)
        self._no_conversation = Conversation("")  # for calls that are part of no run
        self._busy: set[str] = set()  # ids of the conversations that a run is using
        self._tools: dict[str, Tool] | None = None
        self._started = False
        self._starting, self._entering = anyio.Lock(fast_acquire=True), anyio.Lock(fast_acquire=True)
        self._lifespans: Held[None] | None = None
        self._lifespan_task: int | None = None

    @property
    def current_run(self) -> AgentRun | None:
        run = CURRENT_RUN.get()
        return run if run and run.host is self and run.is_active else None

    @property
    def person(self) -> Person | None:
        run = self.current_run
        return run.person if run else self._person

    @person.setter
    def person(self, person: Person | None) -> None:
        self._person = person

    @property
    def servers(self) -> Mapping[str, SupervisedServer]:
        return self._fleet.servers

    @cached_property
    def store(self) -> ConversationStore | None:
        store: ConversationStore | None = self.hook.provide_store(host=self)
        return store

    def emit(self, event: Event) -> None:
        run = self.current_run
        if run and run.conversation.id:
            run.emit(event)
        elif self._events.admit(event, self._events.shown_warnings):
            self._events.publish(self.secrets.mask(event), run)

    async def reload(self) -> None:
        with self.reread() as fresh:
            await fresh.require_trust()
        former, self.config = self.config, fresh.config
        vars(self).pop("discovery", None)  # a cached property, so the plugins are found again
        self.secrets.learn(self)
        self._models.reload(former)
        self._events.shown_warnings.clear()
        self._started = False
        self.tools_changed()

    @asynccontextmanager
    async def _all_lifespans(self) -> AsyncIterator[None]:
        """Hold every extension's `lifespan` context."""
        self._lifespan_task = anyio.get_current_task().id
        async with _holding_all(self.hook.lifespan(host=self)):
            yield

    async def _enter_lifespans(self) -> None:
        """Check trust and enter the extensions' lifespans, once, before any server or model is opened.

        A lifespan may itself use the host while it is being entered.
        """
        if self._lifespans or self._lifespan_task == anyio.get_current_task().id:
            return
        async with self._entering:
            if self._lifespans is None:
                await self.require_trust()
                require_extensions(self)
                held = Held[None]()
                await held.open(self._tasks, self._all_lifespans())
                self._lifespans = held

    def _require_plugins(self) -> None:
        """Raise `Fault` if agent.toml names a plugin that is not installed."""
        for name in self.discovery.absent:
            if self.config.plugins[name].source:
                raise Fault(f"The plugin `{name}` is not installed. Run `agenthost sync -c {self.config.path}`.")
            raise Fault(
                f"The plugin `{name}` has a table, but no `source`, and was not found under `discovery.roots`. "
                f"Give it a source and run `agenthost sync`, or remove the table.{did_you_mean(name, self.plugins)}"
            )

    async def start(self) -> None:
        if self._started:
            return
        await self._enter_lifespans()
        async with self._starting:
            if not self._started:
                token = CURRENT_RUN.set(None)  # the start is the host's, whichever run asks for it
                try:
                    await self._start()
                finally:
                    CURRENT_RUN.reset(token)

    async def _start(self) -> None:
        """Report what discovery found, and start the servers that are needed now."""
        require_extensions(self)  # again, since a reload may have changed agent.toml
        self._require_plugins()
        for notice in self.discovery.notices:
            is_misnamed = notice.plugin in self.discovery.misnamed
            self._fleet.report(notice, "the plugin's hooks and settings would not apply" if is_misnamed else "")
        await self._fleet.start()
        self.tools_changed()
        self.emit(Phase("started"))
        self._started = True

    async def tools(self) -> Mapping[str, Tool]:
        if not self._started:
            await self.start()
        await self._fleet.refresh()
        if self._tools is None:
            self._tools = {tool.name: tool for tool in self.hook.list_tools(host=self)}
        return self._tools

    def tools_changed(self) -> None:
        self._tools = None

    async def call(
        self, call: ToolCall, *, conversation: Conversation | None = None, person: Person | EllipsisType | None = ...
    ) -> ToolResult:
        await self.start()
        results: list[ToolResult] = []
        asked = self._person if isinstance(person, EllipsisType) else person
        run = self.current_run or AgentRun(
            self, self._events, conversation or self._no_conversation, asked, is_direct=conversation is None
        )
        with nullcontext() if run.is_active else run.as_current():
            await run_call(run, call, results.append)
        return results[0]

    async def use_model(self, name: str | None = None) -> ProviderSpec:
        await self._enter_lifespans()
        self._require_plugins()  # a missing one may be the one that has the provider
        return await self._models.use(name)

    @asynccontextmanager
    async def open_model(self, name: str) -> AsyncIterator[Model]:
        await self._enter_lifespans()
        async with self._models.borrow(name) as model:
            yield model

    async def run(
        self,
        prompt: PromptInput | None,
        conversation: Conversation | None = None,
        *,
        schema: Json | type | None = None,
        answer_schema: Json | None = None,
        model: str | None = None,
        instructions: str | None = None,
        tools: Collection[str] | None = None,
        max_turns: int | None = None,
        person: Person | EllipsisType | None = ...,
        listener: Listener | None = None,
        follow_ups: Callable[[], Iterable[Message]] | None = None,
    ) -> Answer:
        conversation = conversation or Conversation()
        if isinstance(tools, str) or (max_turns is not None and max_turns < 1):
            raise UsageFault("`tools` should be a list of names or globs, and `max_turns` at least 1.")
        model = model or self._models.default_name()
        if schema is not None:
            options: Json = {"model": model, "instructions": instructions, "tools": tools, "max_turns": max_turns}
            options |= {"person": person, "listener": listener, "follow_ups": follow_ups}
            attempts: Awaitable[Answer] | None = self.hook.run_with_schema(
                schema=schema, prompt=_as_messages(prompt), conversation=conversation, options=options, host=self
            )
            if attempts is None:
                raise UsageFault("No loaded extension checks an answer against `schema`. Check `[extensions] disable`.")
            return await attempts
        async with self._prepare_run(conversation, model) as opened:
            given: Json = {"instructions": instructions, "max_turns": max_turns}
            agent = replace(self.config.agent, **{key: value for key, value in given.items() if value is not None})
            asked = self.person if isinstance(person, EllipsisType) else person
            run = AgentRun(self, self._events, conversation, asked, listener, self.current_run, tools, model)
            async with self._around_run(run):
                return await Loop(run, opened, agent, answer_schema).answer(_as_messages(prompt), follow_ups)

    async def compact(self, conversation: Conversation, focus: str = "") -> str:
        async with self._prepare_run(conversation, self._models.default_name()) as opened:
            run = AgentRun(self, self._events, conversation, self.person, parent=self.current_run)
            async with self._around_run(run):
                return await Loop(run, opened, self.config.agent, None).compact(focus)

    @asynccontextmanager
    async def _around_run(self, run: AgentRun) -> AsyncIterator[None]:
        """Make a run the current one, and hold the extensions' `around_run` contexts."""
        with run.as_current():
            async with _holding_all(self.hook.around_run(run=run, host=self)):
                yield

    @asynccontextmanager
    async def _prepare_run(self, conversation: Conversation, name: str) -> AsyncIterator[Model]:
        """Reserve a conversation for one run, check trust, start the servers, and yield the run's open model."""
        if conversation.id in self._busy:
            raise Fault(
                f"The conversation {conversation.id} is in use by another run. Wait for it, or start a new one."
            )
        self._busy.add(conversation.id)
        try:
            await self._enter_lifespans()
            self._require_plugins()
            async with self._models.for_run(name) as opened:
                await self.tools()  # start now, so that a failure to start stores no conversation
                yield opened
        finally:
            self._busy.discard(conversation.id)

    async def close(self) -> None:
        """Stop the servers, close the models and leave the lifespans, even while the host is being cancelled."""
        with anyio.CancelScope(shield=True):
            try:
                await self._fleet.stop()
            finally:
                await self._models.close()
                if self._lifespans:
                    await self._lifespans.close()


@asynccontextmanager
async def open_host(
    config: str | Path | Config | None = None,
    *,
    options: Options | None = None,
    extensions: Sequence[object] = (),
    person: Person | None = None,
    listener: Listener | None = None,
) -> AsyncIterator[Host]:
    """Open a host for an agent.toml. Nothing starts before it is needed, and all that started ends with the block."""
    options = options or Options()
    locked = options.locked or options.team_only
    if isinstance(config, Config):
        pinned_by = config.path if locked or options.only_pinned else None
        loaded = Extensions(config.extensions.get("disable", ()), extensions, pinned_by=pinned_by)
    else:
        config, loaded = load_project(config, extensions, locked=locked, only_pinned=options.only_pinned)
    host = None
    try:
        async with anyio.create_task_group() as tasks:
            host = AgentHost(config, loaded, options, person, listener, tasks)
            with host.resources:
                try:
                    host.hook.open_project(config=config, host=host)
                    check_extensions(host)
                    yield host
                finally:
                    await host.close()
    except BaseExceptionGroup as group:
        error = root_cause(group)
        message = host.secrets.mask(explain(error)) if host else explain(error)
        if message != explain(error):
            if not isinstance(error, Fault):
                raise Fault(message) from None
            error.args = (message,)
        raise error from error.__cause__
