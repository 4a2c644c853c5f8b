"""Decides which tests cannot run on this system.

A test says so with one of the markers `linux`, `posix` and `windows`. It also counts as marked if its code, or that of
a helper or a fixture in its file, uses something that only those systems have.
"""

import inspect
import os
import re
import signal
import sys

MARKERS = {"linux": sys.platform == "linux", "posix": os.name == "posix", "windows": sys.platform == "win32"}
_USES = {
    "linux": r"""["'](/proc/|/dev/full|bwrap|unshare)|\.mount\(|["']sandbox["']|sandbox=|RLIMIT_AS""",
    "posix": "|".join(
        [
            r"SIG[A-Z]{3,}|send_signal|os\.kill|kill_at=",  # signals
            r"at_terminal|pexpect|Window\(|\bpty\b",  # pseudo-terminals
            r"symlink|\bLink\(|mkfifo|make_pipe|AF_UNIX|fcntl|resource\.",  # links, pipes and locks
            r"chmod|chown|umask|gete?uid|st_mode|X_OK",  # modes and owners
            r"""#!/|\bProgram\(|["'](/bin/|/usr/|/etc/|/dev/|sh["']|python3["']|make["'])""",  # programs and paths
        ]
    ),
}
# For parameters, which are evaluated on Windows too.
SIGHUP, SIGKILL = getattr(signal, "SIGHUP", 1), getattr(signal, "SIGKILL", 9)


def make_pipe(path):
    os.mkfifo(path)


def _code_of(item):
    """Return a test's source, with that of the functions and texts of its file that it names, however indirectly."""
    known, names, texts = vars(item.module), [item.originalname, *item.fixturenames], []
    for name in names:  # the list grows
        value = inspect.unwrap(known.get(name))
        is_own = inspect.isfunction(value) and value.__globals__ is known
        texts.append(inspect.getsource(value) if is_own else value if isinstance(value, str) else "")
        names += {word for word in re.findall(r"\w+", texts[-1]) if is_own and word in known} - set(names)
    return "\n".join(texts)


def needed_system(item):
    """Return the marker that keeps a test from running here, or None if it can run."""
    marked = [name for name in MARKERS if item.get_closest_marker(name)]
    if not marked and not MARKERS["linux"]:
        code = _code_of(item)
        marked = [name for name, pattern in _USES.items() if re.search(pattern, code)]
    return next((name for name in marked if not MARKERS[name]), None)
