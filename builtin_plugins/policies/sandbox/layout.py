"""Works out the files and variables that a confined process gets, as its `sandbox` table asks."""

import os
import stat
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from agenthost.builtin_plugins.policies.sandbox.file_view import Access, FileView
from agenthost.builtin_plugins.policies.sandbox.home import private_home
from agenthost.builtin_plugins.policies.sandbox.installations import Installations, uv_pythons
from agenthost.builtin_plugins.policies.sandbox.paths import links_to, real, repository_root
from agenthost.builtin_plugins.support.files import DEPENDENCY_FOLDERS, ignore_local_files, is_guarded_name
from agenthost.builtin_plugins.support.processes import base_environment
from agenthost.builtin_plugins.support.sandboxing import Program, Sandbox
from agenthost.hookspecs import Fault, Host
from agenthost.host import explain, private_folder, user_config, write_atomically

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/etc/resolv.conf", "/sys/devices/system/cpu"),
    *("/nix/store", "/gnu/store", "/home/linuxbrew/.linuxbrew"),
    *("/System/Library", "/System/Cryptexes", "/Library", "/Applications/Xcode.app", "/opt/homebrew"),
    *("/private/var/db/timezone", "/private/var/select"),
)
# The machine's own /tmp and /run are never shown, because a socket can be used even through a read-only mount.
_PRIVATE: Mapping[str, Access] = {"/tmp": "scratch", "/run": "hidden"}
# Each of these replaces a program's CAs. NODE_EXTRA_CA_CERTS adds to Node's own.
CA_BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "AWS_CA_BUNDLE")
_CERTIFICATES = (*CA_BUNDLES, "NODE_EXTRA_CA_CERTS", "SSL_CERT_DIR")
_CACHES = {"XDG_CACHE_HOME": "cache", "XDG_DATA_HOME": "share", "XDG_STATE_HOME": "state", "npm_config_cache": "npm"}
_OFFLINE = {"UV_OFFLINE": "1", "npm_config_offline": "true"}
_EMPTY_LOCK = "# Written by agenthost. `agenthost lock` fills it in.\nversion = 1\n"
MAX_HIDDEN_FILES = 1000


async def lay_out(host: Host, program: Program, sandbox: Sandbox) -> tuple[FileView, dict[str, str]]:
    """Return the files that a program will see, and its variables. Raises `Fault` if the table is wrong."""
    command, data, env = program.command, program.data, program.env
    inherited, folder = base_environment(), real(program.cwd or host.config.project)
    search_path = env.get("PATH") or inherited["PATH"]
    personal = (real(Path.home()), host.config.project)
    programs = Installations(search_path, folder, personal)
    if not programs.find(command[0]):
        raise Fault(f"the command `{command[0]}` was not found, or is not executable. Install it, or correct it.")
    programs.follow(command[0])

    grants = _granted_paths(host, sandbox)
    view = _base_view(host, grants, personal)
    # The shell does the model's bidding. A server may need its project's .env, unless its tokens are brokered.
    if sandbox.broker or not program.plugin:
        guarded = await anyio.to_thread.run_sync(_guarded_files, host, view)
        for path in {*guarded} - set(map(real, grants)):
            view.hide(path)
    view.links |= programs.links
    certificates = (Path(inherited[name]).absolute() for name in _CERTIFICATES if inherited.get(name))
    for path in (*sorted(programs.paths), *program.readable, *certificates):
        view.show(path)
    view.set(private_folder(data), "write")
    if not view.shows(folder):
        view.set(folder, "hidden")
    _protect_project(host, view)

    env = {
        **({} if view.shows(real(Path.home())) else {"HOME": str(await private_home(host, view, data))}),
        **{name: str(data / ".sandbox" / leaf) for name, leaf in _CACHES.items()},
        **({} if sandbox.network else _OFFLINE),
        **env,
    }
    if "uv" in programs.names:  # it would look for its Pythons under XDG_DATA_HOME
        env["PATH"] = os.pathsep.join([search_path, *(str(python.parent) for python in uv_pythons())])
    return view, env


def _guarded_files(host: Host, view: FileView) -> list[Path]:
    """List what may hold credentials, in the granted parts of the project and at the top of the home folder."""
    projects = {real(host.config.project), host.config.workspace_root}
    pending = [
        path for path in {*projects, *view.mounts} if view.shows(path) and any(map(path.is_relative_to, projects))
    ]
    home = real(Path.home())
    found = [path for path in home.iterdir() if _is_guarded(path.name)] if view.shows(home) and home.is_dir() else []
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.name in DEPENDENCY_FOLDERS:  # what is in these is public, such as certifi's cacert.pem
                    continue
                if _is_guarded(entry.name):
                    found.append(Path(entry.path))
                elif entry.is_dir(follow_symlinks=False):
                    pending.append(Path(entry.path))
        if len(found) > MAX_HIDDEN_FILES:
            raise Fault(f"more than {MAX_HIDDEN_FILES:,} files would be hidden as credentials. Grant narrower paths.")
    # `python -m venv .env` makes a folder with such a name.
    return [real(path) for path in found if not os.path.exists(path / "pyvenv.cfg")]


def _is_guarded(name: str) -> bool:
    return name != ".git" and is_guarded_name(name)


def _granted_paths(host: Host, sandbox: Sandbox) -> dict[Path, Access]:
    """Check the table's `read` and `write` paths, and return each with its access, without resolving links.

    A missing `write` folder is created.
    """
    config = host.config
    grants: dict[Path, Access] = {}
    grants |= {config.project / os.path.expanduser(path): "read" for path in sandbox.read}
    grants |= {config.project / os.path.expanduser(path): "write" for path in sandbox.write}
    # A link in these folders may have come with a clone, or have been planted by the process's last run.
    untrusted_folders = [config.project, *(real(path) for path, access in grants.items() if access == "write")]
    for path, access in grants.items():
        for link in links_to(path):
            if any(folder in link.parents and not real(path).is_relative_to(folder) for folder in untrusted_folders):
                raise Fault(f"`sandbox.{access}`: {link} is a link to {real(link)}. If that is meant, name it instead.")
    for path, access in sorted(grants.items(), key=lambda grant: grant[1] == "read"):
        try:
            if access == "write" and not (path.suffix or path.exists()):
                path.mkdir(parents=True, exist_ok=True)
            path.stat()
        except (OSError, ValueError) as error:
            raise Fault(f"`sandbox.{access}`: {explain(error)}. Create it, or correct {config.path.name}.") from None
    return grants


def _base_view(host: Host, grants: Mapping[Path, Access], personal: Sequence[Path]) -> FileView:
    """Build the view that every sandbox starts from: system folders and granted paths, and no `personal` folder."""
    view, granted = FileView(), FileView()
    for name in _SYSTEM:
        view.show(Path(name))
    if os.geteuid() == 0:  # root owns the system's secrets, and so needs no capability to read them
        for path in host.shared(_system_secrets):
            view.hide(path)
    view.mounts |= {real(name): access for name, access in _PRIVATE.items() if os.path.isdir(name)}
    for path, access in grants.items():
        granted.set(path, access)
    for folder in personal:  # either may lie in a system folder, as /usr/src/app does
        if folder.is_dir() and str(folder) not in (*_SYSTEM, *_PRIVATE):
            view.set(folder, granted.access(folder))
    view.links.update(links_to(Path.home()))
    for path, access in grants.items():
        view.set(path, access)
    view.mounts |= {Path("/proc"): "proc", Path("/dev"): "dev"}
    for folder in (host.folders.state, host.folders.cache.parent):
        view.set(private_folder(folder), "hidden")
    return view


def _system_secrets(host: Host) -> list[Path]:
    return list(_unreadable_to_others(Path("/etc")))


def _unreadable_to_others(folder: Path) -> Iterator[Path]:
    """Yield the files and folders under a folder whose permissions do not let every user read them."""
    for entry in os.scandir(folder):
        if not entry.is_symlink():
            if not entry.stat().st_mode & stat.S_IROTH:
                yield Path(entry.path)
            elif entry.is_dir():
                yield from _unreadable_to_others(Path(entry.path))


def _make_empty_lock(host: Host, path: Path) -> None:
    """Write a lock that pins nothing, unless there is one."""
    if not path.exists():
        with host.editing():  # which keeps other writers out
            if not path.exists():
                write_atomically(path, _EMPTY_LOCK, private=False)


def _protect_project(host: Host, view: FileView) -> None:
    """Make the project's config, locks, plugins and git hooks read-only, even inside a `write` path.

    Otherwise the process could change what later runs outside the sandbox.
    """
    config = host.config
    lock = config.lock_path
    for file in (config.path, config.local_path, lock):
        links = [link for link in links_to(file) if view.access(link) == "write"]
        if links:
            raise Fault(f"`sandbox.write` covers {links[0]}, a link that it could replace. Name a narrower path.")
    # Only what exists can be protected.
    if view.access(lock) == "write":
        _make_empty_lock(host, lock)
    if view.access(config.local_path) == "write":
        ignore_local_files(config)
        if not config.local_path.exists():
            config.local_path.touch(0o600)
        if config.layers.get("local"):  # only then is its lock read
            _make_empty_lock(host, config.local_lock_path)
            view.protect(config.local_lock_path)
    roots = [config.resolve(root) for root in config.discovery.roots or ()]
    git = repository_root(config.project) / ".git"  # in a worktree, a file that says where the config and hooks are
    for folder in (*roots, *([git / "hooks"] if git.is_dir() else [])):
        if view.access(folder) == "write" and not os.path.lexists(folder):
            folder.mkdir(parents=True, exist_ok=True)
    code = (
        *roots,
        *(entry.candidate.path for entry in host.plugins.values() if not entry.bare),
        *([git] if git.is_file() else [git / "config", git / "hooks"]),
        Path(sys.prefix),
        Path(__file__).parent,
    )
    unnamed = [path for path in code if real(path) not in view.mounts]  # what `write` names exactly stays writable
    for path in (config.path, config.local_path, lock, user_config(), *unnamed):
        view.protect(path)
