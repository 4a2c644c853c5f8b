"""Runs the real command line in a fork of a process that has imported it already, which is several times quicker.

The tests under end_to_end/ start the installed program instead, and so show what is imported when.
With `kill_at`, the command gets SIGKILL just before its Nth change to the file system.
"""

import gc
import importlib
import json
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

_CHANGES = {"os.chmod", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.symlink", "os.truncate"}
_LIBRARIES = (
    *("anyio._backends._asyncio", "filelock", "httpcore", "httpx", "keyring", "mcp", "pydantic.type_adapter"),
    *("tomli_w", "tomlkit", "truststore", "yaml"),
)
_FAMILIES = ("formats", "history", "installers", "lock", "middleware", "policies", "support", "tools", "transports")


class Forker:
    def __init__(self):
        self._process = None

    def run(self, argv, cwd, env, input=None, kill_at=None):
        if self._process is None:
            command = [sys.executable, "-P", __file__]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        job = {"argv": argv, "cwd": str(cwd), "env": env, "input": input or "", "kill_at": kill_at}
        print(json.dumps(job), file=self._process.stdin, flush=True)
        child = None
        try:
            child = int(self._process.stdout.readline())
            return subprocess.CompletedProcess(argv, *json.loads(self._process.stdout.readline()))
        except BaseException:  # the test ran out of time, and the next must not read its answer
            if child:
                with suppress(ProcessLookupError):
                    os.kill(child, signal.SIGKILL)
            self._process.kill()
            self._process.wait()
            self._process = None
            raise

    def close(self):
        if self._process:
            self._process.communicate()
        self._process = None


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
    tempfile.tempdir = None
    time.tzset()
    sys.path[:0] = filter(None, job["env"].get("PYTHONPATH", "").split(os.pathsep))
    sys.argv = job["argv"]
    if job["kill_at"]:
        _kill_before_change(job["kill_at"])
    os._exit(main())


def _serve():
    from agenthost.host.cli.main import main

    for name in _LIBRARIES:
        importlib.import_module(name)
    for family in _FAMILIES:
        package = importlib.import_module(f"agenthost.builtin_plugins.{family}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    gc.freeze()
    for job in map(json.loads, sys.stdin):
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, name) for name in ("in", "out", "err")]
            paths[0].write_text(job["input"])
            child = os.fork()
            if child == 0:
                _become_command(job, list(map(Path.open, paths, "rww")), main)
            print(child, flush=True)
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            print(json.dumps([code, paths[1].read_text(), paths[2].read_text()]), flush=True)


if __name__ == "__main__":
    _serve()
