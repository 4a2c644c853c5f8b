"""Loading extensions: the built-ins, then installed ones, then objects, so that later ones win."""

import functools
import importlib
import inspect
from collections.abc import Callable, Collection, Iterator, Sequence

import pluggy

from agenthost.hookspecs import ExtensionInfo, Fault, Host, UsageFault, hooks
from agenthost.host.errors import GROUP, entry_points, explain
from agenthost.host.project.config import disabled_extensions, nearest

# Found by name, as entry points are: the kernel links against no built-in.
BUILT_INS = "agenthost.builtin_plugins"
_ASYNC_FORM = """\
`{0}` is an `async def`, which would claim work that it means to decline. Make it a plain `def`, which returns any
async work:

    @hookimpl
    def {0}(...):
        if not mine:
            return None
        async def work(...): ...
        return work"""


def _available() -> Iterator[tuple[str, str, Callable[[], object]]]:
    built_ins: dict[str, str] = importlib.import_module(BUILT_INS).MODULES
    for name, module in built_ins.items():
        yield name, "built-in", functools.partial(importlib.import_module, f"{BUILT_INS}.{module}")
    taken = set(built_ins)
    for point in entry_points():
        package = point.dist.name if point.dist else point.module
        name = f"{package}:{point.name}" if point.name in taken else point.name
        taken.add(name)
        yield name, f"{package} {point.dist.version if point.dist else ''}".strip(), point.load


def _register(manager: pluggy.PluginManager, extension: object, name: str, origin: str) -> ExtensionInfo:
    try:
        manager.register(extension, name)
        callers = manager.get_hookcallers(extension) or []
        for caller in callers:
            for impl in (impl for impl in caller.get_hookimpls() if impl.plugin is extension):
                if not (caller.has_spec() or impl.optionalhook):
                    known = (name for name, it in vars(manager.hook).items() if it.has_spec())
                    raise Fault(f"unknown hook `{caller.name}`.{nearest(caller.name, known)}")
                if inspect.iscoroutinefunction(impl.function) or inspect.isasyncgenfunction(impl.function):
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
            found.append(ExtensionInfo(name, origin, "failed", summary=explain(error)))
    for extension in objects:
        hooked = any(manager.parse_hookimpl_opts(extension, name) is not None for name in dir(extension))
        if isinstance(extension, type) or not hooked:
            raise Fault(f"{extension!r} is no extension. Pass a module, or an instance, with `@hookimpl` functions.")
        name = getattr(extension, "__name__", type(extension).__name__)
        found.append(
            _register(manager, extension, f"{name}-{len(found)}" if manager.has_plugin(name) else name, "object")
        )
    return manager, found


def _failure(info: ExtensionInfo) -> str:
    return f"the extension `{info.name}` ({info.origin}) did not load: {info.summary}"


def check_extensions(host: Host) -> None:
    """Compare `[extensions]` with what is installed."""
    config, names = host.config, [info.name for info in host.extensions]
    for info in host.extensions:
        if info.state == "failed":
            host.warn(_failure(info))
    for name in disabled_extensions(config.extensions, config.path):
        if name not in names:
            host.warn(f"`extensions.disable` names `{name}`, which is not installed.{nearest(name, names)}")
    for key in config.extensions.keys() - {"disable", *names}:
        raise UsageFault(
            f"{config.path}: unknown key `extensions.{key}`.{nearest(key, ['disable', *names], 0.4)} "
            "If it names an extension, install that one's package with pip."
        )


def require_extensions(host: Host) -> None:
    """One that failed may be a policy, so an agent that has a table for it does not start without it."""
    for info in host.extensions:
        if info.state == "failed" and (host.options.strict or info.name in host.config.extensions):
            why = "--strict is set" if host.options.strict else f"{host.config.path.name} has a table for it"
            raise Fault(f"{_failure(info)}\nNothing ran, because {why}.")
