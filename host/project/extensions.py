"""Loads extensions: the built-ins, then installed ones, then objects, so that later ones win."""

import functools
import importlib
import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

import pluggy

from agenthost.hookspecs import Config, ExtensionInfo, Fault, Json, Project, Setting, UsageFault, hooks
from agenthost.host.errors import GROUP, did_you_mean, entry_points, explain
from agenthost.host.project.config import locate_config, parse_config, with_instructions
from agenthost.host.project.layers import Files, disabled_by, merge_layers, read_files
from agenthost.host.project.settings import check_declaration

# Found by name, as entry points are: the kernel links against no built-in.
BUILT_INS = "agenthost.builtin_plugins"
# The kernel calls these built-ins directly, so that no agent.toml and no extension can switch off what they protect.
ESSENTIAL = ("trust", "secrets")
PINNING = "loaded-extensions"  # called directly too, since it is asked before any hook can be
_ASYNC_FORM = """\
`{0}` is an `async def`, which would claim work that it means to decline. Make it a plain `def`, which returns any
async work:

    @hookimpl
    def {0}(...):
        if not mine:
            return None
        async def work(...): ...
        return work"""


def _available_extensions() -> Iterator[tuple[str, str, Callable[[], object]]]:
    """Yield the name, the origin and the loader of each built-in and installed extension."""
    built_ins = {path.rpartition(".")[2].replace("_", "-"): path for path in importlib.import_module(BUILT_INS).MODULES}
    for name, path in built_ins.items():
        yield name, "built-in", functools.partial(importlib.import_module, f"{BUILT_INS}.{path}")
    taken = set(built_ins)
    for point in entry_points():
        package = point.dist.name if point.dist else point.module
        name = f"{package}:{point.name}" if point.name in taken else point.name
        taken.add(name)
        yield name, f"{package} {point.dist.version if point.dist else ''}".strip(), point.load


def _settings_declared_by(extension: object) -> list[Setting[Any]]:
    settings = list(getattr(extension, "add_settings", list)() or ())
    for setting in settings:
        check_declaration(setting)
    return settings


def _cannot_be_hook(holder: object, name: str) -> bool:
    """Tell quickly whether a name cannot be a hook. pluggy's own lookup is slow, and modules have many names."""
    if isinstance(holder, ModuleType):
        return not isinstance(vars(holder).get(name), FunctionType | MethodType)
    return name.startswith("__")


class _Manager(pluggy.PluginManager):
    """A plugin manager that registers modules quickly, and lets several extensions declare one hook."""

    def declared_hooks(self) -> list[str]:
        return [name for name, caller in vars(self.hook).items() if caller.has_spec()]

    def parse_hookimpl_opts(self, plugin: object, name: str) -> pluggy.HookimplOpts | None:
        return None if _cannot_be_hook(plugin, name) else super().parse_hookimpl_opts(plugin, name)

    def parse_hookspec_opts(self, module_or_class: Any, name: str) -> pluggy.HookspecOpts | None:
        """Skip a hook that is declared already, so that the first declaration counts."""
        if _cannot_be_hook(module_or_class, name) or name in self.declared_hooks():
            return None
        return super().parse_hookspec_opts(module_or_class, name)


class Extensions:
    """The extensions of one host, registered with a manager of their own."""

    def __init__(
        self,
        disabled: Collection[str],
        objects: Sequence[object] = (),
        only_hook: str = "",
        pinned_by: Path | None = None,
    ) -> None:
        """Load every extension that is not `disabled`. With `only_hook`, skip the built-ins that lack that hook.

        With `pinned_by`, which is an agent.toml, an installed extension that its lock leaves out is never imported.
        """
        self.manager = _Manager(GROUP)
        self.manager.add_hookspecs(hooks)
        self.settings: list[Setting[Any]] = []
        self._infos: dict[str, ExtensionInfo] = {}
        self._loaders: dict[str, Callable[[], object]] = {}
        loaded: dict[str, object] = {}
        for name, origin, load in _available_extensions():
            self._loaders[name], self._infos[name] = load, ExtensionInfo(name, origin, "disabled")
            if name in disabled:
                continue
            if origin != "built-in" and pinned_by and self._is_left_out(name, pinned_by, disabled):
                self._loaders[name] = object  # so that nothing imports it later, for its hooks or its settings
                self._infos[name] = ExtensionInfo(name, origin, "unpinned", summary="the lock does not name it")
            else:
                with self._recording_failure(name):
                    extension = load()
                    if not only_hook or origin != "built-in" or hasattr(extension, only_hook):
                        loaded[name] = extension
        for extension in objects:
            loaded[self._name_object(extension)] = extension
        for name, info in self._infos.items():
            if name in loaded:
                with self._recording_failure(name):
                    self._add_hookspecs(loaded[name])
            elif info.origin == "built-in":  # other built-ins may call its hooks
                self._add_hookspecs_of_unloaded(name)
        self._register_in_order(loaded)
        self.infos = list(self._infos.values())

    def _is_left_out(self, name: str, path: Path, disabled: Collection[str]) -> bool:
        """Ask the built-in that pins extensions, if it is on, whether the lock of this agent.toml leaves one out."""
        pinning: Any = None if PINNING in disabled else self._loaders[PINNING]()
        return bool(pinning and pinning.is_left_out(name, path))

    def require_essential(self) -> None:
        """Raise `UsageFault` if an essential built-in is off, broken or replaced."""
        for name in ESSENTIAL:
            info = self._infos[name]
            problem = {
                "disabled": "cannot be turned off. Take it out of `extensions.disable`.",
                "replaced": f"cannot be replaced, as it is {info.summary}. Turn that extension off, or uninstall it.",
                "failed": f"did not load: {info.summary}. Install agenthost again.",
            }.get(info.state)
            if problem:
                raise UsageFault(f"The built-in `{info.name}` is essential, and {problem}")

    def essential(self, name: str) -> Any:
        """Return the module of an essential built-in."""
        return self.manager.get_plugin(name)

    def _add_hookspecs(self, extension: object) -> None:
        """Add the hooks that an extension declares."""
        specs = getattr(extension, "add_hookspecs", lambda: None)()
        if specs is not None:
            with suppress(ValueError):  # pluggy's way to say that none of them is new
                self.manager.add_hookspecs(specs)

    def _add_hookspecs_of_unloaded(self, name: str) -> None:
        with suppress(Exception, SystemExit):  # it may be off because it is broken
            self._add_hookspecs(self._loaders[name]())

    def _require_hookspec(self, hook: str) -> None:
        """Raise `Fault` unless some extension declares this hook. Those that are off are imported only if need be."""
        for info in self._infos.values():
            if hook in self.manager.declared_hooks():
                return
            self._add_hookspecs_of_unloaded(info.name)
        if hook not in self.manager.declared_hooks():
            raise Fault(f"unknown hook `{hook}`.{did_you_mean(hook, self.manager.declared_hooks())}")

    def _name_object(self, extension: object) -> str:
        """Give a unique name to an extension that a program passed as an object."""
        hooked = any(self.manager.parse_hookimpl_opts(extension, name) is not None for name in dir(extension))
        if isinstance(extension, type) or not hooked:
            raise Fault(f"{extension!r} is no extension. Pass a module, or an instance, with `@hookimpl` functions.")
        name = getattr(extension, "__name__", type(extension).__name__)
        name = f"{name}-{len(self._infos)}" if name in self._infos else name
        self._infos[name] = ExtensionInfo(name, "object", "disabled")
        return name

    @contextmanager
    def _recording_failure(self, name: str) -> Iterator[None]:
        """Mark an extension as failed if the block raises, so that it costs only itself."""
        try:
            yield
        except (Exception, SystemExit) as error:
            if self._infos[name].origin == "object":  # the program that passed it can be corrected
                raise
            if self.manager.has_plugin(name):
                self.manager.unregister(name=name)
            self._infos[name] = replace(self._infos[name], state="failed", summary=explain(error))

    def _register_in_order(self, loaded: dict[str, object]) -> None:
        """Register the extensions, each replacement in its built-in's place. If one fails, that built-in stays."""
        names = list(self._infos)
        replaced = {name: getattr(extension, "replaces", name) for name, extension in loaded.items()}
        places = {name: names.index(target if target in names else name) for name, target in replaced.items()}
        for name in sorted(loaded, key=lambda name: (places[name], replaced[name] == name)):
            if self._infos[name].state in ("replaced", "failed"):
                continue
            with self._recording_failure(name):
                if replaced[name] not in names:
                    raise Fault(
                        f"it replaces `{replaced[name]}`, which is not installed.{did_you_mean(replaced[name], names)}"
                    )
                self._register(name, loaded[name])
                if replaced[name] != name:
                    target = self._infos[replaced[name]]
                    self._infos[target.name] = replace(target, state="replaced", summary=f"by {name}")

    def _register(self, name: str, extension: object) -> None:
        """Register one extension and its settings. Raise `Fault` for a hook that is unknown or an `async def`."""
        manager = self.manager
        manager.register(extension, name)
        callers = manager.get_hookcallers(extension) or []
        for caller in callers:
            for impl in (impl for impl in caller.get_hookimpls() if impl.plugin is extension):
                if not (caller.has_spec() or impl.optionalhook):
                    self._require_hookspec(caller.name)
                if inspect.iscoroutinefunction(impl.function) or inspect.isasyncgenfunction(impl.function):
                    raise Fault(_ASYNC_FORM.format(caller.name))
        self.settings += _settings_declared_by(extension)
        summary = (extension.__doc__ or "").strip().partition("\n")[0]
        hook_names = tuple(caller.name for caller in callers)
        self._infos[name] = replace(self._infos[name], state="loaded", hooks=hook_names, summary=summary)

    @functools.cached_property
    def _unloaded_settings(self) -> list[Setting[Any]]:
        """The settings of the extensions that are off or replaced."""
        settings = []
        for info in self.infos:
            if info.state in ("disabled", "replaced"):
                with suppress(Exception, SystemExit):
                    settings += _settings_declared_by(self._loaders[info.name]())
        return settings

    def merge(self, files: Files, path: Path, trusted: bool, *, locked: bool = False) -> Config:
        """Merge and validate the layers of agent.toml.

        An extension that is off still says how its keys merge, so that turning it off lifts no rule.
        """
        settings = [*self._unloaded_settings, *self.settings] if files["local"] or files["user"] else []
        return merge_layers(files, path, settings, functools.partial(self._validate, trusted=trusted), locked=locked)

    def _validate(self, data: Json, path: Path, trusted: bool) -> Config:
        """Validate one set of tables. The keys of an extension that is off stay valid.

        Such an extension is imported only if the file has a key that the loaded ones do not know.
        """
        with suppress(UsageFault):
            return parse_config(data, path, trusted, self.settings)
        try:
            return parse_config(data, path, trusted, [*self._unloaded_settings, *self.settings])
        except UsageFault as fault:
            failures = [_describe_failure(info) for info in self.infos if info.state in ("failed", "unpinned")]
            raise UsageFault("\nBesides, ".join([str(fault), *failures])) from None


def load_project(
    named: str | Path | None,
    objects: Sequence[object] = (),
    *,
    locked: bool = False,
    only_pinned: bool = False,
    cwd: Path = Path(),
    select: Callable[[Files], Files] = dict,
) -> tuple[Config, Extensions]:
    """Read the agent.toml in effect, and load the extensions that say which keys it may have."""
    path, trusted = locate_config(named, cwd)
    files = select(read_files(path))
    extensions = Extensions(
        disabled_by(files, path, locked=locked), objects, pinned_by=path if locked or only_pinned else None
    )
    config = with_instructions(extensions.merge(files, path, trusted, locked=locked))
    return replace(config, cwd=cwd), extensions


def load_config(
    named: str | Path | None = None,
    *,
    locked: bool = False,
    only_pinned: bool = False,
    cwd: Path = Path(),
    select: Callable[[Files], Files] = dict,
) -> Config:
    """Read the agent.toml that is named, or else the one nearest to `cwd`, or else the user's own.

    `select` gets the tables of the layers "team", "local" and "user", and returns those to merge. With
    `locked` or `only_pinned`, an installed extension that agent.lock leaves out is not loaded.
    """
    return load_project(named, locked=locked, only_pinned=only_pinned, cwd=cwd, select=select)[0]


def _describe_failure(info: ExtensionInfo) -> str:
    return f"the extension `{info.name}` ({info.origin}) did not load: {info.summary}"


def check_extensions(host: Project) -> None:
    """Warn of extensions that did not load, and check the names under `[extensions]` against those installed."""
    config, names = host.config, [info.name for info in host.extensions]
    for info in host.extensions:
        if info.state == "failed":
            host.warn(_describe_failure(info))
    for name in config.extensions.get("disable", ()):
        if name not in names:
            host.warn(f"`extensions.disable` names `{name}`, which is not installed.{did_you_mean(name, names)}")
    if unknown := config.extensions.keys() - {"disable", *names}:
        key = min(unknown)
        hint = did_you_mean(key, ["disable", *names], 0.4)
        raise UsageFault(
            f"{config.file_of('extensions', key)}: unknown key `extensions.{key}`.{hint} "
            "If it names an extension, install that one's package with pip."
        )


def require_extensions(host: Project) -> None:
    """Raise `Fault` if an extension that agent.toml has a table for did not load, since it may be a policy."""
    for info in host.extensions:
        if info.state == "failed" and (host.options.strict or info.name in host.config.extensions):
            why = "--strict is set" if host.options.strict else f"{host.config.path.name} has a table for it"
            raise Fault(f"{_describe_failure(info)}\nNothing ran, because {why}.")
        if info.state == "unpinned" and info.name in host.config.layers.get("team", {}).get("extensions", {}):
            why = f"{host.config.path.name} has a table for it. Pin it with `agenthost lock`"
            raise Fault(f"{_describe_failure(info)}\nNothing ran, because {why}.")
