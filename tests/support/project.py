"""The test kit's scratch project, with terminals, mounts and a keyring."""

import os
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pexpect
import pytest

from agenthost.host.testing import ScratchProject
from support.forking import Forked
from support.systems import MARKERS

SUPPORT = Path(__file__).parent
REPOSITORY = SUPPORT.parent.parent
BIN = Path(sysconfig.get_path("scripts"))
AGENTHOST = shutil.which("agenthost", path=BIN)
NODE_MODULES = SUPPORT.parent / "node" / "node_modules"
PLAIN_SERVER = SUPPORT / "plain_server.py"


def missing(reason):
    """Skip the test, except in CI, which must have everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def need(program):
    return shutil.which(program, path=f"{BIN}{os.pathsep}{os.environ['PATH']}") or missing(
        f"{program} is not installed"
    )


def need_node_program(name):
    need("node")
    return shutil.which(name, path=NODE_MODULES / ".bin") or missing(f"{name} is not installed: run `make test`")


def plain_server(*args, **settings):
    """A `[servers.NAME]` table for plain_server.py."""
    return {"command": sys.executable, "args": ["-S", str(PLAIN_SERVER), *map(str, args)], **settings}


def wait_until(condition, seconds=60):
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "the condition never held"
        time.sleep(0.02)
    return value


class Project(ScratchProject):
    forker = None  # with one, commands are forked where they can be

    def __init__(self, base, name="my project"):
        super().__init__(base, name)
        self.env.pop("PYTHONUNBUFFERED", None)
        self.launcher = []  # a command that agenthost is run under

    def program(self):
        return [*self.launcher, AGENTHOST]

    def forks(self, env):
        return self.forker is not None and not self.launcher and self.forker.can_run(env)

    def run(self, *args, code=0, input=None, env=None, trusted=True, timeout=120, kill_at=None):
        whole = self.env | (env or {})
        if not self.forks(whole):
            return super().run(*args, code=code, input=input, env=env, trusted=trusted, timeout=timeout)
        done = self.forker.run(self.command(args, trusted), self.dir, whole, input, timeout, kill_at)
        assert "Traceback" not in done.stderr, done.stderr
        assert code is None or done.returncode == code, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def use_keyring(self):
        file = self.dir.parent / "keyring.json"
        backend = "file_keyring.FileKeyring"
        self.env |= {"PYTHON_KEYRING_BACKEND": backend, "PYTHONPATH": str(SUPPORT), "TEST_KEYRING": str(file)}
        return file

    def mount(self, *options):
        """Run the command with these further bubblewrap mounts."""
        self.launcher = [need("bwrap"), "--dev-bind", "/", "/", *map(str, options), "--"]

    def start(self, *args, env=None, trusted=True, stdin=subprocess.DEVNULL):
        env = self.env | (env or {})
        if self.forks(env) and stdin in (subprocess.DEVNULL, subprocess.PIPE):
            return Forked(self.forker, self.command(args, trusted), self.dir, env, stdin)
        return subprocess.Popen(
            self.command(args, trusted),
            cwd=self.dir,
            env=env,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,
        )

    def at_terminal(self, *args, env=None, trusted=True, columns=100):
        """A pexpect child on a real pseudo-terminal."""
        if not MARKERS["posix"]:
            pytest.skip("Windows has no pseudo-terminals")
        program, *args = self.command(args, trusted)
        env = self.env | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"} | (env or {})
        options = {"cwd": self.dir, "env": env, "encoding": "utf-8", "timeout": 60, "dimensions": (40, columns)}
        if self.forks(env):
            from support.forked_terminal import ForkedTerminal

            return ForkedTerminal(self.forker, program, args, **options)
        return pexpect.spawn(program, args, **options)
