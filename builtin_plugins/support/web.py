"""What the providers, the transports, the formats and the installers all know about HTTP."""

import ipaddress
import re
import ssl
from urllib.parse import urlsplit

from agenthost.host import root_cause

BAD_PROXY = (
    "The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be used. Give an http:// or https:// URL, "
    "or install `httpx[socks]` for a SOCKS proxy."
)
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e\x80-\xff]*")


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def proxy_for(url: str) -> str | None:
    """By HTTPS_PROXY and its kin. This machine is never reached through a proxy, which would see its credentials."""
    parts = urlsplit(url)
    if is_loopback(parts.hostname):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxy = getproxies().get(parts.scheme) or getproxies().get("all")
    if not proxy or proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def is_header(name: str, value: str) -> bool:
    return bool(_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value))


def first_cause(error: BaseException) -> BaseException:
    """An HTTP library's own words, such as "All connection attempts failed", hide the system's."""
    error = root_cause(error)
    inner = error.__cause__ or error.__context__
    return error if inner is None or isinstance(error, ssl.SSLError) else first_cause(inner)
