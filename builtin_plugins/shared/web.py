"""What the providers, the transports, the formats and the installers all know about HTTP."""

import ipaddress
import re
import ssl

from agenthost.host import root_cause

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e\x80-\xff]*")


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def is_header(name: str, value: str) -> bool:
    return bool(_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value))


def first_cause(error: BaseException) -> BaseException:
    """An HTTP library's own words, such as "All connection attempts failed", hide the system's."""
    error = root_cause(error)
    inner = error.__cause__ or error.__context__
    return error if inner is None or isinstance(error, ssl.SSLError) else first_cause(inner)
