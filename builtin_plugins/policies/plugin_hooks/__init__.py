"""Runs plugins' hooks, with the input, output and exit codes that Claude Code defines."""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import TaskGroup

from agenthost.hookspecs import (
    Compacted,
    Event,
    Fault,
    Handler,
    Host,
    Json,
    Message,
    PluginEntry,
    PluginHook,
    Run,
    Setting,
    Tool,
    ToolCall,
    hookimpl,
    hookspec,
)
from agenthost.host import ungrouped

if TYPE_CHECKING:
    from agenthost.builtin_plugins.policies.plugin_hooks.runner import Runner

HOOKS: Setting[bool | None] = Setting("hooks", bool | None, None, on=("plugins",))


class _HookState:
    """Holds a host's hook runner, and the task groups of the hooks that nothing waits for."""

    def __init__(self, host: Host) -> None:
        self.runner: Runner | None = None  # None while no hooks are on
        self.background: TaskGroup
        self.endings: TaskGroup  # the tasks that wait to run SessionEnd hooks
        self.closing = anyio.Event()


class _Hookspecs:
    @hookspec(firstresult=True)
    def enable_plugin_hooks(self, entry: PluginEntry, host: Host) -> bool | None:
        """Say whether a plugin's hooks are on. It is not asked about a plugin that has `hooks = false`."""

    @hookspec(firstresult=True)
    def run_plugin_hook(
        self, entry: PluginEntry, hook: PluginHook, given: Json, host: Host
    ) -> Callable[[], Awaitable[Json]] | None:
        """Return a function that runs one hook with the input `given`, and returns its `Outcome` as a dict."""


@hookimpl
def add_hookspecs() -> object:
    return _Hookspecs


@hookimpl
def enable_plugin_hooks(entry: PluginEntry, host: Host) -> bool:
    from agenthost.builtin_plugins.policies.plugin_hooks.consent import hooks_enabled

    return hooks_enabled(host, entry, is_forced=bool(HOOKS.get(entry.settings)))


@hookimpl
def run_plugin_hook(entry: PluginEntry, hook: PluginHook, given: Json, host: Host) -> Callable[[], Awaitable[Json]]:
    from agenthost.builtin_plugins.policies.plugin_hooks.command import run_hook

    return functools.partial(run_hook, host, entry, hook, given)


@hookimpl
def add_settings() -> list[Setting[Any]]:
    return [HOOKS]


@hookimpl
@asynccontextmanager
async def lifespan(host: Host) -> AsyncIterator[None]:
    with ungrouped():
        state = host.shared(_HookState)
        async with anyio.create_task_group() as state.endings, anyio.create_task_group() as state.background:
            yield
            state.background.cancel_scope.cancel()
            state.closing.set()


def _hooks_to_run(host: Host, entry: PluginEntry) -> list[tuple[PluginEntry, PluginHook]]:
    """List those of a plugin's hooks that are on, each with the plugin as it was accepted."""
    if not entry.enabled or HOOKS.get(entry.settings) is False:
        return []
    if entry.plugin.hooks and not host.options.stand_in_tools:
        from agenthost.builtin_plugins.policies.plugin_hooks.consent import as_accepted

        entry = as_accepted(host, entry, is_forced=bool(HOOKS.get(entry.settings)))
    is_on = entry.plugin.hooks and host.hook.enable_plugin_hooks(entry=entry, host=host)
    own = entry.plugin.hooks if is_on else ()
    # A broken guard runs no code, so it needs no consent.
    return [(entry, hook) for hook in dict.fromkeys((*own, *entry.plugin.broken_guards))]


@hookimpl
def before_start(host: Host) -> None:
    for name, table in host.config.plugins.items():
        if table.enabled and name not in host.plugins and HOOKS.get(table) and not host.options.keep_going:
            raise Fault(f"Nothing ran, because `{name}` has `hooks = true` and did not load. Repair or disable it.")
    hooks = [each for entry in host.plugins.values() for each in _hooks_to_run(host, entry)]
    state = host.shared(_HookState)
    state.runner = None
    if hooks:
        from agenthost.builtin_plugins.policies.plugin_hooks.runner import Runner

        state.runner = Runner(host, hooks, state.background)


@hookimpl
def prepare_prompt(run: Run, host: Host) -> Callable[[Message], Awaitable[Message]] | None:
    if not (runner := host.shared(_HookState).runner):
        return None
    from agenthost.builtin_plugins.policies.plugin_hooks.events import on_prompt, on_task

    return functools.partial(on_task if run.parent else on_prompt, runner, run)


@hookimpl
def review_answer(run: Run, host: Host) -> Callable[[str], Awaitable[str | None]] | None:
    if not (runner := host.shared(_HookState).runner):
        return None
    from agenthost.builtin_plugins.policies.plugin_hooks.events import on_answer

    return functools.partial(on_answer, runner, run)


@hookimpl
def around_run(run: Run, host: Host) -> AbstractAsyncContextManager[None] | None:
    state = host.shared(_HookState)
    if run.parent or not state.runner:
        return None
    from agenthost.builtin_plugins.policies.plugin_hooks.events import until_end

    return until_end(state.runner, run, state.endings, state.closing)


@hookimpl(wrapper=True, trylast=True)  # next to the gate, so that no other wrapper changes a call that a hook has seen
def route_call(tool: Tool, run: Run, host: Host) -> Generator[None, Handler | None, Handler | None]:
    handler, runner = (yield), host.shared(_HookState).runner
    if not (handler and runner):
        return handler
    from agenthost.builtin_plugins.policies.plugin_hooks.calls import around_call

    return functools.partial(around_call, runner, handler, tool, run)


@hookimpl(wrapper=True)  # a wrapper, since a lone check that passes would approve the call
def approve(call: ToolCall, tool: Tool, run: Run, host: Host) -> Generator[None, list[Any], list[Any]]:
    checks = yield
    if not (checks and host.shared(_HookState).runner):
        return checks
    from agenthost.builtin_plugins.policies.plugin_hooks.calls import with_objections

    return with_objections(checks, host, run, tool, call)


@hookimpl
def before_step(run: Run, host: Host) -> None:
    if host.shared(_HookState).runner:
        from agenthost.builtin_plugins.policies.plugin_hooks.events import stop_if_requested

        stop_if_requested(run, host)


@hookimpl
def observe(event: Event, run: Run | None, host: Host) -> None:
    if isinstance(event, Compacted) and event.summary and run and host.shared(_HookState).runner:
        from agenthost.builtin_plugins.policies.plugin_hooks.events import on_compaction

        on_compaction(run)
