"""Driving MCP servers from a host in the test's own process."""

import json
import os
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager

import anyio
import psutil

from agenthost.hookspecs import Diagnostic, Log, Options, ToolCall
from agenthost.host import open_host
from support.project import SUPPORT, wait_until

SDK_SERVER = [sys.executable, str(SUPPORT / "sdk_server.py")]


def wayward(project, script=None, **settings):
    """A `[servers.NAME]` table for wayward_server.py."""
    script = {"journal": str(project.dir / "journal"), **(script or {})}
    args = ["-S", str(SUPPORT / "wayward_server.py"), json.dumps(script)]
    return {"command": sys.executable, "args": args, **settings}


def journal(project, method=None):
    """The messages that wayward servers got, with a `start` for each process."""
    file = project.dir / "journal"
    entries = [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []
    return [entry for entry in entries if method in (None, entry.get("method"))]


class Driver:
    """For a host whose server is called `s`."""

    def __init__(self, host, events):
        self.host, self.events = host, events

    @property
    def warnings(self):
        return "\n".join(str(event) for event in self.events if isinstance(event, Diagnostic))

    @property
    def logs(self):
        return [event.line for event in self.events if isinstance(event, Log)]

    async def tools(self):
        return {tool.own_name: tool for tool in (await self.host.tools()).values() if tool.server == "s"}

    async def call(self, tool, /, **arguments):
        """Straight to the server, so that no policy shortens or stores the result."""
        await self.host.tools()
        server = self.host.servers["s"]
        return await server.call(server.tools[tool], ToolCall("1", tool, arguments))

    async def do(self, code):
        return await self.call("do", code=code)


@asynccontextmanager
async def driving(project, table, *, person=None, extensions=()):
    project.configure(servers={"s": {"start": "eager", **table}})
    events = []
    options = {"options": Options(yes=True), "person": person, "extensions": extensions, "listener": events.append}
    async with open_host(project.config, **options) as host:
        await host.start()
        yield Driver(host, events)


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.005)


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def listening(command, port):
    """Run a server that takes its port from the command or from PORT."""
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | {"PORT": str(port)}, **quiet) as process:
        try:
            sockets = psutil.Process(process.pid).net_connections
            wait_until(lambda: any(found.laddr.port == port for found in sockets()))
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()
