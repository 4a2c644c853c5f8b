"""The registry's part of `add NAME[@VERSION]@registry[#KIND]`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from agenthost.builtin_plugins.installers._common.fields import table, tables, text
from agenthost.builtin_plugins.installers._common.templates import server_id
from agenthost.builtin_plugins.installers.registry.api import Listed, pages
from agenthost.builtin_plugins.installers.registry.location import NAME, VARIABLE, configured, is_registry, location
from agenthost.builtin_plugins.installers.registry.tables import Inputs, package_table, remote_table
from agenthost.hookspecs import Fault, Host, Json, UsageFault

PAGE_SECONDS = 10
MAX_PAGES = 20
KINDS = ("npm", "pypi", "mcpb", "remote", "oci")  # in order of preference: the first three can be locked
_SOURCE = re.compile(rf"(?P<name>(\w[\w.-]*/)?\w[\w.-]*)(@(?P<version>[^@#\s]+))?@{NAME}(#(?P<kind>\w+))?")


class Resolved(NamedTuple):
    id: str
    table: Json  # empty for a bundle
    notes: list[str]
    source: str = ""  # of a bundle, which is installed as a plugin


class Found(NamedTuple):
    listed: Listed
    kind: str
    form: Json  # its package or remote of that kind
    source: str  # with its full name and its kind


def is_registry_source(host: Host, source: str) -> bool:
    written = configured(host)
    return bool(_SOURCE.fullmatch(source)) and (not written or is_registry(NAME, written))


async def _find(registry: str, name: str, version: str) -> Listed:
    """A name without its namespace will do where only one server has it."""
    found: dict[str, Listed] = {}
    search, cursor = name if "/" in name else f"/{name}", ""
    async for page in pages(registry, search, version or "latest", most=MAX_PAGES, seconds=PAGE_SECONDS):
        cursor = page.cursor
        for listed in page.servers:
            is_named = name.lower() in (listed.name.lower(), listed.name.partition("/")[2].lower())
            if is_named and version in ("", "latest", text(listed.server, "version")):
                found[listed.name] = listed
    live = [listed for listed in found.values() if listed.status != "deleted"]
    if not found:
        what = f"no version {version} of it" if version else "no such server"
        raise Fault(f"the MCP registry has {what}. See `agenthost search {name.rpartition('/')[2]}`.")
    if not live:
        raise Fault("it was deleted from the MCP registry, as is done with spam and malware. Choose another.")
    if name in found:
        return found[name]
    if len(live) > 1 or cursor:
        names = ", ".join(f"{listed.name}@{NAME}" for listed in live)
        raise Fault(f"several publishers may have a server of that name. Name one in full: {names}.")
    return live[0]


def _forms(server: Json) -> dict[str, Json]:
    """The first of each kind that can be used. A package that serves HTTP would have to be started by hand."""
    forms: dict[str, Json] = {}
    for package in tables(server, "packages"):
        if text(table(package, "transport"), "type") in ("", "stdio"):
            forms.setdefault(text(package, "registryType"), package)
    for transport in ("streamable-http", "sse"):
        for remote in tables(server, "remotes"):
            if remote.get("type") == transport:
                forms.setdefault("remote", remote)
    return {kind: forms[kind] for kind in KINDS if kind in forms}


def _unusable(server: Json) -> Fault:
    kinds = [
        f"{text(package, 'registryType')} over {text(table(package, 'transport'), 'type') or 'stdio'}"
        for package in tables(server, "packages")
    ]
    page = text(server, "websiteUrl") or text(table(server, "repository"), "url") or "its publisher's instructions"
    return Fault(
        f"it comes only as {', '.join(kinds) or 'source code'}, and `add` takes npm, pypi, oci and mcpb packages over "
        f"stdio, and remotes. Write its [servers] table by hand: see {page}"
    )


async def look_up(host: Host, source: str, pinned_version: str = "") -> Found:
    parts, registry = _SOURCE.fullmatch(source), location(host)
    if not (parts and registry):
        raise Fault(f"the MCP registry is off. See `[marketplaces] {NAME}`, {VARIABLE} and `agenthost extensions`.")
    await host.require_trust()
    listed = await _find(registry, parts["name"], parts["version"] or pinned_version)
    forms = _forms(listed.server)
    if not forms:
        raise _unusable(listed.server)
    kind = parts["kind"] or next(iter(forms))
    if kind not in forms:
        raise Fault(f"it does not come as `{kind}`, but as {', '.join(forms)}.")
    version = f"@{parts['version']}" if parts["version"] else ""
    return Found(listed, kind, forms[kind], f"{listed.name}{version}@{NAME}#{kind}")


async def resolve(host: Host, source: str, id: str | None = None, arguments: Sequence[str] = ()) -> Resolved:
    """`id` and `arguments` are what the person typed."""
    listed, kind, form, full_source = await look_up(host, source)
    if arguments and kind in ("remote", "mcpb"):
        raise UsageFault(f"`{listed.name}` comes as {kind}, which takes no arguments.")
    notes = [f"{listed.name} {text(listed.server, 'version')}: {text(listed.server, 'description')[:300]}"]
    if listed.status == "deprecated":
        notes.append("its publisher has deprecated it.")
    notes += [f"it also comes as {listed.name}@{NAME}#{other}" for other in _forms(listed.server) if other != kind]
    id = id or server_id(listed.name.removeprefix("io.github."))
    if kind == "mcpb":
        return Resolved(id, {}, notes, full_source)
    inputs = Inputs(id)
    if arguments:  # they stand in for those that it would ask for
        fixed = [spec for spec in tables(form, "packageArguments") if text(spec, "value")]
        form = form | {"packageArguments": fixed}
    written = remote_table(form, inputs) if kind == "remote" else package_table(form, inputs)
    written["args"] = [*written.get("args", ()), *arguments]
    return Resolved(id, {key: value for key, value in written.items() if value}, notes + inputs.notes)
