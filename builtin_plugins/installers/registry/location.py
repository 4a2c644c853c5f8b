"""Which registry is in use."""

import os

from agenthost.hookspecs import Project

NAME = "registry"
OFFICIAL = "https://registry.modelcontextprotocol.io"
OFF = "off"
VARIABLE = "AGENTHOST_REGISTRY"


def is_registry(name: str, location: str) -> bool:
    """Whether an entry of `[marketplaces]` is about the registry. A feed may have taken its name."""
    is_api = location.lower().startswith(("https://", "http://")) and not location.partition("?")[0].endswith(".json")
    return name == NAME and (is_api or location == OFF)


def configured(host: Project) -> str:
    written: str = host.config.data.get("marketplaces", {}).get(NAME, "")
    return written


def location(host: Project) -> str:
    """Empty where it is off."""
    written = configured(host)
    is_loaded = any(info.name == NAME and info.state == "loaded" for info in host.extensions)
    if not is_loaded or (written and not is_registry(NAME, written)):
        return ""
    chosen = written or os.environ.get(VARIABLE) or OFFICIAL
    return "" if chosen == OFF else chosen
