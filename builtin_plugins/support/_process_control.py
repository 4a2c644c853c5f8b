"""The parts of `spawn` that differ between Linux, macOS and Windows. Only Linux is tested."""

import functools
import os
import re
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio

from agenthost.builtin_plugins.support.platforms import FAMILY_VARIABLE, WINDOWS
from agenthost.hookspecs import Fault

# The variables that every child inherits, as a regular expression.
# Programs on Windows cannot find the system's folders, or open a socket, without these.
SYSTEM_VARIABLES = (
    r"APPDATA|COMSPEC|HOME(DRIVE|PATH)|LOCALAPPDATA|NUMBER_OF_PROCESSORS|OS|PATHEXT|PROCESSOR_ARCHITECTURE|WINDIR"
    r"|PROGRAM(DATA|FILES|FILES\(X86\)|W6432)|SYSTEM(DRIVE|ROOT)|USER(NAME|PROFILE)"
    if WINDOWS
    else "HOME|LOGNAME|SHELL|USER"
)


def batch_command_line(command: Sequence[str]) -> str:
    """Quote a command line for a .cmd or .bat file, or raise `Fault` if that cannot be done safely.

    Windows runs these files through its shell, which takes all but a few characters literally within quotes.
    """
    if any(re.search(r'["%!\r\n]', word) for word in command):
        raise Fault(
            f"{command[0]} is a batch file, so an argument with a double quote, %, ! or a line break would be read as "
            "a command. Pass the value in `env`, or name the program that the batch file runs."
        )
    return " ".join('"' + re.sub(r"(\\+)$", r"\1\1", word) + '"' for word in command)


def windows_command(command: Sequence[str], env: Mapping[str, str], cwd: str) -> Sequence[str] | str:
    """Resolve a command to its program on Windows, where `npx` is npx.cmd.

    A bare name is looked for on the child's PATH, and never in the current folder.
    """
    name, *args = command
    folders = [cwd] if os.path.dirname(name) else filter(None, env.get("PATH", "").split(os.pathsep))
    endings = env.get("PATHEXT", ".exe;.cmd;.bat").lower().split(";")
    names = [name] if name.lower().endswith(tuple(endings)) else [name + ending for ending in endings]
    program = next(filter(Path.is_file, (Path(folder, name).absolute() for folder in folders for name in names)), None)
    if program is None:
        raise FileNotFoundError(name)
    found = [str(program), *args]
    return batch_command_line(found) if program.suffix.lower() in (".cmd", ".bat") else found


if sys.platform == "win32":

    def process_options(command: Sequence[str], env: Mapping[str, str], cwd: str, terminal: bool) -> dict[str, Any]:
        env = {name.upper(): value for name, value in env.items()}
        flags = 0 if terminal else subprocess.CREATE_NO_WINDOW
        return {"command": windows_command(command, env, cwd), "env": env, "creationflags": flags}

    @asynccontextmanager
    async def supervise(family: str, *, terminal: bool) -> AsyncIterator[Callable[[int], None]]:
        """Put a child in a job object, whose processes Windows ends when the block exits or the host dies."""
        import win32api  # pywin32 comes with mcp
        import win32con
        import win32job

        job = win32job.CreateJobObject(None, "")
        limits = win32job.QueryInformationJobObject(job, win32job.JobObjectExtendedLimitInformation)
        limits["BasicLimitInformation"]["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        win32job.SetInformationJobObject(job, win32job.JobObjectExtendedLimitInformation, limits)

        def watch(pid: int) -> None:
            with suppress(win32api.error):  # it has ended already
                child = win32api.OpenProcess(win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE, False, pid)
                win32job.AssignProcessToJobObject(job, child)

        try:
            yield watch
        finally:
            job.Close()

else:
    # Shell functions for the watchdog. `family` lists the processes whose environment matches $mark. `living` tests
    # whether any of them, or of the child's process group, is left. It ignores zombies, which a container may not reap.
    # `family` always runs in a subshell, so its `exec` only saves a process.
    if sys.platform == "linux":
        _SEARCHES = """
            family() { exec grep -lsa -e "$mark" /proc/[0-9]*/environ; }
            living() { grep -qsa -e "$mark" -e ") [^Z] [0-9]* ${child#-} " /proc/[0-9]*/environ /proc/[0-9]*/stat; }
        """
    else:
        _SEARCHES = """
            family() { ps -xwwE -o pid= -o command= | grep -e "$mark" | awk '{ print $1 }'; }
            living() { send 0; }
        """
    # The watchdog reads the child's id and waits for end of input, which also comes if the host dies. Then it kills.
    _WATCHDOG = """
        send() {
            nobody=1
            for id in $child $(family); do
                id=${id#/proc/}
                kill -s "$1" -- "${id%/environ}" && nobody=0
            done
            return $nobody
        }
        mark=$1; read child; read _
        send TERM || exit
        for pause in 0.01 0.04 0.05 0.1 0.1 0.2 0.2 0.3; do sleep $pause; living || break; done
        for attempt in 1 2 3; do send KILL; living || exit; done
    """
    _WATCHDOG_SECONDS = 10

    def process_options(command: Sequence[str], env: Mapping[str, str], cwd: str, terminal: bool) -> dict[str, Any]:
        """Return arguments for `anyio.open_process`. Only a child in the host's session can open the terminal."""
        return {"command": command, "env": env, "start_new_session": not terminal}

    @asynccontextmanager
    async def supervise(family: str, *, terminal: bool) -> AsyncIterator[Callable[[int], None]]:
        """Start a watchdog that ends a child and its descendants when the block exits or the host is killed.

        Yields a function to call with the child's process id.
        """
        pattern = f"{FAMILY_VARIABLE}[=]{family}"  # the brackets keep it from matching the search itself
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                watchdog = subprocess.Popen(
                    ["/bin/sh", "-c", _SEARCHES + _WATCHDOG, "watchdog", pattern],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env={"PATH": f"{os.defpath}:{os.environ.get('PATH', '')}"},
                    start_new_session=True,
                )
            try:
                yield lambda pid: ours.sendall(b"%d\n" % (pid if terminal else -pid))
            finally:
                with suppress(OSError):
                    ours.shutdown(socket.SHUT_WR)
                with anyio.move_on_after(_WATCHDOG_SECONDS, shield=True):
                    await anyio.wait_readable(ours)  # the socket closes when the watchdog exits
                watchdog.kill()
                watchdog.wait()


@functools.cache
def hide_from_children(public: str) -> None:
    """On Linux, keep child processes from reading this process's memory and environment through /proc.

    Variables whose names match the regular expression `public` stay readable.
    """
    if sys.platform != "linux":
        return
    import ctypes

    set_dumpable, drop_capability, trace_capability = 4, 24, 19
    prctl = ctypes.CDLL(None).prctl
    prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
    prctl(set_dumpable, 0, 0, 0, 0)
    if os.geteuid() != 0:
        return
    # Root's children may trace any process, unless they lose that capability. Even then newer kernels show them
    # /proc/PID/environ, which is the variables' original memory. So copy them elsewhere, and zero the originals.
    prctl(drop_capability, trace_capability, 0, 0, 0)
    with suppress(OSError):
        start, end = map(int, Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[47:49])
        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_char_p
        for variable in re.finditer(rb"([^\0=]+)=([^\0]*)", ctypes.string_at(start, end - start)):
            if not re.fullmatch(public, os.fsdecode(variable[1])):
                value = getenv(variable[1])
                if value is not None:
                    os.putenv(variable[1], value)  # which makes a copy
                ctypes.memset(start + variable.start(2), 0, len(variable[2]))
