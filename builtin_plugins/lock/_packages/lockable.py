"""Finds the servers whose packages can be locked, and runs npm and uv with a server's registry settings."""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from agenthost.builtin_plugins.lock._packages import PIN_PACKAGES, launcher_of
from agenthost.builtin_plugins.lock._packages.launchers import Request, Unpinnable, parse
from agenthost.builtin_plugins.lock._packages.records import TreePin, read_file, read_pins
from agenthost.builtin_plugins.support.json_data import load_json
from agenthost.builtin_plugins.support.programs import npm_environment, run_program
from agenthost.hookspecs import Fault, PluginEntry, Project, Reference, ServerSettings, ServerSpec

# A server's `env` may come from a plugin that is not accepted yet, so only these variables are passed on.
_REGISTRY_VARIABLES = (
    r"(?i)npm_config_(registry|@.+:registry|//.+)|NPM_TOKEN|UV_(INDEX.*|DEFAULT_INDEX|EXTRA_INDEX_URL)"
)


class LockableServer(NamedTuple):
    """A server that runs through npx or uvx, with the packages that it requests."""

    key: str
    entry: PluginEntry
    spec: ServerSpec
    request: Request

    def matches(self, pin: TreePin | None) -> bool:
        """Return whether a pin was made for this server's command line."""
        return pin is not None and (pin.installer, pin.request) == (self.request.installer, self.request.words)


def _bind_leniently(host: Project, entry: PluginEntry, declared: ServerSpec) -> ServerSpec:
    """Fill in a server's references as far as possible, so that a missing setting does not prevent locking it."""
    with suppress(Fault):
        return host.bind(entry, declared)
    args = list(declared.args)
    for position, arg in enumerate(entry.settings.args if isinstance(entry.settings, ServerSettings) else ()):
        if isinstance(arg, Reference):  # it may name the registry
            with suppress(Fault):
                args[position] = host.secrets.resolve(arg, "args", f"argument {position + 1}")
    return replace(declared, args=tuple(args))


def as_lockable(host: Project, entry: PluginEntry, spec: ServerSpec) -> LockableServer | None:
    """Return a bound server's package request, or None if it uses no launcher. Raise `Unpinnable` with the reason."""
    request = parse(spec.command, spec.args)
    if request is None:
        return None
    if not PIN_PACKAGES.get(entry.settings):
        raise Unpinnable("it has `pin_packages = false`")
    if entry.bare:
        declared = entry.plugin.servers[0]
        parse(declared.command, declared.args)  # raises if a reference names the package
    if host.secrets.mask(request.words) != request.words:
        raise Unpinnable("its package is named by a secret")
    server = LockableServer(entry.server_key(spec), entry, spec, request)
    is_bare_name = request.installer == "npm" and not request.program and request.packages[0] == request.name
    is_own = is_bare_name and _is_provided_locally(request.name, Path(spec.cwd or entry.candidate.path))
    if is_own and not server.matches(read_pins(host.config).get(server.key)):
        raise Unpinnable(f"npx takes `{request.name}` from the node_modules of its own folder")
    return server


def _is_provided_locally(name: str, cwd: Path) -> bool:
    """Return whether npx would find a package in `cwd` or above, and so would not take the registry's."""
    for folder in (cwd, *cwd.parents):
        with suppress(Fault, ValueError, TypeError, AttributeError):
            manifest = load_json(read_file(folder / "package.json"))
            parts = (manifest.get(part, {}) for part in ("dependencies", "devDependencies", "bin"))
            if name == manifest.get("name") or any(isinstance(part, dict) and name in part for part in parts):
                return True
        if os.path.lexists(folder / "node_modules" / ".bin" / name):
            return True
    return False


def lockable_servers(host: Project, entry: PluginEntry) -> Iterator[LockableServer]:
    """Yield each of a plugin's servers whose packages can be locked."""
    for declared in entry.plugin.servers:
        if launcher_of(declared.command) or "$" in declared.command:
            with suppress(Unpinnable):
                server = as_lockable(host, entry, _bind_leniently(host, entry, declared))
                if server:
                    yield server


@dataclass(frozen=True)
class Registry:
    """Runs npm or uv with one server's registry settings, on top of the user's own, and none of their other keys."""

    options: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    npmrc: Path | None = None  # the project's
    show: Callable[[str], None] = field(default=lambda _: None, repr=False)  # the repr is used as a cache key

    async def run(self, command: Sequence[str], folder: Path, **variables: str) -> str:
        """Run npm or uv with these further environment variables, and return its standard output."""
        if command[0] == "npm":
            env = npm_environment()
        else:
            env = {name: value for name, value in os.environ.items() if name.startswith(("UV_", "XDG_", "NETRC"))}
            env |= {"UV_NO_PROGRESS": "1", "NO_COLOR": "1"}
        given = {**self.env, **variables}
        overridden = set(map(str.upper, given))
        env = {name: value for name, value in env.items() if name.upper() not in overridden} | given
        npmrc = self.npmrc if command[0] == "npm" else None
        try:
            if npmrc:
                shutil.copyfile(npmrc, folder / ".npmrc")
            output = await run_program(command, folder, env, show=self.show)
        finally:
            if npmrc:  # it may hold a token, and a sandbox sees the tree
                (folder / ".npmrc").unlink(missing_ok=True)
        return output.decode(errors="replace").replace("\r\n", "\n")


def registry_for(host: Project, server: LockableServer, show: Callable[[str], None] = lambda _: None) -> Registry:
    """Gather a server's registry settings.

    Raise `Fault` if its registry is an unset reference: in the default registry, the name may be another package.
    """
    for option in server.request.unresolved_sources:
        raise Fault(f"its registry is given as `{option}`, which has no value. Set that, and try again.")
    written = {
        name: value for name, value in server.entry.settings.env.items() if re.fullmatch(_REGISTRY_VARIABLES, name)
    }
    env = {name: host.secrets.resolve(value, name, f"env `{name}`") for name, value in written.items()}
    env |= {name: value for name, value in server.spec.env.items() if re.fullmatch(_REGISTRY_VARIABLES, name)}
    # uv checks a hash only as it downloads. Servers that uvx starts run from its usual cache, and may have changed it.
    env["UV_CACHE_DIR"] = str(host.folders.cache.parent / "uv")
    npmrc = server.entry.candidate.path / ".npmrc"
    return Registry(server.request.sources, env, npmrc if server.entry.bare and npmrc.is_file() else None, show)
