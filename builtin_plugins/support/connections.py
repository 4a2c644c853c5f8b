"""Connections for httpx, by the user's proxy and CA variables."""

import ssl
import sys

from agenthost.builtin_plugins.support.web import BAD_PROXY, proxy_for
from agenthost.hookspecs import Fault

# httpx imports its command line, and with it rich and pygments, unless that import fails. None makes it fail.
if "httpx" not in sys.modules:
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
import httpx

__all__ = ["httpx", "transport_for"]  # take httpx from here, to skip that cost

IDLE_SECONDS = 200  # under the time after which cloud gateways drop an idle connection with no word


def transport_for(url: httpx.URL) -> httpx.AsyncHTTPTransport:
    proxy = proxy_for(str(url))
    tls_proxy = bool(proxy and proxy.startswith("https:"))
    try:
        # Loading certificates is slow, so plain HTTP gets a context that has none.
        needed = url.scheme == "https" or tls_proxy
        context = httpx.create_ssl_context() if needed else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    except OSError as error:
        raise Fault(f"The CA certificates did not load: {error}. Check SSL_CERT_FILE.") from None
    try:
        return httpx.AsyncHTTPTransport(
            verify=context,
            proxy=httpx.Proxy(proxy, ssl_context=context if tls_proxy else None) if proxy else None,
            limits=httpx.Limits(keepalive_expiry=IDLE_SECONDS),
        )
    except (ValueError, ImportError, httpx.InvalidURL):
        raise Fault(BAD_PROXY) from None
