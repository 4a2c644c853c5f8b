"""Looks up NAME[@VERSION]@registry[#KIND] in the MCP registry, and turns it into a server's table or a bundle."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from agenthost.builtin_plugins.installers._registry import (
    NAME,
    VARIABLE,
    ListedServer,
    is_registry_setting,
    registry_setting,
    search,
)
from agenthost.builtin_plugins.support.json_data import object_at, objects_at, text_at
from agenthost.builtin_plugins.support.sources import (
    ResolvedSource,
    Variable,
    drop_unportable,
    fetch_zip,
    server_id,
    table_value,
    variable_name,
    wrapped_folder,
)
from agenthost.builtin_plugins.support.urls import is_http_url
from agenthost.hookspecs import Fault, Host, Json, Secrets, SourceRequest, Staged, UsageFault

PAGE_SECONDS = 10
MAX_PAGES = 20
KINDS = ("npm", "pypi", "mcpb", "remote", "oci")  # in order of preference: the first three can be locked
_SOURCE = re.compile(rf"(?P<name>(\w[\w.-]*/)?\w[\w.-]*)(@(?P<version>[^@#\s]+))?@{NAME}(#(?P<kind>\w+))?")
_USUAL_INDEX = r"(https://(registry\.npmjs\.org|pypi\.org(/simple)?)/?)?"
_OWN_OPTIONS = {"npm": ("-y", "--yes"), "pypi": (), "oci": ("run", "-i", "--interactive", "--rm")}


class Found(NamedTuple):
    """A server of the registry, and the one of its packages or remotes that was chosen."""

    listed: ListedServer
    kind: str
    form: Json  # the chosen package or remote
    source: str  # the source, with the server's full name and the kind


def is_registry_source(host: Host, source: str) -> bool:
    """Return whether a source is NAME@registry, while no marketplace feed has taken the name `registry`."""
    written = registry_setting(host)
    return bool(_SOURCE.fullmatch(source)) and (not written or is_registry_setting(NAME, written))


async def _find_server(registry: str, name: str, version: str) -> ListedServer:
    """Find a server in the registry. Its namespace may be left out, if only one server has that name."""
    results: list[ListedServer] = []
    text = name if "/" in name else f"/{name}"
    is_whole = await search(registry, text, version or "latest", results, MAX_PAGES, PAGE_SECONDS)
    named = (each for each in results if name.lower() in (each.name.lower(), each.name.partition("/")[2].lower()))
    found = {each.name: each for each in named if version in ("", "latest", text_at(each.server, "version"))}
    live = [listed for listed in found.values() if listed.status != "deleted"]
    if not found:
        what = f"no version {version} of it" if version else "no such server"
        raise Fault(f"the MCP registry has {what}. See `agenthost search {name.rpartition('/')[2]}`.")
    if not live:
        raise Fault("it was deleted from the MCP registry, as is done with spam and malware. Choose another.")
    if name in found:
        return found[name]
    if len(live) > 1 or not is_whole:
        names = ", ".join(f"{listed.name}@{NAME}" for listed in live)
        raise Fault(f"several publishers may have a server of that name. Name one in full: {names}.")
    return live[0]


def _usable_forms(server: Json) -> dict[str, Json]:
    """Return a server's first usable package or remote of each kind, in order of preference.

    A package that serves HTTP is not usable, since it would have to be started by hand.
    """
    forms: dict[str, Json] = {}
    for package in objects_at(server, "packages"):
        if text_at(object_at(package, "transport"), "type") in ("", "stdio"):
            forms.setdefault(text_at(package, "registryType"), package)
    for transport in ("streamable-http", "sse"):
        for remote in objects_at(server, "remotes"):
            if remote.get("type") == transport:
                forms.setdefault("remote", remote)
    return {kind: forms[kind] for kind in KINDS if kind in forms}


def _not_installable_fault(server: Json) -> Fault:
    kinds = [
        f"{text_at(package, 'registryType')} over {text_at(object_at(package, 'transport'), 'type') or 'stdio'}"
        for package in objects_at(server, "packages")
    ]
    page = (
        text_at(server, "websiteUrl")
        or text_at(object_at(server, "repository"), "url")
        or "its publisher's instructions"
    )
    return Fault(
        f"it comes only as {', '.join(kinds) or 'source code'}, and `add` takes npm, pypi, oci and mcpb packages over "
        f"stdio, and remotes. Write its [servers] table by hand: see {page}"
    )


async def _look_up(host: Host, source: str, pinned_version: str = "") -> Found:
    """Find the server that a source names, and choose its package or remote."""
    parts, registry = _SOURCE.fullmatch(source), host.hook.registry_url(host=host)
    if not (parts and registry):
        raise Fault(f"the MCP registry is off. See `[marketplaces] {NAME}`, {VARIABLE} and `agenthost extensions`.")
    await host.require_trust()
    listed = await _find_server(registry, parts["name"], parts["version"] or pinned_version)
    forms = _usable_forms(listed.server)
    if not forms:
        raise _not_installable_fault(listed.server)
    kind = parts["kind"] or next(iter(forms))
    if kind not in forms:
        raise Fault(f"it does not come as `{kind}`, but as {', '.join(forms)}.")
    version = f"@{parts['version']}" if parts["version"] else ""
    return Found(listed, kind, forms[kind], f"{listed.name}{version}@{NAME}#{kind}")


async def resolve(host: Host, source: str, id: str | None = None, arguments: Sequence[str] = ()) -> ResolvedSource:
    """Turn a registry source into a `[servers]` table or a bundle's source, with the typed `id` and `arguments`."""
    listed, kind, form, full_source = await _look_up(host, source)
    if arguments and kind in ("remote", "mcpb"):
        raise UsageFault(f"`{listed.name}` comes as {kind}, which takes no arguments.")
    notes = [f"{listed.name} {text_at(listed.server, 'version')}: {text_at(listed.server, 'description')[:300]}"]
    if listed.status == "deprecated":
        notes.append("its publisher has deprecated it.")
    notes += [
        f"it also comes as {listed.name}@{NAME}#{other}" for other in _usable_forms(listed.server) if other != kind
    ]
    id = id or server_id(listed.name.removeprefix("io.github."))
    if kind == "mcpb":
        return ResolvedSource(full_source, notes=notes)
    inputs = Inputs(id, host.secrets)
    if arguments:  # typed arguments replace those that the user would have to supply
        fixed = [spec for spec in objects_at(form, "packageArguments") if text_at(spec, "value")]
        form = form | {"packageArguments": fixed}
    written = _remote_table(form, inputs) if kind == "remote" else _package_table(form, inputs)
    written["args"] = [*written.get("args", ()), *arguments]
    table = {key: value for key, value in written.items() if value}
    return ResolvedSource(id=id, table=table, notes=notes + inputs.notes)


async def stage_bundle(request: SourceRequest, host: Host) -> Staged:
    """Download and unpack a server's MCP bundle, and check it against the registry's hash."""
    found = await _look_up(host, request.source, (request.pin or {}).get("version", ""))
    if found.kind != "mcpb":
        raise Fault(f"that is a server, and no plugin. Remove its table, and run `agenthost add {request.source}`.")
    url, sha256 = text_at(found.form, "identifier"), text_at(found.form, "fileSha256")
    if not (is_http_url(url) and sha256):
        raise Fault("its bundle has no web address with a `fileSha256`, so it cannot be checked. Tell its publisher.")
    lost = await fetch_zip(host, url, request.into, sha256)
    pin = {"version": text_at(found.listed.server, "version")}
    staged = Staged(wrapped_folder(request.into), f"{NAME}:{found.listed.name}", pin, found.source)
    return drop_unportable(host, request, staged, lost)


class Inputs:
    """Converts one server's arguments, variables and headers into values. `notes` explains each variable."""

    def __init__(self, id: str, secrets: Secrets) -> None:
        self._id, self._secrets = id, secrets
        self.notes: list[str] = []

    def _add_note(self, name: str, lead: str, spec: Json) -> None:
        """Add a note that explains an input to the user, starting with the words in `lead`."""
        choices = spec.get("choices")
        one_of = f"One of: {', '.join(map(str, choices))}" if isinstance(choices, list) and choices else ""
        self.notes.append(f"{lead} {name}. {text_at(spec, 'description')[:200]} {one_of}".strip())

    def _user_variable(self, name: str, spec: Json) -> Variable:
        """Return a variable for the user to set, and add a note about it."""
        default = None if spec.get("isSecret") else text_at(spec, "default") or None
        self._add_note(name, "set" if default is None else "you may set", spec)
        return Variable(name, default)

    def fill_template(self, template: str, variables: Json, key: str) -> str | Json:
        """Fill the `{name}` placeholders of a template with fixed values, or with variables for the user to set."""
        parts: list[str | Variable] = []
        for place, piece in enumerate(re.split(r"\{([^{}]+)\}", template)):
            spec = object_at(variables, piece)
            if place % 2 == 0:
                parts.append(piece)
            elif piece in variables:
                parts.append(text_at(spec, "value") or self._user_variable(variable_name(self._id, piece), spec))
            else:
                parts.append(f"{{{piece}}}")
        return table_value(parts, variable_name(self._id, key), self.notes, self._secrets)

    def value(self, spec: Json, key: str, variable: str) -> str | Json | None:
        """Convert one input into a value for the table. Return None if it is optional, and has no value."""
        template, variables = text_at(spec, "value"), object_at(spec, "variables")
        if template and spec.get("isSecret"):  # publishers often leave a secret's placeholder undeclared
            variables = {name: {"isSecret": True} for name in re.findall(r"\{(\w+)\}", template)} | variables
        if template:
            return self.fill_template(template, variables, key)
        if text_at(spec, "default") and not spec.get("isSecret"):
            return text_at(spec, "default")
        if spec.get("isRequired"):
            return table_value([self._user_variable(variable, spec)], variable, self.notes, self._secrets)
        self._add_note(key, "left out, as it is optional:", spec)
        return None

    def named_values(self, specs: list[Json], *, are_variables: bool) -> Json:
        """Convert a list of environment variables or headers into a table of values."""
        values = {}
        for spec in (spec for spec in specs if text_at(spec, "name")):
            name = spec["name"]
            variable = name if are_variables and name.isidentifier() else variable_name(self._id, name)
            values[name] = self.value(spec, name, variable)
        return {name: value for name, value in values.items() if value is not None}

    def arguments(self, specs: list[Json], given: tuple[str, ...] = ()) -> list[Any]:
        """Convert a list of arguments into a command line's words, without the options in `given`."""
        words: list[Any] = []
        for spec in specs:
            option = text_at(spec, "name") if spec.get("type") == "named" else ""
            key = option or text_at(spec, "valueHint") or "argument"
            if (option or text_at(spec, "value")) in given:
                continue
            if option and spec.get("format") == "boolean" and not text_at(spec, "value"):
                words += [option] if spec.get("isRequired") or spec.get("default") == "true" else []
                continue
            value = self.value(spec, key, variable_name(self._id, key))
            if value is not None:
                words += [option, value] if option else [value]
        return words


def _remote_table(remote: Json, inputs: Inputs) -> Json:
    """Build the `[servers]` table for a remote server."""
    if not text_at(remote, "url").startswith(("https://", "http://", "{")):
        raise Fault("its remote has no web address.")
    return {
        "url": inputs.fill_template(remote["url"], object_at(remote, "variables"), "URL"),
        "transport": "sse" if remote.get("type") == "sse" else None,
        "headers": inputs.named_values(objects_at(remote, "headers"), are_variables=False),
    }


def _package_table(package: Json, inputs: Inputs) -> Json:
    """Build the `[servers]` table that runs a package with npx, uvx or docker."""
    kind, name, version, index = (
        text_at(package, key) for key in ("registryType", "identifier", "version", "registryBaseUrl")
    )
    if not re.fullmatch(r"@?\w[\w./:@\[\],-]*", name) or not re.fullmatch(r"[\w.+!-]*", version):
        raise Fault(f"its {kind} package has no usable name and version.")
    options = inputs.arguments(objects_at(package, "runtimeArguments"), _OWN_OPTIONS[kind])
    arguments = inputs.arguments(objects_at(package, "packageArguments"))
    env = inputs.named_values(objects_at(package, "environmentVariables"), are_variables=True)
    if kind == "oci":
        site = re.sub(r"^https?://((index\.)?docker\.io)?|/$", "", index)
        image = f"{site}/{name}" if site and not name.startswith(f"{site}/") else name
        image += f":{version}" if version and not re.search("[:@]", name.rpartition("/")[2]) else ""
        passed = [word for variable in env for word in ("-e", variable)]
        return {"command": "docker", "args": ["run", "-i", "--rm", *options, *passed, image, *arguments], "env": env}
    if not re.fullmatch(_USUAL_INDEX, index):  # in the default index, this name may be another package
        options = [f"--registry={index}" if kind == "npm" else f"--index={index}", *options]
    if version and version != "latest":
        name += f"@{version}" if kind == "npm" else f"=={version}"
    command, first = ("npx", ["-y"]) if kind == "npm" else ("uvx", [])
    if "--from" in options or "--package" in options or "-p" in options:  # the name is then that of a program
        name = text_at(package, "identifier")
    return {"command": command, "args": [*first, *options, name, *arguments], "env": env}
