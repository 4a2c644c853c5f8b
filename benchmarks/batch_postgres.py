"""A Postgres cluster in a temporary folder, on a free loopback port."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path


def find_programs() -> Path | None:
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(initdb).parent if initdb else None


class Postgres:
    def __init__(self, programs: Path) -> None:
        self._programs, self._folder = programs, tempfile.mkdtemp(prefix="batch-postgres-")
        self._user = "nobody" if os.getuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self._port = probe.getsockname()[1]
        self.url = f"postgresql://trial@127.0.0.1:{self._port}/postgres"

    def _run(self, program: str, *arguments: str) -> None:
        command = [self._programs / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, stdout=subprocess.DEVNULL, check=True)

    def start(self) -> None:
        options = f"-p {self._port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", options)

    def crash(self) -> None:
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def __enter__(self) -> "Postgres":
        self._run("initdb", "--username=trial", "--auth=trust", "--no-sync", "--encoding=UTF8", "--no-locale")
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if Path(self._folder, "data", "postmaster.pid").exists():
                self.crash()
        finally:
            shutil.rmtree(self._folder)
