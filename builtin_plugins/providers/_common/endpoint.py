"""One provider's URL, and the one connection to it that serves a whole run."""

from collections.abc import Callable, Mapping
from typing import Any

import httpx

from agenthost.builtin_plugins.support.http import Routes, may_redirect, proxy_for
from agenthost.builtin_plugins.support.web import is_header
from agenthost.hookspecs import ProviderFault, ProviderSpec, UsageFault

CONNECT_SECONDS = 15
MAX_REDIRECTS = 3
_HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "agenthost"}


class Endpoint:
    def __init__(self, spec: ProviderSpec, url: str, headers: Mapping[str, str], stall_seconds: float) -> None:
        """The provider's own headers win over `headers`."""
        provider = spec.name
        try:
            self.url = httpx.URL(url)
            if self.url.scheme not in ("http", "https") or not self.url.host or (self.url.port or 0) > 65535:
                raise ValueError
        except (httpx.InvalidURL, ValueError):
            raise UsageFault(
                f"The provider `{provider}` has no usable URL. Give it an http(s):// `base_url`."
            ) from None
        if self.url.userinfo:
            raise UsageFault(f"The URL of the provider `{provider}` holds a login. Move it to `api_key` or `headers`.")
        self.shown = str(self.url.copy_with(query=None, fragment=None))  # a query may hold a key
        self._headers = httpx.Headers(_HEADERS)
        for name, value in (*headers.items(), *((name, str(value)) for name, value in spec.headers.items())):
            if not (is_header(name, value.strip()) and value.isascii()):
                raise UsageFault(
                    f"The header {name!r} of the provider `{provider}` has a line break, or another character that "
                    "a header cannot carry. Correct its `api_key` or `headers`."
                )
            if name.lower() not in ("content-length", "transfer-encoding"):
                self._headers[name] = value.strip()
        self._timeouts = {"connect": min(CONNECT_SECONDS, stall_seconds), "read": stall_seconds, "write": stall_seconds}
        self.stall_seconds, self.proxied = stall_seconds, bool(proxy_for(url))
        self._transport = Routes(httpx).route(self.url)

    async def send(self, body: bytes | None, sent: Callable[[], None] = lambda: None) -> httpx.Response:
        """The response, unread. Only a redirect within the origin is followed, so credentials stay there."""

        async def trace(event: str, info: Any) -> None:
            if event.endswith("receive_response_headers.started") and info["request"].method == b"POST":
                sent()

        url, extensions = self.url, {"timeout": self._timeouts, "trace": trace}
        for _ in range(MAX_REDIRECTS + 1):
            request = httpx.Request(
                "POST" if body else "GET", url, headers=self._headers, content=body, extensions=extensions
            )
            response: httpx.Response = await self._transport.handle_async_request(request)
            if not response.has_redirect_location:
                return response
            await response.aclose()
            try:
                url = url.join(response.headers["location"])
            except (httpx.InvalidURL, ValueError):
                raise ProviderFault(
                    f"{self.shown} redirects to something that is not a URL. Check `base_url`."
                ) from None
            if response.status_code < 307 or not may_redirect(str(self.url), str(url), has_credentials=True):
                break
        raise ProviderFault(
            f"{self.shown} redirects to {url.copy_with(query=None, userinfo=b'')}, which was not followed. "
            "If you trust that address, make it the provider's `base_url`."
        )

    async def aclose(self) -> None:
        await self._transport.aclose()
