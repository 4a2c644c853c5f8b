"""What trust covers: all that a project would run, contact, read and permit."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from agenthost.hookspecs import Bindings, Config, Fault, Host, Json, PluginEntry, ProviderSpec, ServerSpec
from agenthost.host.escaping import visible_json
from agenthost.host.security.preview import describe_plugin, describe_provider, shown

# Keys that permit nothing, or that another subject covers.
_HARMLESS = {"required", "start", "start_timeout", "call_timeout", "parallel", "enabled", "source", "search"}
_HARMLESS |= {"max_tools", "stall_timeout"}
_LAUNCH_KEYS = ("name", "transport", "type", "command", "args", "env", "cwd", "url", "base_url", "headers", "options")


class Permission(NamedTuple):
    subject: str
    lines: list[str]  # for the person
    facts: Any  # for the record, as JSON. Nothing is masked in it, and only its digest is kept
    paths: tuple[Path, ...] = ()  # where these lead is one of the facts


def digests(listed: list[Permission], salt: str) -> dict[str, str]:
    found = {}
    for subject, _, facts, paths in listed:
        text = json.dumps([salt, facts, [str(path.resolve()) for path in paths]], sort_keys=True, default=str)
        found[subject] = hashlib.sha256(text.encode()).hexdigest()
    return found


def _written(config: Config, *keys: str) -> Json:
    """A table as agent.toml has it, without the keys that permit nothing."""
    table = config.data
    for key in keys:
        table = table.get(key, {})
    return {key: value for key, value in table.items() if key not in _HARMLESS}


def _paths(config: Config, data: Any) -> tuple[Path, ...]:
    """The files and folders that a table names."""
    if not isinstance(data, dict):
        return ()
    sandbox = data.get("sandbox", {})
    named = [
        data.get("file"),
        *(sandbox.get("read", []) + sandbox.get("write", []) if isinstance(sandbox, dict) else []),
    ]
    own = tuple(config.project / Path(path).expanduser() for path in named if isinstance(path, str))
    return own + tuple(path for item in data.values() for path in _paths(config, item))


def _launch(spec: ServerSpec | ProviderSpec, bindings: Bindings) -> list[Json]:
    """As declared, and with its placeholders filled. The keys are listed, so that a new field changes no digest."""
    forms: list[Any] = [spec]
    with suppress(Fault):
        forms += [forms[0].bind(spec, bindings)] if spec.bind else []
    found = [{key: getattr(form, key, None) for key in (*_LAUNCH_KEYS, "api_key")} for form in forms]
    return [{key: dict(it) if isinstance(it, Mapping) else it for key, it in form.items() if it} for form in found]


def _plugin(config: Config, entry: PluginEntry) -> Permission:
    plugin, settings, root = entry.plugin, entry.settings, entry.candidate.path
    lines = [] if entry.enabled else ["is off, until it is enabled"]
    lines += describe_plugin(config, entry)
    if not settings.sandbox and any(spec.command for spec in plugin.servers):
        lines.append("has no sandbox")
    if not settings.pin:
        lines.append("is not held to agent.lock")
    if plugin.skills:
        lines.append(f"offers the skills in {root}")
    defaults = {field.key: f"<{field.key}>" if field.default is None else field.default for field in plugin.config}
    bindings = Bindings(entry.id, root, entry.data, defaults, {name: name for name in plugin.variables}, config.project)
    specs: list[ServerSpec | ProviderSpec] = [*plugin.servers, *plugin.providers]
    table = _written(config, "servers" if entry.bare else "plugins", entry.id)
    facts = [entry.enabled, table, [_launch(spec, bindings) for spec in specs], root if plugin.skills else None]
    return Permission(f"{'server' if entry.bare else 'plugin'} {entry.id}", lines, facts, _paths(config, table))


def _table(config: Config, subject: str, written: Json, typed: Json) -> Permission:
    lines = [f"{key} = {visible_json(shown(config, typed[key], key), indent=None)}" for key in written]
    return Permission(subject, lines, written, _paths(config, written))


def permissions(host: Host) -> list[Permission]:
    return [*_model_and_sources(host), *_plugins_and_rules(host)]


def _model_and_sources(host: Host) -> Iterator[Permission]:
    config = host.config
    if config.agent.model:
        name = config.agent.model.partition("/")[0]
        is_preset = name in host.providers and name not in config.providers and not host.providers[name].plugin
        lines = describe_provider(config, host.providers[name]) if is_preset else []
        # A preset's address and key are the user's own choice.
        yield Permission("model", [config.agent.model, *lines], config.agent.model)
    for name in config.providers:
        table = _written(config, "providers", name)
        lines = describe_provider(config, host.providers[name])
        yield Permission(f"provider {name}", lines, table, _paths(config, table))
    for name, url in config.marketplaces.items():
        yield Permission(f"marketplace {name}", [url], url)
    for name, settings in config.plugins.items():
        if settings.source:
            yield Permission(f"source of {name}", [settings.source], settings.source)


def _plugins_and_rules(host: Host) -> Iterator[Permission]:
    config = host.config
    for name, settings in config.plugins.items():
        if name not in host.plugins:  # `sync` or --plugin would bring its table into effect, with no further question
            yield _table(config, f"plugin {name}", _written(config, "plugins", name), vars(settings))
    for entry in host.plugins.values():
        if entry.enabled or entry.bare or entry.id in config.plugins:
            yield _plugin(config, entry)
    if config.discovery.skills:
        roots = tuple(config.project / Path(root).expanduser() for root in config.discovery.skills)
        yield Permission("skills", [f"reads {root.resolve()}" for root in roots], None, roots)
    if _written(config, "tools"):
        yield _table(config, "[tools]", _written(config, "tools"), vars(config.tools))
    if config.shell.enabled:
        yield _table(config, "[shell]", {"enabled": True, **_written(config, "shell")}, vars(config.shell))
    if config.extensions:
        yield _table(config, "[extensions]", config.extensions, config.extensions)
