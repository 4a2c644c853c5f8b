"""Loading extensions: the built-ins, then installed ones, then objects, so that later ones win."""

import functools
import importlib
import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from importlib import metadata

import pluggy

from agenthost.hookspecs import ExtensionInfo, Fault, hooks

GROUP = "agenthost"
# Found by name, as entry points are: the kernel links against no built-in.
BUILT_INS = "agenthost.builtin_plugins"
_ASYNC_FORM = """\
`{0}` is an `async def`, which would claim work that it means to decline. Return the async work instead:

    @hookimpl
    def {0}(...):
        if not mine:
            return None
        async def work(...): ...
        return work"""


@functools.cache
def _entry_points() -> list[metadata.EntryPoint]:
    return sorted(metadata.entry_points(group=GROUP), key=lambda point: point.name)


def _available() -> Iterator[tuple[str, str, Callable[[], object]]]:
    built_ins: dict[str, str] = importlib.import_module(BUILT_INS).MODULES
    for name, module in built_ins.items():
        yield name, "built-in", functools.partial(importlib.import_module, f"{BUILT_INS}.{module}")
    taken = set(built_ins)
    for point in _entry_points():
        package = point.dist.name if point.dist else point.module
        name = f"{package}:{point.name}" if point.name in taken else point.name
        taken.add(name)
        yield name, f"{package} {point.dist.version if point.dist else ''}".strip(), point.load


def _register(manager: pluggy.PluginManager, extension: object, name: str, origin: str) -> ExtensionInfo:
    try:
        manager.register(extension, name)
        manager.check_pending()
        callers = manager.get_hookcallers(extension) or []
        for caller in callers:
            for function in (impl.function for impl in caller.get_hookimpls() if impl.plugin is extension):
                if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
                    raise Fault(_ASYNC_FORM.format(caller.name))
    except Exception:
        if manager.has_plugin(name):
            manager.unregister(name=name)
        raise
    summary = (extension.__doc__ or "").strip().partition("\n")[0]
    return ExtensionInfo(name, origin, "loaded", tuple(caller.name for caller in callers), summary)


def load_extensions(
    disabled: Collection[str], objects: Sequence[object] = ()
) -> tuple[pluggy.PluginManager, list[ExtensionInfo]]:
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(hooks)
    found = []
    for name, origin, load in _available():
        try:
            found.append(
                ExtensionInfo(name, origin, "disabled")
                if name in disabled
                else _register(manager, load(), name, origin)
            )
        except (Exception, SystemExit) as error:
            found.append(ExtensionInfo(name, origin, "failed", summary=f"{type(error).__name__}: {error}"))
    for extension in objects:
        name = getattr(extension, "__name__", type(extension).__name__)
        found.append(
            _register(manager, extension, f"{name}-{len(found)}" if manager.has_plugin(name) else name, "object")
        )
    return manager, found
