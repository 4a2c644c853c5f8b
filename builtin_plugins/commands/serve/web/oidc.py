"""Verifies the JWTs of an OpenID Connect issuer, and follows the rotation of its keys."""

import math
from contextlib import suppress
from typing import Any

import anyio
import httpx
import jwt

from agenthost.builtin_plugins.commands.serve import OidcSettings
from agenthost.builtin_plugins.commands.serve.web.errors import HttpFault, unauthorized
from agenthost.builtin_plugins.support.downloads import require_https
from agenthost.builtin_plugins.support.http import client_options, first_cause
from agenthost.builtin_plugins.support.json_data import load_json
from agenthost.hookspecs import Fault, Host, Json, Log, UsageFault
from agenthost.host import explain

REFRESH_SECONDS = 300  # a key that the issuer has withdrawn is accepted for at most this long
PAUSE_SECONDS = 1  # between two fetches, however many tokens name an unknown key
FETCH_SECONDS = 10
MAX_BYTES = 1 << 20
# Public-key algorithms only. With a shared secret, whoever can read the issuer's keys could sign.
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]


async def _get_json(client: httpx.AsyncClient, url: str) -> Json:
    body = b""
    async with client.stream("GET", url) as response:
        if response.status_code != 200:
            raise Fault(f"{url} answered {response.status_code}")
        async for piece in response.aiter_bytes():
            body += piece
            if len(body) > MAX_BYTES:
                raise Fault(f"{url} sent over {MAX_BYTES >> 20} MiB")
    document = load_json(body)
    if not isinstance(document, dict):
        raise Fault(f"{url} sent no JSON object")
    return document


class Issuer:
    """An issuer and its current public keys. Run `watch` beside it."""

    def __init__(self, host: Host, settings: OidcSettings) -> None:
        try:
            require_https(settings.issuer)
        except Fault as fault:
            raise UsageFault(f"{host.config.file_of('serve', 'oidc')}: `serve.oidc.issuer`: {fault}") from None
        self._host, self._settings = host, settings
        self._keys: list[jwt.PyJWK] = []
        self._fetching, self._fetch_began = anyio.Lock(), -math.inf

    async def _fetch_keys(self) -> list[jwt.PyJWK]:
        issuer = self._settings.issuer
        async with httpx.AsyncClient(**client_options(httpx), timeout=None) as client:
            metadata = await _get_json(client, f"{issuer.removesuffix('/')}/.well-known/openid-configuration")
            if metadata.get("issuer") != issuer:
                raise Fault(f"it calls itself {metadata.get('issuer')}")
            keys_url = str(metadata.get("jwks_uri"))
            require_https(keys_url, linked_from=issuer)
            keys = jwt.PyJWKSet.from_dict(await _get_json(client, keys_url)).keys
        return [key for key in keys if key.public_key_use in (None, "sig")]

    async def _refresh(self) -> None:
        """Fetch the keys as they are now. Those who wait share one fetch. If it fails, the old keys stay."""
        asked = anyio.current_time()
        async with self._fetching:
            if self._fetch_began > asked:
                return
            await anyio.sleep_until(max(asked, self._fetch_began + PAUSE_SECONDS))
            self._fetch_began = anyio.current_time()
            try:
                with anyio.fail_after(FETCH_SECONDS):
                    self._keys = await self._fetch_keys()
            except Exception as error:  # whatever an issuer sends, the server goes on
                cause = explain(first_cause(error) if isinstance(error, httpx.HTTPError) else error).rstrip(".")
                problem = f"The keys of {self._settings.issuer} did not load: {cause}. Check `serve.oidc.issuer`."
                self._host.emit(Log("oidc", problem, urgent=True))

    async def watch(self) -> None:
        while True:
            await self._refresh()
            await anyio.sleep(REFRESH_SECONDS)

    def _claims(self, token: str) -> Json | None:
        """Return a token's claims, or None if no known key signed it. Raises `PyJWTError` for any other flaw."""
        key_id = jwt.get_unverified_header(token).get("kid")
        # `iat` says nothing about validity, and checking it would refuse fresh tokens if the issuer's clock is ahead.
        options: Any = {"require": ["exp", "sub"], "verify_iat": False}
        issuer, audience = self._settings.issuer, self._settings.audience
        for key in self._keys:
            if key_id in (None, key.key_id):
                with suppress(jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
                    return jwt.decode(token, key, _ALGORITHMS, options, audience=audience, issuer=issuer)
        return None

    async def subject(self, token: str) -> str:
        """Verify a token, and return its `sub`. Raises `HttpFault` if it is not valid."""
        try:
            if jwt.get_unverified_header(token).get("alg") not in _ALGORITHMS:
                raise unauthorized("The token is not signed with a public-key algorithm.")
            claims = self._claims(token)
            if claims is None:
                await self._refresh()
                claims = self._claims(token)
        except (jwt.PyJWTError, RecursionError) as error:
            raise unauthorized(f"The token is not valid: {error}.") from None
        if not self._keys:
            raise HttpFault(503, "issuer_unavailable", "The issuer's keys did not load. Try again later.")
        if claims is None:
            raise unauthorized("The token is not signed by any of the issuer's keys.")
        if not claims["sub"]:
            raise unauthorized("The token's `sub` is empty.")
        return str(claims["sub"])
