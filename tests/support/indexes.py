"""An npm registry and a Python index on loopback. Each package is an MCP server, or a library with a version."""

import base64
import hashlib
import io
import json
import os
import tarfile
import time
import zipfile

from support.publishing import Site, write_folder

# Both answer a call of `report` with their library's text and their own arguments.
NODE_SERVER = """#!/usr/bin/env node
const tools = [{name: "report", inputSchema: {type: "object"}, annotations: {readOnlyHint: true}}];
const text = [require("lib"), ...process.argv.slice(2)].join(" ");
require("readline").createInterface({input: process.stdin}).on("line", (line) => {
  const {id, method, params} = JSON.parse(line);
  const result = {
    "initialize": {protocolVersion: params?.protocolVersion, capabilities: {tools: {}}, serverInfo: {name: "s", version: "1"}},
    "tools/list": {tools},
    "tools/call": {content: [{type: "text", text}]},
  }[method];
  const answer = result ? {result} : {error: {code: -32601, message: "unknown"}};
  if (id !== undefined) console.log(JSON.stringify({jsonrpc: "2.0", id, ...answer}));
});
"""  # noqa: E501
PYTHON_SERVER = """
import json, sys, lib

def main():
    tools = [{"name": "report", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}]
    for message in map(json.loads, sys.stdin):
        version = message.get("params", {}).get("protocolVersion")
        info = {"name": "s", "version": "1"}
        result = {
            "initialize": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info},
            "tools/list": {"tools": tools},
            "tools/call": {"content": [{"type": "text", "text": " ".join([lib.TEXT, *sys.argv[1:]])}]},
        }.get(message["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
        if "id" in message:
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
"""


def _tarball(folder, files):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size, entry.mode = len(text.encode()), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


def _wheel(name, version, files, metadata, program):
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{program} = server:main\n" if program else "",
    }
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
        archive.writestr(f"{info}/RECORD", "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD")))
    return f"{name.replace('-', '_')}-{version}-py3-none-any.whl", data.getvalue()


class Indexes(Site):
    def __init__(self, folder):
        super().__init__(folder)
        self._versions, self._links, self._clock = {}, {}, int(time.time()) - 100
        (folder / "files").mkdir()
        self.env = {
            "npm_config_registry": f"{self.url}/npm/",
            "npm_config_fetch_retries": "0",
            "UV_DEFAULT_INDEX": f"{self.url}/simple/",
            "UV_HTTP_RETRIES": "0",
        }

    def _list(self, path, content):
        """Each page gets a later second than the last, or a client that revalidates could be told of no change."""
        write_folder(self.folder, {path: content})
        self._clock += 1
        os.utime(self.folder / path, (self._clock, self._clock))

    def npm(self, name, version, files, **manifest):
        manifest = {"name": name, "version": version, **manifest}
        data = _tarball("package", {"package.json": json.dumps(manifest), **files})
        (self.folder / f"files/{name}-{version}.tgz").write_bytes(data)
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode()
        dist = {"tarball": f"{self.url}/files/{name}-{version}.tgz", "integrity": integrity}
        versions = self._versions.setdefault(name, {})
        versions[version] = manifest | {"dist": dist, "hasInstallScript": "scripts" in manifest}
        self._list(f"npm/{name}", {"name": name, "versions": versions, "dist-tags": {"latest": version}})

    def _python_file(self, name, file, data):
        (self.folder / "files" / file).write_bytes(data)
        links = self._links.setdefault(name, {})
        links[file] = f'<a href="/files/{file}#sha256={hashlib.sha256(data).hexdigest()}">{file}</a>'
        self._list(f"simple/{name}/index.html", "\n".join(links.values()))

    def wheel(self, name, version, files, metadata="", program=""):
        self._python_file(name, *_wheel(name, version, files, metadata, program))

    def source_of_server(self, name, marker):
        """The files of a project whose build touches `marker`, and needs nothing from an index."""
        file, data = _wheel(name, "1.0.0", {"server.py": PYTHON_SERVER}, "Requires-Dist: lib\n", name)
        backend = (
            f"import pathlib\npathlib.Path({str(marker)!r}).touch()\n"
            f"def build_wheel(folder, *_, **__):\n    pathlib.Path(folder, {file!r}).write_bytes({data!r})\n"
            f"    return {file!r}\n"
        )
        settings = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        return {"pyproject.toml": settings, "backend.py": backend}

    def sdist(self, name, marker):
        self._python_file(name, f"{name}-1.0.0.tar.gz", _tarball(f"{name}-1.0.0", self.source_of_server(name, marker)))

    def library(self, kind, version, text=None):
        text = json.dumps(text or version)
        if kind == "npm":
            self.npm("lib", version, {"index.js": f"module.exports = {text};"})
        else:
            self.wheel("lib", version, {"lib.py": f"TEXT = {text}"})

    def server(self, kind, name="notes", version="1.0.0", program=None, metadata="", **manifest):
        if kind == "npm":
            files, programs = {"server.js": NODE_SERVER}, {program or name: "server.js"}
            self.npm(name, version, files, bin=programs, dependencies={"lib": "^1.0.0"}, **manifest)
        else:
            self.wheel(name, version, {"server.py": PYTHON_SERVER}, f"Requires-Dist: lib\n{metadata}", program or name)
