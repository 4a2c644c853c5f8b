"""A format: a folder with a `tools.ini` is a plugin."""

import configparser
import json

from agenthost.hookspecs import Plugin, ServerSpec, hookimpl

replaces = "spektral"


@hookimpl
def validate(candidate):
    manifest = configparser.ConfigParser()
    if not manifest.read(candidate.path / "tools.ini"):
        return None
    command, *args = json.loads(manifest["plugin"]["command"])
    return Plugin(manifest["plugin"]["id"], "ini", servers=(ServerSpec("main", "stdio", command, tuple(args)),))
