"""Constants and helpers that differ between Linux, macOS and Windows."""

import ntpath
import os
import re
import shutil
import signal
import sys
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agenthost.hookspecs import Config, Fault

WINDOWS = sys.platform == "win32"  # whether this is Windows
CERTIFICATES_ARE_FILES = sys.platform not in ("darwin", "win32")  # those two verify certificates themselves
PYTHON = "python" if WINDOWS else "python3"  # the usual name of Python's command
KEYRING_ENTRY_CHARACTERS = 1200 if WINDOWS else 64_000  # Windows keeps at most 2,560 bytes of UTF-16 in one
FAMILY_VARIABLE = "AGENTHOST_FAMILY"  # marks a child and its descendants, even those that leave its process group

DESKTOP_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_RUNTIME_DIR")  # needed to open a window on Linux

# An install leaves such names out on every system, so a change here would change the digests in existing locks.
_NOT_ON_WINDOWS = re.compile(r'(?i)[<>:"|?*\x00-\x1f]|[. ]$|^(con|prn|aux|nul|com[1-9]|lpt[1-9])$')
_DEVICE = re.compile(r"(?is)(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[1-9¹²³]) *(\..*)?")
# PowerShell would exit with 1 for every failure. With these lines, it exits as bash does.
_POWERSHELL_ENDING = """
if (-not $?) { exit $(if ($LASTEXITCODE) { $LASTEXITCODE } else { 1 }) }
trap [Management.Automation.CommandNotFoundException] { [Console]::Error.WriteLine($_); exit 127 }"""


def is_windows_name(name: str) -> bool:
    """Tell whether Windows can have a file of exactly this name. It would refuse any other, or open something else."""
    return not _NOT_ON_WINDOWS.search(name)


def is_device_name(name: str) -> bool:
    """Tell whether some release of Windows takes this name for a device, as those before 11 take `aux.js`."""
    return bool(_DEVICE.fullmatch(name))


def can_name_file(name: str) -> bool:
    """Tell whether this system takes the name for a file of exactly that name."""
    return not WINDOWS or (is_windows_name(name) and not os.path.abspath(f"C:/{name}").startswith("\\\\.\\"))


def folded(path: str) -> str:
    """Return a form of a path that is the same for all spellings which Windows or macOS takes for one file."""
    return unicodedata.normalize("NFC", path.casefold())


def may_be_within(path: Path, other: Path) -> bool:
    """Tell whether a path is at or beneath another, in any spelling. On macOS, resolving a path keeps its case."""
    return f"{folded(path.as_posix())}/".startswith(f"{folded(other.as_posix())}/")


def ignores_case(folder: Path) -> bool:
    """Tell whether an existing folder is on a file system that ignores case, as is usual on Windows and macOS."""
    other = str(folder).swapcase()
    try:
        return other != str(folder) and os.path.samestat(os.lstat(folder), os.lstat(other))
    except OSError:
        return False


def program_name(word: str) -> str:
    """Return the program that a command's first word names on any system: `rm` for `/bin/rm` and `C:\\bin\\RM.exe`."""
    return re.sub(r"(?<=.)\.(exe|com|cmd|bat)[. ]*$", "", ntpath.basename(word).casefold())


def from_bash(path: str) -> str:
    """Return the system's form of a path in a line of bash. In Git's bash, `/c/src` is `C:/src`."""
    return re.sub(r"^/([A-Za-z])(/|$)", r"\1:/", path) if WINDOWS else path


def as_opened(path: str) -> str:
    """Return the path that the system would open for this one, which is absolute and has forward slashes.

    Windows ignores dots and spaces at the end of a name, and takes `NAME:STREAM` for a part of the file NAME.
    """
    return path[:2] + re.sub(r"(?<=[^/. ])[. ]*(:[^/]*)?(?=/|$)", "", path[2:]) if WINDOWS else path


def chosen_shell(config: Config) -> str:
    """Return the shell that a project's commands run in: "bash" or "powershell"."""
    return str(config.data.get("shell", {}).get("program", "bash"))


def _git_bash() -> str:
    """Find the bash of Git for Windows. A `bash` on PATH may be WSL's, which sees other files and programs."""
    on_path = (Path(folder) for folder in os.get_exec_path() if os.path.isabs(folder))
    homes = [home for folder in on_path if os.path.isfile(folder / "git.exe") for home in folder.parents[:2]]
    homes.append(Path(os.environ.get("PROGRAMFILES", "C:/Program Files"), "Git"))
    named = os.environ.get("CLAUDE_CODE_GIT_BASH_PATH")
    for program in [named] if named else [str(home / "bin" / "bash.exe") for home in homes]:
        if os.path.isabs(program) and os.path.isfile(program):
            return program
    raise Fault("Git's bash was not found. Install Git for Windows, or set CLAUDE_CODE_GIT_BASH_PATH to its bash.exe.")


def shell_command(script: str, shell: str = "bash") -> list[str]:
    """Return the command line that runs a script in "bash" or "powershell". Raises `Fault` if Git's bash is missing."""
    if shell == "powershell":
        program = "powershell" if WINDOWS else "pwsh"
        return [program, "-NoProfile", "-NonInteractive", "-Command", script + _POWERSHELL_ENDING]
    if not WINDOWS:
        return [shutil.which("bash") or "/bin/sh", "-c", "--", script]
    # Git's bash splits its command line by other rules than Windows, and would lose backslashes. What runs must be
    # the very text that was approved, so the characters on which the two differ are passed as escapes.
    escaped = re.sub(r"""[\\"'\n]""", lambda match: f"\\x{ord(match[0]):02x}", script)
    return [_git_bash(), "-c", f"eval -- $'{escaped}'"]


def try_lock(descriptor: int) -> bool:
    """Try to take an exclusive lock on an open file, and return whether that worked.

    The lock lasts until the file is closed, and does not keep others from reading it.
    """
    try:
        if sys.platform == "win32":
            import msvcrt

            os.lseek(descriptor, 2**31 - 2, os.SEEK_SET)  # Windows bars reading a locked byte, so take one past the end
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def mark_in_use(descriptor: int) -> None:
    """Take a shared lock that marks an open file as in use until it is closed. On Windows, being open is enough."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_SH)


@contextmanager
def lock_if_unused(path: Path) -> Iterator[None]:
    """Lock a file exclusively for the block, or raise `OSError` if a process has it marked by `mark_in_use`.

    On Windows the test is to delete the file.
    """
    if sys.platform == "win32":
        path.unlink()
        yield
    else:
        import fcntl

        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield


def ancestors() -> Iterator[int]:
    """Yield the id of this process's parent, and on Linux those of the processes above it."""
    pid = os.getppid()
    with suppress(OSError):
        while pid:
            yield pid
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])


def describe_exit(status: int) -> str:
    """Describe how a process ended, as in `exited with status 1`."""
    if status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"
