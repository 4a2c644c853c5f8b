"""Downloads files over HTTPS, with limits on size and time."""

import netrc
import ssl
from contextlib import suppress
from typing import IO, TYPE_CHECKING
from urllib.parse import urlsplit

import anyio

from agenthost.builtin_plugins.support.http import client_options, first_cause
from agenthost.builtin_plugins.support.terminal import progress
from agenthost.builtin_plugins.support.urls import is_loopback, redact_urls
from agenthost.hookspecs import Fault
from agenthost.host import explain

if TYPE_CHECKING:
    import httpx

MAX_BYTES = 256 << 20  # the largest download
_MAX_REDIRECTS = 10
_STALL_SECONDS = 30
_TOTAL_SECONDS = 900
_ADVICE = {
    401: "Put its login in ~/.netrc.",
    403: "Check your access, and its login in ~/.netrc.",
    404: "Check the address.",
}


class Unreachable(Fault):
    """A source could not be reached. Unlike other faults, this does not mean that its content is wrong."""


def require_https(url: str, linked_from: str = "") -> None:
    """Raise `Fault` unless the URL is HTTPS, or is plain HTTP on loopback and not `linked_from` an HTTPS address."""
    try:
        parts = urlsplit(url)
    except ValueError:
        raise Fault(f"{redact_urls(url)} is not a URL. Correct it.") from None
    if parts.scheme == "https":
        return
    if linked_from.lower().startswith("https:"):
        raise Fault(
            f"{redact_urls(linked_from)} leads to {redact_urls(url)}, which is not HTTPS. Tell the site's owner."
        )
    if parts.scheme != "http" or not is_loopback(parts.hostname):
        raise Fault(f"{redact_urls(url)} is not HTTPS, and not on this machine. Use an https:// address.")


async def download(url: str, file: IO[bytes], limit: int = MAX_BYTES) -> str:
    """Download a URL into `file`, up to `limit` bytes, and return the final URL after redirects."""
    import httpx

    require_https(url)
    try:
        with anyio.fail_after(_TOTAL_SECONDS):
            for _ in range(_MAX_REDIRECTS + 1):
                async with (
                    httpx.AsyncClient(**client_options(httpx), timeout=_STALL_SECONDS) as client,
                    client.stream(
                        "GET", url, auth=_netrc_login(url), headers={"Accept-Encoding": "identity"}
                    ) as response,
                ):
                    if not response.next_request:
                        await _save_body(response, file, limit)
                        return url
                require_https(str(response.next_request.url), url)
                url = str(response.next_request.url)
    except (TimeoutError, httpx.TimeoutException):
        raise Unreachable("the download timed out. Check the connection, and try again.") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        distrusted = isinstance(first_cause(error), ssl.SSLCertVerificationError)
        advice = "To trust a private CA, set SSL_CERT_FILE." if distrusted else "Check the address and the connection."
        raise Unreachable(f"the download failed: {redact_urls(explain(error))}. {advice}") from None
    raise Fault(f"it redirects more than {_MAX_REDIRECTS} times. Check the address.")


def _netrc_login(url: str) -> tuple[str, str] | None:
    """Return the login for the URL's host from ~/.netrc.

    Its `default` entry is ignored, since it would be sent to any host that a feed or a redirect names.
    """
    with suppress(OSError, UnicodeDecodeError, netrc.NetrcParseError):
        entry = netrc.netrc().hosts.get(urlsplit(url).hostname or "")
        if entry and not urlsplit(url).username:
            return entry[0], entry[2] or ""
    return None


async def _save_body(response: "httpx.Response", file: IO[bytes], limit: int) -> None:
    """Write a response's body to `file` and rewind it. Raises `Fault` unless it is a 200 within `limit` bytes."""
    address = redact_urls(str(response.url))
    if response.status_code != 200:
        advice = _ADVICE.get(response.status_code, "Try again later.")
        raise Unreachable(f"{address} answered {response.status_code} {response.reason_phrase}. {advice}")
    total = int(response.headers.get("Content-Length", 0))
    with progress(f"Downloading {address}") as show:
        async for chunk in response.aiter_bytes(64 << 10):
            if max(total, file.tell() + len(chunk)) > limit:
                raise Fault(f"the download is larger than {limit >> 20} MiB. Check the address.")
            file.write(chunk)
            show(f"{file.tell() / 1e6:.1f}{f' of {total / 1e6:.1f}' if total else ''} MB")
    file.seek(0)
