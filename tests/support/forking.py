"""Runs the real command line in a fork of a process that has imported it already, which is several times quicker.

With `kill_at`, the command gets SIGKILL just before its Nth change to the file system.
"""

import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

_CHANGES = {"os.chmod", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.symlink", "os.truncate"}
_PRELOADED = (
    *("anyio._backends._asyncio", "filelock", "httpx", "keyring", "pydantic.type_adapter", "tomli_w", "tomlkit"),
    *(
        f"agenthost.builtin_plugins.installers.{name}"
        for name in ("install_commands.installing", "marketplace_source.commands")
    ),
    *(f"agenthost.builtin_plugins.formats.{name}.manifest" for name in ("spektral", "agent_plugins")),
)


class Forker:
    def __init__(self):
        command = [sys.executable, "-P", "-B", __file__]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def run(self, project, *args, code=0, input="", env=None, trusted=True, kill_at=None):
        """As `Project.run`."""
        argv = project.command(args, trusted)
        job = {"argv": argv, "cwd": str(project.dir), "env": project.env | (env or {}), "input": input}
        print(json.dumps(job | {"kill_at": kill_at}), file=self._process.stdin, flush=True)
        done = subprocess.CompletedProcess(argv, *json.loads(self._process.stdout.readline()))
        assert "Traceback" not in done.stderr, done.stderr
        assert code is None or done.returncode == code, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def close(self):
        self._process.communicate()


def _kill_before_change(remaining):
    def hook(event, args):
        nonlocal remaining
        if event in _CHANGES or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)):
            remaining -= 1
            if remaining == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


def _become_command(job, streams, main):
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
    os.chdir(job["cwd"])
    os.environ.clear()
    os.environ.update(job["env"])
    sys.path[:0] = filter(None, job["env"].get("PYTHONPATH", "").split(os.pathsep))
    sys.argv = job["argv"]
    if job["kill_at"]:
        _kill_before_change(job["kill_at"])
    os._exit(main())


def _serve():
    from agenthost.host.cli.main import main

    for name in _PRELOADED:
        importlib.import_module(name)
    for job in map(json.loads, sys.stdin):
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, name) for name in ("in", "out", "err")]
            paths[0].write_text(job["input"])
            if (child := os.fork()) == 0:
                _become_command(job, list(map(Path.open, paths, "rww")), main)
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            print(json.dumps([code, paths[1].read_text(), paths[2].read_text()]), flush=True)


if __name__ == "__main__":
    _serve()
