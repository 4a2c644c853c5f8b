"""Running git and npm to their end."""

import io
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

import anyio
from anyio.abc import ByteReceiveStream

from agenthost.builtin_plugins.installers._common.progress import progress
from agenthost.builtin_plugins.support import trees
from agenthost.builtin_plugins.support.addresses import shown
from agenthost.builtin_plugins.support.files import read_text
from agenthost.builtin_plugins.support.processes import spawn
from agenthost.hookspecs import Fault, Host, declared_values
from agenthost.host import ungrouped

TOTAL_SECONDS = 900
KEPT_BYTES = 2000
MAX_MANIFEST_BYTES = 4 << 20
_DEPENDENCY_KEYS = ("dependencies", "optionalDependencies", "devDependencies", "peerDependencies", "workspaces")
NPM_INSTALL = ("npm", "install", "--include=optional")


class ProgramFailed(Fault):
    """It ran, and its exit status was not zero."""


async def run_program(
    command: Sequence[str],
    folder: Path,
    env: Mapping[str, str],
    output: IO[bytes],
    *,
    terminal: bool = False,
    show: Callable[[str], None] = lambda _: None,
) -> None:
    """Its standard output goes to `output`. `show` gets the latest line of its standard error."""
    errors = b""

    async def keep_errors(stream: ByteReceiveStream) -> None:
        nonlocal errors
        async for chunk in stream:
            errors = (errors + chunk)[-KEPT_BYTES:]
            show(shown(errors.decode(errors="replace").rstrip().replace("\r", "\n").rpartition("\n")[2]))

    async def keep_output(stream: ByteReceiveStream) -> None:
        async for chunk in stream:
            trees.check_size(0, output.tell() + len(chunk))
            output.write(chunk)

    try:
        with anyio.fail_after(TOTAL_SECONDS), ungrouped():
            async with spawn(command, env=env, cwd=str(folder), terminal=terminal) as process:
                assert process.stdin and process.stdout and process.stderr
                await process.stdin.aclose()
                async with anyio.create_task_group() as readers:
                    readers.start_soon(keep_errors, process.stderr)
                    await keep_output(process.stdout)
                    status = await process.wait()
                    readers.cancel_scope.deadline = anyio.current_time() + 2  # a shared ssh connection keeps the pipe
    except TimeoutError:
        raise Fault(f"{command[0]} did not finish within {TOTAL_SECONDS} s. Check the connection.") from None
    if status:
        lines = shown(errors.decode(errors="replace")).splitlines()
        raise ProgramFailed(f"{command[0]} failed:" + "".join(f"\n  {line}" for line in lines if line.strip()))


def has_dependencies(folder: Path) -> bool:
    """Whether it has a package.json that gives npm anything to install."""
    file = folder / "package.json"
    try:
        manifest = json.loads(read_text(file, MAX_MANIFEST_BYTES))
        return any(map(manifest.get, _DEPENDENCY_KEYS))
    except (Fault, ValueError, AttributeError, RecursionError):
        return file.is_file()  # npm will say what is wrong with it


def npm_environment() -> dict[str, str]:
    """The user's settings for npm. Left to itself, npm tries a registry that is down for over a minute."""
    own = ("NPM_CONFIG_", "NPM_TOKEN", "NODE_AUTH_TOKEN")
    env = {key: value for key, value in os.environ.items() if key.upper().startswith(own)}
    defaults = {"npm_config_fetch_retry_mintimeout": "500", "npm_config_fetch_retry_maxtimeout": "3000"}
    env |= {key: value for key, value in defaults.items() if key not in map(str.lower, env)}
    return env | {"npm_config_audit": "false", "npm_config_fund": "false", "npm_config_update_notifier": "false"}


async def install_dependencies(host: Host, name: str, folder: Path, *, installed: bool, confined: bool = False) -> None:
    """Install scripts are the plugin's code: they get none of the user's keys, and do not run outside a sandbox."""
    await host.require_trust()
    if not has_dependencies(folder):
        return
    env = npm_environment()
    if installed:
        env["npm_config_package_lock"] = "true"  # whatever the user's .npmrc says
        env["npm_config_prefer_online"] = "true"  # a cached list of versions may be older than the lockfile
        env["npm_config_save"] = "false"  # the plugin's npm lockfile is read, and stays as it was pinned
    table = host.config.plugins.get(name)
    if confined or (table and any(setting.protects for setting in declared_values(table))):  # such as a sandbox
        env["npm_config_ignore_scripts"] = "true"
    with progress(f"Running `{' '.join(NPM_INSTALL)}` for {name}") as show:
        try:
            await run_program(NPM_INSTALL, folder, env, io.BytesIO(), show=show)
        except Fault as fault:
            raise Fault(f"{fault}\nFix that and try again. `add --no-deps` leaves dependencies out.") from None
