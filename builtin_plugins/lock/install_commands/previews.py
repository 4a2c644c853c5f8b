"""Lists the tools of a server's next version, before the person has agreed to it.

Its code is not accepted yet. So it is installed in a temporary folder with no install script, and runs in a sandbox
that has no network and can write only there. Where that is not possible, it does not run.
"""

import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from agenthost.builtin_plugins.lock._packages import launcher_of, managers, package_json
from agenthost.builtin_plugins.lock._packages.lockable import lockable_servers, registry_for
from agenthost.builtin_plugins.lock._packages.locking import Plan
from agenthost.builtin_plugins.lock._packages.records import Tree
from agenthost.builtin_plugins.lock._store import Pin
from agenthost.builtin_plugins.lock._tools import Preview
from agenthost.builtin_plugins.lock.install_commands.accepting import PluginChange
from agenthost.builtin_plugins.lock.install_commands.drafts import Draft
from agenthost.builtin_plugins.support.sandboxing import SWITCH
from agenthost.builtin_plugins.support.terminal import progress
from agenthost.hookspecs import Fault, Host, Json, Options, PluginEntry, ServerSpec
from agenthost.host import explain, open_host, private_folder


class Update(NamedTuple):
    """The move of one plugin or server to newer content, which has changed nothing yet."""

    entry: PluginEntry  # as it will be
    packages: Plan
    draft: Draft | None  # None for a server, and for a plugin that is used in place
    dependencies: bool  # whether npm runs for the draft
    old_pin: Pin | None
    change: PluginChange | None  # None if the plugin's own files stay the same


async def preview_servers(host: Host, update: Update) -> dict[str, Preview | str]:
    """Return, by each server's key, what it would offer after the update, or else why that is not known."""
    previews: dict[str, Preview | str] = {}
    for position, declared in enumerate(update.entry.plugin.servers):
        key = update.entry.server_key(declared)
        if not declared.command:
            previews[key] = "it is a remote server."
            continue
        if os.environ.get(SWITCH) == "off":
            previews[key] = f"{SWITCH} is off."
            continue
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary,
            progress(f"Listing the new tools of {key}"),
        ):
            scratch = Path(temporary).resolve()
            try:
                entry = await _scratch_entry(host, update, scratch)
                spec = await _bound_spec(host, entry, entry.plugin.servers[position], update.packages, scratch)
                previews[key] = await _list_tools(host, key, entry, spec, scratch)
            except (Fault, OSError) as error:
                cause = host.secrets.mask(explain(error)).partition("\n")[0]
                previews[key] = f"it did not start in a sandbox with no network: {cause}"
    return previews


async def _scratch_entry(host: Host, update: Update, scratch: Path) -> PluginEntry:
    """Return the plugin with an empty data folder, and with a copy of its new files if it has any."""
    entry, draft = replace(update.entry, data=private_folder(scratch / "data")), update.draft
    if not (draft and draft.copy):
        return entry
    copy = draft.copy._replace(folder=scratch)
    shutil.copytree(draft.copy.files, copy.files, symlinks=True)
    if update.dependencies and draft.needs_npm:
        await package_json.install(host, copy, draft.files, draft.tree, confined=True)
    moved = host.entry(host.inspect(replace(entry.candidate, path=copy.files)))
    return replace(entry, plugin=moved.plugin, candidate=moved.candidate)


async def _bound_spec(host: Host, entry: PluginEntry, declared: ServerSpec, plan: Plan, scratch: Path) -> ServerSpec:
    """Return a server's spec as it would run. Its packages, if it has any, are installed in `scratch`."""
    spec, key = host.bind(entry, declared), entry.server_key(declared)
    if Path(spec.cwd).is_relative_to(entry.data):
        private_folder(Path(spec.cwd))
    server = next((server for server in lockable_servers(host, entry) if server.key == key), None)
    tree = plan.tree_of(key)
    if not (server and tree):
        if launcher_of(spec.command):
            raise Fault("its packages are not locked.")
        return spec
    folder = private_folder(scratch / "packages")
    without_scripts = Tree(tree.pin._replace(scripts=[]), tree.files)
    await managers.install_into(folder, without_scripts, server.request, registry_for(host, server))
    return managers.direct_spec(server, folder)


def _sandbox(host: Host, entry: PluginEntry, scratch: Path) -> Json:
    """Make a `sandbox` table that can read what the server's own can reach, or else what it seems to need."""
    own = getattr(entry.settings, "sandbox", None)
    proposal = host.hook.propose_sandbox(entry=entry, host=host)
    grants = vars(own) if own else proposal.table if proposal else {}
    paths = [*grants.get("read", ()), *grants.get("write", ()), *([] if entry.bare else [str(entry.candidate.path)])]
    readable = [path for path in paths if host.config.resolve(path).exists()]
    readable = [path for path in readable if not host.config.resolve(path).is_relative_to(scratch)]
    return {"network": False, "read": readable, "write": [str(scratch)]}


async def _list_tools(outer: Host, key: str, entry: PluginEntry, spec: ServerSpec, scratch: Path) -> Preview:
    """Start a server in a host that has nothing else, under an id that no lock and no data folder has."""
    id = f"preview-{os.urandom(4).hex()}"
    table: Json = {"command": spec.command, "args": list(spec.args), "env": dict(spec.env), "cwd": spec.cwd}
    table |= {"start_timeout": entry.settings.start_timeout, "sandbox": _sandbox(outer, entry, scratch)}
    disabled = [*outer.config.extensions.get("disable", ()), "lazy-start"]  # which would cache its tools
    team = {"servers": {id: table}, "extensions": {"disable": disabled}, "discovery": {"roots": []}}
    with outer.variant({"team": team, "local": {}, "user": {}}) as project:
        config = replace(project.config, trusted=True)
    async with open_host(config, options=Options(keep_going=True)) as host:
        host.resources.callback(shutil.rmtree, host.plugins[id].data, ignore_errors=True)
        await host.start()
        server = host.servers.get(id)
        if server is None or server.state != "ready":
            raise Fault(server.error.partition(": ")[2] if server else "its settings are not valid.")
        return Preview(key, entry, outer.secrets.mask(dict(server.tools)), outer.secrets.mask(server.details))
