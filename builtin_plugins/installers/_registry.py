"""Reads an MCP registry's API, and the `[marketplaces]` entry that chooses the registry."""

import io
import re
from typing import NamedTuple
from urllib.parse import urlencode

import anyio

from agenthost.builtin_plugins.support.downloads import Unreachable, download
from agenthost.builtin_plugins.support.json_data import load_json, object_at, objects_at, text_at
from agenthost.builtin_plugins.support.urls import is_http_url, redact_urls
from agenthost.hookspecs import Fault, Json, Project

NAME = "registry"
OFF = "off"
VARIABLE = "AGENTHOST_REGISTRY"
PAGE_SIZE = 100
MAX_PAGE_BYTES = 16 << 20
SERVER_NAME = r"[A-Za-z0-9.-]+/[A-Za-z0-9._-]+"
_OFFICIAL = "io.modelcontextprotocol.registry/official"


class ListedServer(NamedTuple):
    """A server as the registry lists it. `server` is its server.json."""

    name: str
    status: str  # active, deprecated or deleted
    server: Json


def is_registry_setting(name: str, location: str) -> bool:
    """Return whether a `[marketplaces]` entry sets the MCP registry, and is not a feed that has its name."""
    is_api = is_http_url(location) and not location.partition("?")[0].endswith(".json")
    return name == NAME and (is_api or location == OFF)


def registry_setting(host: Project) -> str:
    """Return the value of `[marketplaces] registry`, or an empty string."""
    written: str = host.config.data.get("marketplaces", {}).get(NAME, "")
    return written


async def read_page(registry: str, query: dict[str, str], seconds: float) -> tuple[list[ListedServer], str]:
    """Fetch one page of a registry's `/v0.1/servers` within `seconds`, and the next page's cursor, if any."""
    base = re.sub(r"(/v0(\.1)?(/servers)?)?/*$", "", registry, count=1)
    body = io.BytesIO()
    try:
        with anyio.fail_after(seconds):
            await download(f"{base}/v0.1/servers?{urlencode(query)}", body, MAX_PAGE_BYTES)
        data = load_json(body.getvalue())
    except TimeoutError:
        raise Unreachable(f"{redact_urls(base)} did not answer within {seconds:g} s. Check the connection.") from None
    except ValueError:
        data = None
    if not isinstance(data, dict) or "servers" not in data:
        raise Fault(f"{redact_urls(base)} did not answer as an MCP registry does. Check the address.")
    servers = []
    for item in objects_at(data, "servers"):
        server, official = object_at(item, "server"), object_at(item, "_meta", _OFFICIAL)
        is_superseded = query.get("version") == "latest" and official.get("isLatest") is False
        if re.fullmatch(SERVER_NAME, text_at(server, "name")) and not is_superseded:
            servers.append(ListedServer(server["name"], text_at(official, "status") or "active", server))
    return servers, text_at(object_at(data, "metadata"), "nextCursor")


async def search(registry: str, text: str, version: str, found: list[ListedServer], pages: int, seconds: float) -> bool:
    """Add to `found` the servers whose names contain `text`. Return False if there were more than these `pages`.

    Deleted servers are included, so that `add` can warn of them.
    """
    query = {"search": text, "version": version, "limit": str(PAGE_SIZE), "include_deleted": "true"}
    for _ in range(pages):
        servers, cursor = await read_page(registry, query, seconds)
        found += servers
        if cursor in ("", query.get("cursor")):
            return not cursor
        query["cursor"] = cursor
    return False
