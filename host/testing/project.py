"""A scratch project with a home of its own, driven through the installed command or from Python."""

import json
import os
import subprocess
import sys
import sysconfig
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import tomli_w

from agenthost.hookspecs import Host
from agenthost.host.core import open_host
from agenthost.host.testing.model import ScriptedModel

# Prefixes of the variables that would let a test reach the user's own state, keys or model.
_DROPPED = (
    *("AGENTHOST_", "XDG_", "DBUS_", "NO_COLOR", "COLUMNS", "LINES"),
    *("ANTHROPIC_", "OPENAI_", "AZURE_OPENAI_", "AWS_P", "AWS_BEARER_TOKEN", "CLOUD_ML_REGION"),
    *("DEEPSEEK_", "GEMINI_", "GOOGLE_API_KEY", "GROQ_", "MISTRAL_", "OPENROUTER_", "XAI_"),
    *("OLLAMA_", "LMSTUDIO_", "VLLM_", "LLAMACPP_"),
)


class ScratchProject:
    """A project in a temporary folder, whose home, state and environment are apart from the user's."""

    def __init__(self, base: Path, name: str = "my project") -> None:
        base = base.resolve()
        self.dir, self.home, self.state = base / name, base / "home", base / "state"
        self.dir.mkdir()
        self.home.mkdir(exist_ok=True)
        self.config = self.dir / "agent.toml"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(_DROPPED)} | {
            "HOME": str(self.home),
            "USERPROFILE": str(self.home),
            "AGENTHOST_HOME": str(self.state),
            "AGENTHOST_REGISTRY": "off",
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
            "PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring",
        }

    def write(self, path: str | Path, content: object) -> Path:
        """Write a file in the project. Content that is neither text nor bytes is written as JSON."""
        file = self.dir / path
        file.parent.mkdir(parents=True, exist_ok=True)
        data = content if isinstance(content, str | bytes) else json.dumps(content)
        file.write_bytes(data.encode() if isinstance(data, str) else data)
        return file

    def configure(self, model: ScriptedModel | None = None, **tables: Any) -> None:
        """Write agent.toml from tables. With a scripted model, that is the agent's model."""
        if model:
            tables["agent"] = {"model": "scripted/m", **tables.get("agent", {})}
            tables["providers"] = {"scripted": {"type": "openai", "base_url": model.url}, **tables.get("providers", {})}
        self.write("agent.toml", tomli_w.dumps(tables))

    def install(self, name: str, source: str) -> None:
        """Give the command a one-module extension, by the files that pip would write."""
        self.write(f"site/{name}_ext.py", source)
        self.write(f"site/{name}_ext-1.dist-info/METADATA", f"Name: {name}-ext\nVersion: 1\n")
        self.write(f"site/{name}_ext-1.dist-info/entry_points.txt", f"[agenthost]\n{name} = {name}_ext\n")
        self.env["PYTHONPATH"] = str(self.dir / "site")

    @asynccontextmanager
    async def open(self, **arguments: Any) -> AsyncIterator[Host]:
        """Open a host in this process, with the project's environment. It takes `open_host`'s arguments."""
        with mock.patch.dict(os.environ, self.env, clear=True):
            async with open_host(self.config, **arguments) as host:
                yield host

    def program(self) -> list[str]:
        """Return the command line that starts agenthost, with no arguments."""
        return [sys.executable, "-P", "-m", "agenthost"]

    def command(self, args: Sequence[object], trusted: bool) -> list[str]:
        """Return the whole command line that `run` would start, for a test that starts the process itself."""
        named = ["-c", "agent.toml"] if trusted and self.config.exists() else []
        return [*self.program(), *map(str, args), *named]

    def run(
        self,
        *args: object,
        code: int | None = 0,
        input: str | None = None,
        env: Mapping[str, str] | None = None,
        trusted: bool = True,
        timeout: float = 120,
    ) -> subprocess.CompletedProcess[str]:
        """Run a command with no terminal, adding `-c agent.toml` if `trusted`, and check its exit code."""
        done = subprocess.run(
            self.command(args, trusted),
            cwd=self.dir,
            env=self.env | dict(env or {}),
            stdin=subprocess.DEVNULL if input is None else None,
            input=input,
            capture_output=True,
            encoding="utf-8",
            timeout=timeout,
            start_new_session=True,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert code is None or done.returncode == code, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def json(self, *args: object, **options: Any) -> Any:
        """Run a command with `--json`, and parse its output."""
        return json.loads(self.run(*args, "--json", **options).stdout)
