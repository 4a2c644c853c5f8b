"""Works out the `sandbox` table that `add`, `import` and `confine` propose. It runs nothing."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from agenthost.builtin_plugins.policies.sandbox.paths import (
    config_path,
    node_modules_around,
    paths_in_arguments,
    real,
    repository_root,
    script_of,
)
from agenthost.builtin_plugins.support.files import is_credential_name, may_hold_credentials
from agenthost.builtin_plugins.support.processes import SCRIPT_SUFFIXES
from agenthost.builtin_plugins.support.sandboxing import Destination, Proposal
from agenthost.hookspecs import Bindings, Fault, Host, Json, PluginEntry, Reference, ServerSettings, ServerSpec


class _Needs(NamedTuple):
    """The access that a server is known or assumed to need."""

    network: bool | None = None  # None for the hosts that it is given
    writes: bool = False  # to the paths that it is given
    repository: bool = False  # it works on the project's repository, unless it is given a path


# What the default marketplace's servers need, by package.
_KNOWN = {
    "mcp-server-time": _Needs(network=False),
    "mcp-server-fetch": _Needs(network=True),
    "mcp-server-git": _Needs(network=False, writes=True, repository=True),
    "@modelcontextprotocol/server-filesystem": _Needs(network=False, writes=True),
    "@modelcontextprotocol/server-memory": _Needs(network=False, writes=True),
}
# Where a service's API is, by the first word of its token's name. It is used if the server is given no other address.
_SERVICES = {
    "airtable": "api.airtable.com",
    "brave": "api.search.brave.com",
    "figma": "api.figma.com",
    "github": "api.github.com",
    "gitlab": "gitlab.com",
    "linear": "api.linear.app",
    "notion": "api.notion.com",
    "sentry": "sentry.io",
    "slack": "slack.com",
    "stripe": "api.stripe.com",
}
# These fetch a server's dependencies as it starts, where agent.lock cannot pin them.
_INSTALLERS = ("uv", "pipx", "bun", "bunx", "deno", "pnpm", "pnpx", "yarn")
_PACKAGE_FILES = ("pyproject.toml", "package.json")
_SERVES_A_DAEMON = ("docker", "podman", "nerdctl")  # the container would run outside the sandbox
_URL = re.compile(r"\b[a-z][a-z0-9+]*://[^\s\"',]+")
# A password or a signing key is rarely sent in a header as it is.
_HEADER_TOKEN = re.compile(r"(?i)(token|api_?key|(^|_)pat)$")


def propose(host: Host, entry: PluginEntry) -> Proposal:
    """Return a `sandbox` table for a plugin's servers and hooks. It is empty if they cannot be confined."""
    specs = list(_bound_servers(host, entry))
    if daemon := _command_among(specs, _SERVES_A_DAEMON):
        return Proposal({}, [f"it is not confined, as `{daemon}` runs its container outside any sandbox."])
    installer = _command_among(specs, _INSTALLERS)
    if installer and not entry.bare and _installs_in_place(entry.candidate.path, specs):
        return Proposal({}, [f"it is not confined, as `{installer}` installs into the plugin's own folder."])
    network, broker = _network_grants(host, entry, specs)
    table: Json = {"network": network, **_path_grants(host, entry, specs)}
    if broker:
        table["broker"] = broker
    if installer:
        return Proposal(table, [f"it may reach any host, as `{installer}` downloads its packages at each start."])
    if network == []:
        return Proposal(table, ["no host is known for it. If it needs one, the first call says which."])
    return Proposal(table)


def _command_among(specs: Sequence[ServerSpec], programs: Sequence[str]) -> str | None:
    """Return the first of the servers' commands that is one of these programs."""
    return next((spec.command for spec in specs if Path(spec.command).stem in programs), None)


def _network_grants(host: Host, entry: PluginEntry, specs: Sequence[ServerSpec]) -> tuple[bool | list[str], Json]:
    """Return the values to propose for `network` and `broker`."""
    known = {_known_needs(spec).network for spec in specs}
    if True in known:
        return True, {}
    if known == {False}:
        return False, {}
    urls = list(_given_urls(entry, specs))
    broker = _token_hosts(given_secrets(host, entry), urls)
    hosts = [*(str(url.destination) for url in urls), *(name for names in broker.values() for name in names)]
    return list(dict.fromkeys(hosts)), broker


def _path_grants(host: Host, entry: PluginEntry, specs: Sequence[ServerSpec]) -> dict[str, list[str]]:
    """Return the `read` and `write` lists to propose. An empty one is left out."""
    read: set[Path] = set()
    write: set[Path] = set()
    own_folders = (real(entry.candidate.path), real(host.folders.state))
    for spec in specs:
        needs, script = _known_needs(spec), script_of(spec)
        paths = [path for path in _named_paths(spec) if _may_propose(host, entry, path)]
        if entry.bare and not (needs.writes and paths):
            paths += _own_code(spec)
        if needs.repository and not paths:
            paths = [repository_root(host.config.project)]
        (write if needs.writes else read).update(paths)
        if script and not entry.bare and not any(map(real(script).is_relative_to, own_folders)):
            read.add(real(script))  # a plugin runs it from outside its own folders
    for hook in entry.plugin.hooks:  # a guard only looks at the project's files, and the others may format them
        (read if hook.event == "PreToolUse" else write).add(host.config.project)
    lists = {"read": read - write, "write": write}
    return {key: sorted(config_path(host, path) for path in paths) for key, paths in lists.items() if paths}


def _is_package(folder: Path) -> bool:
    return any((folder / name).exists() for name in _PACKAGE_FILES)


def _installs_in_place(root: Path, specs: Sequence[ServerSpec]) -> bool:
    """Tell whether an installer would write in a plugin's folder, which a sandbox keeps read-only."""
    has_own_place = (root / "uv.lock").exists() and all("UV_PROJECT_ENVIRONMENT" in spec.env for spec in specs)
    return _is_package(root) and not has_own_place


def _own_code(spec: ServerSpec) -> list[Path]:
    """Return the folder of the package that a `[servers]` entry runs in place, as a list of one or none."""
    cwd, name = real(spec.cwd), Path(spec.command).stem
    scripts = [real(cwd / word) for word in (spec.command, *spec.args) if word.endswith(SCRIPT_SUFFIXES)]
    script = next((script for script in scripts if script.is_file()), None)
    if name in ("npx", "uvx") or (script and node_modules_around(script)):
        return []
    if script:
        folder = next(filter(_is_package, script.parents), script.parent)
    elif "run" in spec.args or "-m" in spec.args or name in ("npm", "yarn", "pnpm"):
        folder = cwd
    else:
        return []
    return [] if real(Path.home()).is_relative_to(folder) else [folder]


def _values(entry: PluginEntry) -> Iterator[tuple[str, str | None]]:
    """Yield what agent.toml gives a plugin, by name. A value is None if it is not to be had here."""
    arguments = entry.settings.argument_references() if isinstance(entry.settings, ServerSettings) else ()
    defaults = {field.key: field.default for field in entry.plugin.config}
    named = defaults | dict(entry.config) | entry.settings.env | {item.env or name: item for _, name, item in arguments}
    for name, value in named.items():
        if isinstance(value, Reference):
            text = os.environ.get(value.env or "") or value.default
            is_known = text is not None or "://" in value.prefix  # a URL's host is known without its password
            yield name, f"{value.prefix}{text or 'unset'}{value.suffix}" if is_known else None
        else:
            yield name, None if value is None else str(value)


def given_secrets(host: Host, entry: PluginEntry) -> list[str]:
    """Name the variables, config fields and arguments through which a plugin gets a secret."""
    passwords = {field.key for field in entry.plugin.config if field.type == "password"}
    values = dict(_values(entry))
    secret = [name for name, value in values.items() if name in passwords or _is_secret(host, name, value)]
    arguments = entry.settings.args if isinstance(entry.settings, ServerSettings) else ()
    in_url = any(isinstance(arg, str) and "://" in arg and host.secrets.find("url", arg) for arg in arguments)
    return [*secret, *(["a login in its arguments"] if in_url else [])]


def _is_secret(host: Host, name: str, value: str | None) -> bool:
    """Tell whether a named value is a secret. One that is not to be had is judged by its name alone."""
    if value is None:  # a random value would pass for a secret under any name
        return bool(re.search(r"(?i)(token|secret|pass(word)?|key|(^|_)pat|credentials?)$", name))
    return host.secrets.find(name, value) is not None


class _Url(NamedTuple):
    """An address that a server is given."""

    name: str  # of its variable or config field, if it has one
    destination: Destination
    is_https: bool


def _given_urls(entry: PluginEntry, specs: Sequence[ServerSpec]) -> Iterator[_Url]:
    """Yield the addresses in a plugin's variables, config and arguments, and those of its remote servers."""
    values = {name: value for name, value in _values(entry) if value}
    texts = [*values.items(), *(pair for spec in specs for pair in spec.env.items())]
    texts += [("", text) for spec in specs for text in (*spec.args, spec.url)]
    for name, text in texts:
        urls = [] if name.upper().endswith("_PROXY") else _URL.findall(text)
        if not urls and name.upper().endswith("HOST"):
            port = values.get(f"{name[:-4]}PORT") or ("5432" if re.match("PG|POSTGRES", name) else "")
            urls = [f"tcp://{text}:{port}" if port else f"https://{text}"]
        for url in urls:
            with suppress(ValueError):
                if not (destination := Destination.of_url(url)).is_wildcard:
                    yield _Url(name, destination, url.startswith("https:"))


def _token_hosts(secrets: Sequence[str], urls: Sequence[_Url]) -> dict[str, list[str]]:
    """Choose the hosts for each token that can be brokered. One whose host is in doubt is left out."""
    broker = {}
    for name in filter(_HEADER_TOKEN.search, secrets):
        service = _first_word(name)
        own = [url for url in urls if _first_word(url.name) == service]
        is_only = len({url.destination for url in urls}) == 1
        # An address under another service's name, such as DATABASE_URL, says nothing about this token.
        is_general = all(_first_word(url.name) in ("", "api", "base", "url", "server") for url in urls)
        chosen = own or (urls if is_only and (is_general or service not in _SERVICES) else [])
        if chosen and all(url.is_https for url in chosen):
            broker[name] = list(dict.fromkeys(str(url.destination) for url in chosen))
        elif not chosen and service in _SERVICES:
            broker[name] = [_SERVICES[service]]
    return broker


def _first_word(name: str) -> str:
    return re.split(r"[\W_]", name.lower())[0]


def _bound_servers(host: Host, entry: PluginEntry) -> Iterator[ServerSpec]:
    """Yield a plugin's servers with their placeholders filled in, apart from secrets."""
    values = {field.key: entry.config.get(field.key, field.default) for field in entry.plugin.config}
    secret = {field.key for field in entry.plugin.config if field.type == "password"}
    config = {
        key: value
        for key, value in values.items()
        if value is not None and not isinstance(value, Reference) and key not in secret
    }
    env = {name: value for name, value in entry.settings.env.items() if isinstance(value, str)}
    root = entry.candidate.path
    bindings = Bindings(entry.id, root, entry.data, config, dict.fromkeys(entry.plugin.variables, "") | env)
    for spec in entry.plugin.servers:
        try:
            bound = spec.bind(spec, replace(bindings, project=host.config.project)) if spec.bind else spec
        except Fault:
            bound = spec
        yield replace(bound, cwd=bound.cwd or str(root), env={**bound.env, **env})


def _known_needs(spec: ServerSpec) -> _Needs:
    """Look up what a server needs by its package or program."""
    if Path(spec.command).stem in _INSTALLERS:
        return _Needs(network=True, writes=True)
    package = next((arg for arg in spec.args if not arg.startswith("-")), "")
    program = Path(spec.command).name
    name = re.split(r"(?<=.)[@=<>~\[]", package)[0] if program in ("npx", "uvx") else program
    return _KNOWN.get(name, _Needs())


def _named_paths(spec: ServerSpec) -> list[Path]:
    """List the existing paths that a server's arguments and variables name.

    CLAUDE_PROJECT_DIR is ignored, since every server gets it whether it needs the project or not.
    """
    values = [value for name, value in spec.env.items() if "/" in value and name != "CLAUDE_PROJECT_DIR"]
    return paths_in_arguments(replace(spec, args=(*spec.args, *values)))


def _may_propose(host: Host, entry: PluginEntry, path: Path) -> bool:
    """Tell whether access to a path may be proposed.

    A plugin gets a path outside the project, or one that may hold a key, only if the user has named it.
    """
    own = [real(entry.data), *([] if entry.bare else [real(entry.candidate.path)])]
    if any(map(path.is_relative_to, own)) or any(map(is_credential_name, path.parts)):
        return False
    if entry.bare:
        return not path.name.endswith(SCRIPT_SUFFIXES)  # its script is readable anyway
    given = [value for value in (*entry.config.values(), *entry.settings.env.values()) if isinstance(value, str)]
    words = (word for value in given for word in (value, *re.findall(r'"([^"]+)"', value)))
    project = host.config.project
    if any(path == real(project / os.path.expanduser(word)) for word in words if "\0" not in word):
        return True
    return path.is_relative_to(project) and not may_hold_credentials(path.relative_to(project))
