"""Turns what extensions discover into this project's plugins, skills and providers."""

from dataclasses import fields, replace
from typing import Any, get_args

from agenthost.hookspecs import (
    Candidate,
    Diagnostic,
    Inspection,
    Plugin,
    PluginEntry,
    PluginSettings,
    Project,
    PromptCommand,
    ProviderSettings,
    ProviderSpec,
    Rejected,
    RunSettings,
    Skill,
    SubAgent,
)
from agenthost.hookspecs.components import Named, Scope
from agenthost.host.errors import did_you_mean, explain
from agenthost.host.project.binding import declared_server
from agenthost.host.project.config import ID_RULE, is_valid_id
from agenthost.host.project.folders import short_hash

_PLUGIN_PROVIDER_KEYS = {"options", "default_model", "max_tools", "stall_timeout"}


def inspect(host: Project, candidate: Candidate) -> Inspection:
    """Read a directory through the `validate` hook. A failure becomes a diagnostic."""
    diagnostics: list[Diagnostic] = []
    try:
        plugin: Plugin | None = host.hook.validate(candidate=candidate, report=diagnostics.append)
        if plugin is None:
            raise Rejected(
                "it has no manifest that a loaded format reads. Check the path, and see `agenthost extensions`.",
                format=None,
            )
        if not is_valid_id(plugin.id):
            raise Rejected(f"`{plugin.id}` is not a usable plugin id: {ID_RULE}.", format=plugin.format)
    except Exception as error:
        path, claimed = (error.path, error.format) if isinstance(error, Rejected) else ("", None)
        diagnostics.append(Diagnostic("error", explain(error), path, broken=True))
        return Inspection(candidate, None, claimed, tuple(diagnostics))
    return Inspection(candidate, plugin, plugin.format, tuple(diagnostics))


def lacks_its_plugin(spec: ProviderSpec) -> bool:
    """Tell whether this is only a table such as `[providers."plugin:ID:NAME"]`, with no plugin's provider under it."""
    return spec.name.startswith("plugin:") and spec.type == spec.name


def _as_installed(diagnostic: Diagnostic) -> Diagnostic:
    """Turn an installed plugin's cosmetic warning into a note, since `add` showed it and only its author can fix it."""
    is_cosmetic = diagnostic.level == "warning" and not (diagnostic.broken or diagnostic.unsafe)
    return replace(diagnostic, level="info") if is_cosmetic else diagnostic


def _given_values(table: ProviderSettings) -> dict[str, Any]:
    """Return what a `[providers]` table sets, without the keys that extensions have added to it."""
    return {field.name: value for field in fields(ProviderSettings) if (value := getattr(table, field.name))}


def _is_enabled(host: Project, candidate: Candidate, table: RunSettings | None) -> bool:
    """Tell whether a plugin is on: by `--plugin`, or else by its table, or else by where it was found."""
    return candidate.path in host.options.plugins or (table.enabled if table else candidate.enabled)


def make_entry(host: Project, plugin: Plugin, candidate: Candidate, settings: RunSettings | None = None) -> PluginEntry:
    """Pair a plugin with its table in agent.toml and its data folder."""
    settings = settings or host.config.plugins.get(plugin.id)
    enabled = _is_enabled(host, candidate, settings)
    data = host.folders.project / "data" / f"{plugin.id}-{short_hash(candidate.origin)}"
    return PluginEntry(plugin.id, plugin, candidate, settings or PluginSettings(), enabled, data)


class Discovery:
    """Finds a project's plugins and providers, and holds them with the problems met on the way.

    `notices` are the diagnostics about plugins that are enabled.
    """

    def __init__(self, host: Project) -> None:
        self._host = host
        self.plugins: dict[str, PluginEntry] = {}
        self.providers: dict[str, ProviderSpec] = {}
        self.diagnostics: list[Diagnostic] = []
        self.notices: list[Diagnostic] = []
        self.absent: list[str] = []  # declared plugins that nothing found
        self.misnamed: set[str] = set()  # tables whose source is a plugin with another id
        results = host.hook.discover(config=host.config, host=host, report=self._report)
        found = [item for result in results for item in result]
        candidates = [item for item in found if isinstance(item, Candidate)]
        self.plugin_folders = [candidate.path for candidate in candidates]  # of rejected ones too
        self._add_server_tables()
        self._add_plugins(candidates)
        self.skills = self._by_name("skills", [item for item in found if isinstance(item, Skill)])
        self.commands = self._by_name("commands", [item for item in found if isinstance(item, PromptCommand)])
        self.agents = self._by_name("agents", [item for item in found if isinstance(item, SubAgent)])
        self._add_providers([item for item in found if isinstance(item, ProviderSpec)])

    def _report(self, diagnostic: Diagnostic, plugin_is_on: bool = True) -> None:
        self.diagnostics.append(diagnostic)
        if plugin_is_on:
            self.notices.append(diagnostic)

    def _add_server_tables(self) -> None:
        config = self._host.config
        for name, table in config.servers.items():
            spec = declared_server(config, name, table)
            candidate = Candidate(config.project, f"server:{table.url or table.command}")
            self.plugins[name] = make_entry(self._host, Plugin(name, "server", servers=(spec,)), candidate, table)

    def _add_plugins(self, candidates: list[Candidate]) -> None:
        host, tables = self._host, self._host.config.plugins
        # The command line wins an id, then a table's source, then what is on by default.
        candidates.sort(key=lambda each: (each.path not in host.options.plugins, each.id is None, not each.enabled))
        seen = set()
        for candidate in candidates:
            if candidate.path not in seen:
                seen.add(candidate.path)
                self._add_plugin(candidate)
        accounted = {*self.plugins, *(candidate.id for candidate in candidates)}
        accounted.update(notice.plugin for notice in self.notices if notice.level == "error")
        self.absent = [name for name, table in tables.items() if table.enabled and name not in accounted]

    def _add_plugin(self, candidate: Candidate) -> None:
        """Read a candidate, add it unless it is broken or its id is taken, and report its problems."""
        host, tables = self._host, self._host.config.plugins
        if candidate.installed or host.config.may_read(candidate.path):
            inspection = inspect(host, candidate)
        else:
            outside = "outside `discovery.allow_paths`, so it was not read. Add its folder there."
            inspection = Inspection(candidate, None, None, (Diagnostic("error", outside, broken=True),))
        plugin, diagnostics = inspection.plugin, list(inspection.diagnostics)
        if candidate.installed:
            diagnostics = list(map(_as_installed, diagnostics))
        name = candidate.id or (plugin.id if plugin else candidate.path.name)
        table = tables.get(name)
        on = _is_enabled(host, candidate, table)
        if plugin is None:
            diagnostics = [replace(item, path=str(candidate.path / item.path)) for item in diagnostics]
        elif plugin.id != name:
            message = f"its manifest has the id `{plugin.id}`. Rename the table to [plugins.{plugin.id}]."
            diagnostics = [Diagnostic("error", message, broken=True)]
            self.misnamed.add(name)
        elif name in self.plugins:
            winner = self.plugins[name]
            used = f"[servers.{name}]" if winner.bare else winner.candidate.path
            message = f"the id is used twice: {used} wins, and {candidate.path} is ignored."
            diagnostics = [Diagnostic("warning", message)]
            on = on and candidate.enabled
        elif table and table.source and not candidate.id and candidate.path not in host.options.plugins:
            return  # another plugin of that name must not replace the declared source, or get its config
        else:
            self.plugins[name] = make_entry(host, plugin, candidate)
            keys = [field.key for field in plugin.config]
            for key in self.plugins[name].config:
                if key not in keys:
                    message = f"it has no config field `{key}`.{did_you_mean(key, keys)}"
                    diagnostics.append(Diagnostic("warning", message))
        for diagnostic in diagnostics:
            self._report(replace(diagnostic, plugin=name), on)

    def _enabled_plugins(self) -> list[PluginEntry]:
        return [entry for entry in self.plugins.values() if entry.enabled]

    def _by_name(self, kind: str, items: list[Named]) -> dict[str, Named]:
        """Index these items and the plugins' own by name. A plugin's item becomes PLUGIN:NAME if its name is taken."""
        items += [
            replace(item, plugin=entry.id) for entry in self._enabled_plugins() for item in getattr(entry.plugin, kind)
        ]
        named: dict[str, Named] = {}
        for item in sorted(items, key=lambda item: get_args(Scope).index(item.scope)):
            winner = named.setdefault(item.name, item)
            if winner.path == item.path:
                continue
            clash, full = f"two {kind} are named `{item.name}`: {winner.path} wins", f"{item.plugin}:{item.name}"
            if item.plugin and item.plugin != winner.plugin:
                named[full] = replace(item, name=full)
                message = f"{clash}, and {item.path} is `{full}`."
                self._report(Diagnostic("warning" if kind == "skills" else "info", message))
            else:
                self._report(Diagnostic("warning", f"{clash}, and {item.path} is ignored."))
        return named

    def _add_providers(self, presets: list[ProviderSpec]) -> None:
        """Collect the presets, as `[providers]` changes and adds to them, and then the plugins' providers."""
        config = self._host.config
        self.providers = {preset.name: preset for preset in reversed(presets)}
        for name, table in config.providers.items():
            base = self.providers.get(name)
            if base is None or table.type not in (None, base.type):
                base = ProviderSpec(name, name)
            folder = config.file_of("providers", name).parent  # it may be in the user's own agent.toml
            self.providers[name] = replace(base, **_given_values(table), cwd=str(folder) if table.command else "")
        for entry in self._enabled_plugins():
            for spec in entry.plugin.providers:
                name = f"plugin:{entry.id}:{spec.name}"
                self.providers[name] = self._with_table(replace(spec, name=name, plugin=entry.id))
        for spec in filter(lacks_its_plugin, self.providers.values()):
            plugin = spec.name.split(":")[1]
            is_on = plugin in self.plugins and self.plugins[plugin].enabled
            message = f'[providers."{spec.name}"] has no effect, since no plugin that is on has that provider.'
            self._report(Diagnostic("warning" if is_on else "info", message, plugin=plugin))

    def _with_table(self, spec: ProviderSpec) -> ProviderSpec:
        """Lay the `[providers]` table of a plugin's provider over it. Where it is reached stays the plugin's choice."""
        table = self._host.config.providers.get(spec.name, ProviderSettings())
        given = _given_values(table)
        for key in sorted(given.keys() - _PLUGIN_PROVIDER_KEYS):
            del given[key]
            message = f'`{key}` in [providers."{spec.name}"] has no effect. Use the plugin\'s `config` or `env`.'
            self._report(Diagnostic("warning", message, plugin=spec.plugin))
        given["options"] = {**spec.options, **table.options}
        return replace(spec, **given)
