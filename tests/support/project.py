"""A scratch project with a home of its own, driven through the installed command."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tomli_w

SUPPORT = Path(__file__).parent
REPOSITORY = SUPPORT.parent.parent
BIN = Path(sys.executable).parent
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


class Project:
    def __init__(self, base, name="my project"):
        self.dir, self.home, self.state = base / name, base / "home", base / "state"
        self.dir.mkdir()
        self.home.mkdir(exist_ok=True)
        self.config = self.dir / "agent.toml"
        self.launcher = []  # a command that agenthost is run under
        dropped = (
            "AGENTHOST_",
            "ANTHROPIC_",
            "OPENAI_",
            "OLLAMA_",
            "AWS_P",
            "XDG_",
            "DBUS_",
            "NO_COLOR",
            "COLUMNS",
            "LINES",
            "PYTHONUNBUFFERED",
        )
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(dropped)} | {
            "HOME": str(self.home),
            "USERPROFILE": str(self.home),
            "AGENTHOST_HOME": str(self.state),
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring",
        }

    def use_keyring(self):
        file = self.dir.parent / "keyring.json"
        backend = "file_keyring.FileKeyring"
        self.env |= {"PYTHON_KEYRING_BACKEND": backend, "PYTHONPATH": str(SUPPORT), "TEST_KEYRING": str(file)}
        return file

    def mount(self, *options):
        """Run the command with these further bubblewrap mounts."""
        self.launcher = [need("bwrap"), "--dev-bind", "/", "/", *map(str, options), "--"]

    def write(self, path, content):
        """Text, bytes, or anything else as JSON."""
        file = self.dir / path
        file.parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    def configure(self, model=None, **tables):
        """Write agent.toml from tables. With a scripted model, that is the agent's model."""
        if model:
            tables["agent"] = {"model": "scripted/m", **tables.get("agent", {})}
            tables["providers"] = {"scripted": {"type": "openai", "base_url": model.url}, **tables.get("providers", {})}
        self.write("agent.toml", tomli_w.dumps(tables))

    def command(self, args, trusted):
        named = ["-c", "agent.toml"] if trusted and self.config.exists() else []
        return [*self.launcher, AGENTHOST, *map(str, args), *named]

    def run(self, *args, code=0, input=None, env=None, trusted=True, timeout=120):
        """Run a command with no terminal, adding `-c agent.toml` if `trusted`, and check its exit code."""
        done = subprocess.run(
            self.command(args, trusted),
            cwd=self.dir,
            env=self.env | (env or {}),
            **({"stdin": subprocess.DEVNULL} if input is None else {"input": input}),
            capture_output=True,
            encoding="utf-8",
            timeout=timeout,
            start_new_session=True,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert code is None or done.returncode == code, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def json(self, *args, **options):
        return json.loads(self.run(*args, "--json", **options).stdout)

    def start(self, *args, env=None, trusted=True, stdin=subprocess.DEVNULL):
        return subprocess.Popen(
            self.command(args, trusted),
            cwd=self.dir,
            env=self.env | (env or {}),
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,
        )

    def at_terminal(self, *args, env=None, trusted=True, columns=100):
        """A pexpect child on a real pseudo-terminal."""
        import pexpect

        program, *args = self.command(args, trusted)
        env = self.env | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"} | (env or {})
        return pexpect.spawn(
            program, args, cwd=self.dir, env=env, encoding="utf-8", timeout=60, dimensions=(40, columns)
        )
