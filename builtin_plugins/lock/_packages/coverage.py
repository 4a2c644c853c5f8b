"""Works out how much of each server's code agent.lock pins, and reports the gaps."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from agenthost.builtin_plugins.lock import _store as store
from agenthost.builtin_plugins.lock._file import lock_covers_packages, owner_of, read_table
from agenthost.builtin_plugins.lock._packages import PIN_PACKAGES, package_json, records
from agenthost.builtin_plugins.lock._packages.launchers import Unpinnable
from agenthost.builtin_plugins.lock._packages.lockable import LockableServer, as_lockable
from agenthost.builtin_plugins.lock._packages.records import TreePin
from agenthost.builtin_plugins.lock._store import Copy, pinned_copies
from agenthost.builtin_plugins.support.http import origin
from agenthost.builtin_plugins.support.processes import SCRIPT_SUFFIXES
from agenthost.builtin_plugins.support.wording import tool_names_text
from agenthost.hookspecs import Diagnostic, Fault, Host, PluginEntry, Server, ServerSpec

_INTERPRETER = r"(python[\d.]*|py|node|sh|bash|ruby|java)(\.exe)?"
_SHOWN_DIGEST = len("sha256:") + 12


class PinSnapshot:
    """The package pins as they were when the servers started, so that a tool which rewrites them gains nothing."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.read()

    def read(self) -> None:
        """Take the snapshot again, from the lock and the store as they are now."""
        self.pins = records.read_pins(self._host.config)
        self.copies = pinned_copies(self._host)
        self._lockable: dict[str, LockableServer | None] = {}

    def tree_for(self, entry: PluginEntry, spec: ServerSpec) -> tuple[LockableServer, TreePin] | None:
        """Return a server's request and its tree's pin, or None unless that pin matches its command line."""
        key = entry.server_key(spec)
        lockable = self._lockable.get(key)
        if not (lockable and lockable.spec is spec):
            lockable = self._lockable[key] = _lockable_or_none(self._host, entry, spec)
        if lockable and lockable.matches(self.pins.get(lockable.key)):
            return lockable, self.pins[lockable.key]
        return None


def _lockable_or_none(host: Host, entry: PluginEntry, spec: ServerSpec) -> LockableServer | None:
    try:
        return as_lockable(host, entry, spec)
    except Unpinnable:
        return None


def code_digest(host: Host, server: Server) -> str:
    """Return the digest of a server's code, from its tree, image or installed plugin. It is empty if unpinned."""
    spec, locked = server.spec, host.shared(PinSnapshot)
    if not spec.command:
        return ""
    found = locked.tree_for(server.entry, spec)
    if found:
        return found[1].digest
    copy = locked.copies.get(server.entry.id)
    if copy and copy.files == server.entry.candidate.path and _runs_file_in(copy.files, spec):
        tree = locked.pins.get(package_json.lock_key(copy.id))
        if tree and package_json.is_installed(tree, copy):
            return copy.digest + tree.digest
        return "" if has_loose_dependencies(copy) else copy.digest
    images = (word for word in spec.args if re.fullmatch(r"\w[\w./:-]*@sha256:[0-9a-f]{64}", word))
    return next(images, "").rpartition("@")[2] if _is_container(spec) else ""


def _is_container(spec: ServerSpec) -> bool:
    return Path(spec.command).stem in ("docker", "podman") and "run" in spec.args


def _runs_file_in(root: Path, spec: ServerSpec) -> bool:
    """Return whether a server's program, script or Python module is a file under `root`."""
    names = [spec.command] if os.path.dirname(spec.command) else []
    if re.fullmatch(_INTERPRETER, Path(spec.command).name):
        first = next((word for word in spec.args if not word.startswith("-")), "")
        module = first.partition(".")[0]
        if first and spec.args[spec.args.index(first) - 1] == "-m":
            names += [f"{module}.py", f"{module}/__init__.py", f"{module}/__main__.py"]
        else:
            names += [first, *[word for word in spec.args if word.endswith(SCRIPT_SUFFIXES)][:1]]
    paths = (os.path.join(spec.cwd, name) for name in names if "\0" not in name)
    return any(os.path.isfile(path) and Path(path).resolve().is_relative_to(root) for path in paths)


def has_loose_dependencies(copy: Copy) -> bool:
    """Return whether npm installed packages for a plugin that has no npm lockfile of its own."""
    if not (copy.dependencies and (copy.files / "node_modules").is_dir()):
        return False
    return not package_json.has_own_lockfile(store.read_inventory(copy.folder, "pinned"))


def _copies_of_enabled_plugins(host: Host) -> list[Copy]:
    return [copy for name, copy in host.shared(PinSnapshot).copies.items() if host.config.plugins[name].enabled]


def outdated_pins(host: Host) -> Iterator[Diagnostic]:
    """Report the pinned trees that no longer match their server's command line, or the installed dependencies."""
    pins, file = host.shared(PinSnapshot).pins, host.config.lock_path.name
    for server in host.servers.values():
        pin = pins.get(server.key)
        if pin and not host.shared(PinSnapshot).tree_for(server.entry, server.spec):
            message = (
                f"`{server.key}` has changed since {file} pinned `{' '.join(pin.request)}` for it, "
                "so its packages are not pinned. Run `agenthost lock`."
            )
            yield Diagnostic("error", message, plugin=server.entry.id)
    for copy in _copies_of_enabled_plugins(host):
        pin = pins.get(package_json.lock_key(copy.id))
        if pin and not package_json.is_installed(pin, copy):
            command = "sync" if package_json.matches_manifest(pin, copy) else "lock"
            message = f"its npm dependencies are not those that {file} pins. Run `agenthost {command}`."
            yield Diagnostic("error", message, plugin=copy.id)


def _not_yet_locked(host: Host) -> Iterator[tuple[str, str, bool]]:
    """Yield what `lock` would pin: the plugin's id, a description, and whether its main package is unversioned."""
    pins = host.shared(PinSnapshot).pins
    for server in host.servers.values():
        lockable = None if server.key in pins else _lockable_or_none(host, server.entry, server.spec)
        if lockable:
            package, floats = lockable.request.packages[0], lockable.request.is_floating
            what = f"`{package}` may be" if floats else f"what `{package}` depends on may be"
            yield server.entry.id, f"its packages are not locked, and {what} different at each start", floats
    for copy in _copies_of_enabled_plugins(host):
        is_wanted = PIN_PACKAGES.get(host.config.plugins[copy.id]) and has_loose_dependencies(copy)
        if is_wanted and package_json.lock_key(copy.id) not in pins:
            yield copy.id, "the dependencies in its package.json are not locked", False


def missing_pins(host: Host, locked: bool) -> Iterator[Diagnostic]:
    """Report the packages that are not locked. Under --locked they are errors, unless the lock predates them."""
    is_error = locked and lock_covers_packages(host.config)
    for name, clause, floats in _not_yet_locked(host):
        message = f"{clause}. `agenthost lock` would pin them."
        yield Diagnostic("error" if is_error else "warning" if floats else "info", message, plugin=name)


def _why_unpinned(host: Host, server: Server) -> str:
    """Explain why `lock` cannot pin a server's code. Return an empty string if it can."""
    spec, entry = server.spec, server.entry
    if not spec.command:
        return "it is a remote server" if spec.url else f"it uses the transport {spec.transport}"
    try:
        if as_lockable(host, entry, spec):
            return ""
    except Unpinnable as cause:
        return str(cause)
    if code_digest(host, server):
        return ""
    if entry.candidate.installed and _runs_file_in(entry.candidate.path, spec):  # its files are pinned
        return "" if PIN_PACKAGES.get(entry.settings) else "it has `pin_packages = false`"
    if _is_container(spec):
        return "a tag names its image. Name it as IMAGE@sha256:DIGEST"
    if _runs_file_in(entry.candidate.path, spec):
        return "it runs files that are used in place. Commit them with the project"
    place = "this machine" if os.path.dirname(spec.command) else "PATH"
    return f"it runs whichever `{Path(spec.command).name}` {place} has"


def unpinnable_code(host: Host) -> Iterator[Diagnostic]:
    """Report the servers and providers whose code `lock` cannot pin."""
    for server in host.servers.values():
        cause = _why_unpinned(host, server)
        if cause:
            whose = "its code" if server.key == server.entry.id else f"the code of `{server.key}`"
            yield Diagnostic("info", f"{whose} is not pinned: {cause}.", plugin=server.entry.id)
    for name, provider in host.providers.items():
        if provider.command and not (provider.plugin and host.plugins[provider.plugin].candidate.installed):
            yield Diagnostic("info", f"the program of the provider `{name}` is not pinned.")


def unreadable_trees(host: Host) -> Iterator[Diagnostic]:
    """Report the pinned trees whose files beside the lock are missing or altered."""
    for key, pin in host.shared(PinSnapshot).pins.items():
        try:
            records.load(host.config, key, pin)
        except Fault as fault:
            yield Diagnostic("error", str(fault), plugin=owner_of(key))


async def review(host: Host, entry: PluginEntry) -> dict[str, str]:
    """Say which code a plugin runs and which tools it offers, as agent.lock has them, for `show` and `check`."""
    if not (entry.plugin.servers or entry.plugin.hooks):
        return {}
    tools = {"tools": _describe_tools(host, entry)} if entry.plugin.servers else {}
    return {"code": _describe_code(host, entry), **tools}


def _describe_code(host: Host, entry: PluginEntry) -> str:
    copy = pinned_copies(host).get(entry.id)
    parts = [f"its own files ({copy.digest[:_SHOWN_DIGEST]})"] if copy else []
    pins = {key: pin for key, pin in records.read_pins(host.config).items() if owner_of(key) == entry.id}
    parts += [f"{pin.title} ({pin.digest[:_SHOWN_DIGEST]})" for pin in pins.values()]
    for spec in entry.plugin.servers:
        if entry.server_key(spec) not in pins:
            parts.append(f"`{spec.command}`, not pinned" if spec.command else f"remote, at {origin(spec.url)}")
    return "; ".join(parts) or "its own files, not pinned"


def _describe_tools(host: Host, entry: PluginEntry) -> str:
    pinned = [tools for key, tools in read_table(host.config, "tools").items() if owner_of(key) == entry.id]
    only = getattr(entry.settings, "only_tools", None)
    if only is None and not pinned:
        return "whichever it offers, as none is pinned"
    return tool_names_text(only if only is not None else [name for tools in pinned for name in tools])
