"""Installs a tree with npm or uv, whichever it is for, and finds the program to start in it."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from agenthost.builtin_plugins.lock._packages import installs, npm, uv
from agenthost.builtin_plugins.lock._packages.launchers import Request
from agenthost.builtin_plugins.lock._packages.lockable import LockableServer, Registry, registry_for
from agenthost.builtin_plugins.lock._packages.records import Tree, programs_folder
from agenthost.builtin_plugins.support.processes import base_environment
from agenthost.builtin_plugins.support.programs import ProgramFailed
from agenthost.builtin_plugins.support.terminal import progress
from agenthost.hookspecs import Fault, Host, ServerSpec

# Unless told otherwise, these keep their data beside their code, where a sandbox does not let them write.
_DATA_FILES = {"@modelcontextprotocol/server-memory": ("MEMORY_FILE_PATH", "memory.jsonl")}


async def install_into(folder: Path, tree: Tree, request: Request, registry: Registry) -> None:
    """Install a locked tree in an empty folder."""
    for name, text in tree.files.items():
        (folder / name).write_text(text, encoding="utf-8")
    try:
        if tree.pin.installer == "npm":
            await npm.install(tree, request.options, registry, folder)
        else:
            await uv.install(tree, registry, folder)
    except ProgramFailed as failure:
        if "EINTEGRITY" in str(failure) or "hash mismatch" in str(failure).lower():
            raise Fault(
                f"a package's content is not what its locked hash says, so nothing was installed. {failure}\n"
                "Find out why before you take the new content with `agenthost update`."
            ) from None
        raise Fault(f"its locked packages could not be installed. {failure}") from None


def list_programs(request: Request, folder: Path) -> tuple[str, list[str]]:
    """Return the name of the program that the launcher would run, and the names of all of the first package's."""
    default, listed = (npm if request.installer == "npm" else uv).programs(request, folder)
    return request.program or default, listed


def program_path(request: Request, folder: Path) -> str:
    """Return the path of the program to start. Raise `Fault` if the package has no such program."""
    place = programs_folder(request.installer, folder)
    name = request.program or (request.name if request.installer == "uv" else "")
    found = shutil.which(name, path=place) if name else None
    if found:
        return found
    if request.program == "node":  # node finds the packages' programs on PATH
        return request.program
    name, listed = list_programs(request, folder)
    found = shutil.which(name, path=place)
    if found:
        return found
    if not listed:
        raise Fault(f"`{request.packages[0]}` has no program, so it is no server. Check the package's name.")
    option = "--package" if request.installer == "npm" else "--from"
    raise Fault(
        f"`{request.packages[0]}` has no program `{name}`, but {', '.join(f'`{other}`' for other in listed)}. "
        f"Name one in `args`: {option} {request.packages[0]} {listed[0]}"
    )


def direct_spec(server: LockableServer, folder: Path) -> ServerSpec:
    """Return a server's spec with the program of the tree in `folder` in place of its launcher."""
    spec, request = server.spec, server.request
    search_path = [str(programs_folder(request.installer, folder)), spec.env.get("PATH") or base_environment()["PATH"]]
    env = {**spec.env, "PATH": os.pathsep.join(search_path)}
    if request.name in _DATA_FILES:
        variable, name = _DATA_FILES[request.name]
        env.setdefault(variable, str(server.entry.data / name))
    return replace(spec, command=program_path(request, folder), args=request.args, env=env)


async def install(host: Host, server: LockableServer, tree: Tree) -> Path:
    """Install a server's tree, with a progress display, and return its folder."""

    async def fill(folder: Path) -> None:
        title = f"Installing the packages of {server.key}"
        if tree.pin.installer == "npm" and tree.pin.scripts:
            title += f", and running the scripts of {', '.join(tree.pin.scripts)}"
        with progress(title) as show:
            await install_into(folder, tree, server.request, registry_for(host, server, show))

    return await installs.install(host, server, tree.pin, fill)
