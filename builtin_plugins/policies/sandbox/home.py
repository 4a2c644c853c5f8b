"""Builds a confined process's own home folder, with the user's git identity and package mirrors but no logins."""

import configparser
import json
import os
import re
import shutil
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import tomli_w

from agenthost.builtin_plugins.policies.sandbox.file_view import FileView
from agenthost.builtin_plugins.policies.sandbox.paths import real
from agenthost.builtin_plugins.support.files import read_text
from agenthost.builtin_plugins.support.processes import Capture, run_process
from agenthost.builtin_plugins.support.urls import redact_urls
from agenthost.hookspecs import Fault, Host

_HOME = (".sandbox", "home")
_MAX_BYTES = 1 << 20


class _UserSettings:
    """The files that every sandbox's home gets. They are worked out once for a host, as that takes a run of git."""

    def __init__(self, host: Host) -> None:
        self._project, self._lock = host.config.project, anyio.Lock()
        self._files: dict[str, str] = {}

    async def read(self) -> dict[str, str]:
        async with self._lock:
            self._files = self._files or {
                ".gitconfig": await _git_identity(self._project),
                ".npmrc": _npm_mirrors(),
                ".config/pip/pip.conf": _pip_mirrors(),
                ".config/uv/uv.toml": _uv_mirrors(),
            }
        return self._files


async def private_home(host: Host, view: FileView, data: Path) -> Path:
    """Set up the sandbox's home folder within `data`, and return its path.

    Granted paths in the real home are linked into it, so that `~/.aws`, say, is still found there.
    """
    home, state = real(Path.home()), real(host.folders.state)
    inside = (path for path in (*view.mounts, *view.links) if home in path.parents and state not in path.parents)
    granted = [path for path in inside if view.shows(real(path)) and not view.shows(path.parent)]
    files = await host.shared(_UserSettings).read()
    with _open_folder(data, _HOME) as folder:
        for name in os.listdir(folder):  # links that an earlier grant left
            with suppress(OSError):
                if os.readlink(name, dir_fd=folder) == str(home / name) and home / name not in granted:
                    os.unlink(name, dir_fd=folder)
    for name, text in files.items():
        if text and not view.shows(real(home / name)):
            _install(data, Path(name), text)
    for path in granted:
        _install(data, path.relative_to(home), path)
    return data.joinpath(*_HOME)


@contextmanager
def _open_folder(data: Path, steps: Sequence[str]) -> Iterator[int]:
    """Create and open a folder under `data`, following no link, since the confined process can plant links there."""
    with ExitStack() as stack:
        descriptor = os.open(data, os.O_DIRECTORY)
        stack.callback(os.close, descriptor)
        for step in steps:
            with suppress(OSError):
                os.unlink(step, dir_fd=descriptor)  # anything but a folder
            with suppress(FileExistsError):
                os.mkdir(step, 0o700, dir_fd=descriptor)
            descriptor = os.open(step, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor)
            stack.callback(os.close, descriptor)
        yield descriptor


def _install(data: Path, name: Path, content: str | Path) -> None:
    """Put a file with this text, or a link to this path, in the sandbox's home.

    It is renamed into place, since another server may be reading it.
    """
    with _open_folder(data, (*_HOME, *name.parent.parts)) as folder:
        new = f".{os.urandom(8).hex()}.tmp"
        if isinstance(content, Path):
            os.symlink(content, new, dir_fd=folder)
        else:
            with open(os.open(new, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
                file.write(content.encode())
        try:
            os.replace(new, name.name, src_dir_fd=folder, dst_dir_fd=folder)
        except IsADirectoryError:  # the process made its own before the grant, and that is kept
            os.rename(name.name, f"{name.name}.{new[1:9]}.old", src_dir_fd=folder, dst_dir_fd=folder)
            os.replace(new, name.name, src_dir_fd=folder, dst_dir_fd=folder)


async def _git_identity(project: Path) -> str:
    """Return a .gitconfig with the user's name and email. Git is asked in the project, where they may differ."""
    git = shutil.which("git")
    if not git:
        return ""
    command = [git, "config", "--null", "--get-regexp", r"^user\.(name|email)$"]
    env = {name: value for name, value in os.environ.items() if name.startswith(("GIT_", "XDG_CONFIG_HOME"))}
    output = Capture(head=_MAX_BYTES)
    await run_process(command, env=env, cwd=str(project), on_output=output.add)
    values = dict(line.partition("\n")[::2] for line in output.text().split("\0") if line)
    lines = [f"\t{key.removeprefix('user.')} = {_git_value(value)}\n" for key, value in values.items()]
    return "".join(["[user]\n", *lines]) if lines else ""


def _git_value(value: str) -> str:
    """Quote a value for .gitconfig only where that is needed, since some libraries keep the quotes."""
    return json.dumps(value, ensure_ascii=False) if re.search(r'[#;"\\\n]', value) else value


def _read_or_empty(file: Path | str) -> str:
    with suppress(Fault):
        return read_text(Path(file), _MAX_BYTES)
    return ""


def _xdg_config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _npm_mirrors() -> str:
    """Return an .npmrc with only the user's registries."""
    env = {name.lower(): value for name, value in os.environ.items()}
    text = _read_or_empty(env.get("npm_config_userconfig") or Path.home() / ".npmrc")
    mirrors = dict(re.findall(r"""(?m)^\s*((?:@[\w.-]+:)?registry)\s*=\s*["']?([^\s"']+)""", text))
    if env.get("npm_config_registry"):
        mirrors["registry"] = env["npm_config_registry"]
    return "".join(f"{key}={redact_urls(url)}\n" for key, url in mirrors.items())


def _pip_mirrors() -> str:
    """Return a pip.conf with only the user's indexes."""
    mirrors: dict[str, str] = {}
    files = (Path.home() / ".pip/pip.conf", _xdg_config_home() / "pip/pip.conf", os.environ.get("PIP_CONFIG_FILE", ""))
    for file in files:
        parser = configparser.RawConfigParser(strict=False)
        with suppress(configparser.Error):
            parser.read_string(_read_or_empty(file))
        for section in filter(parser.has_section, ("global", "install")):
            mirrors |= {key.replace("_", "-"): value for key, value in parser.items(section)}
    lines = []
    for key in ("index-url", "extra-index-url", "trusted-host"):
        value = os.environ.get(f"PIP_{key.upper().replace('-', '_')}") or mirrors.get(key)
        if value:
            lines.append(f"{key} = {redact_urls(' '.join(value.split()))}\n")
    return "".join(["[global]\n", *lines]) if lines else ""


def _uv_mirrors() -> str:
    """Return a uv.toml with only the user's indexes."""
    env, settings = os.environ, {}
    with suppress(tomllib.TOMLDecodeError):
        settings = tomllib.loads(_read_or_empty(env.get("UV_CONFIG_FILE") or _xdg_config_home() / "uv/uv.toml"))
    keys = ("index", "index-url", "extra-index-url", "index-strategy", "native-tls")
    mirrors = {key: settings[key] for key in keys if key in settings}
    default = env.get("UV_DEFAULT_INDEX") or env.get("UV_INDEX_URL")
    extra = f"{env.get('UV_INDEX', '')} {env.get('UV_EXTRA_INDEX_URL', '')}".split()
    first: list[dict[str, Any]] = [{"url": re.sub(r"^[\w.-]+=", "", url)} for url in extra]
    if default:
        first.append({"url": re.sub(r"^[\w.-]+=", "", default), "default": True})
        mirrors.pop("index-url", None)
    if first:
        listed = mirrors["index"] if isinstance(mirrors.get("index"), list) else []
        kept = [index for index in listed if isinstance(index, dict) and not (default and index.get("default"))]
        mirrors["index"] = [*first, *kept]
    return tomli_w.dumps(_without_logins(mirrors))


def _without_logins(value: Any) -> Any:
    """Copy uv's settings without `authenticate` keys, and without the logins and queries of URLs."""
    if isinstance(value, Mapping):
        return {key: _without_logins(item) for key, item in value.items() if key != "authenticate"}
    if isinstance(value, list):
        return [_without_logins(item) for item in value]
    return redact_urls(value) if isinstance(value, str) else value
