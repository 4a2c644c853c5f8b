"""Identifies the caller of each request by its bearer token, which is a named token or an issuer's JWT."""

import hashlib
import os
import re

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from starlette.requests import Request

from agenthost.builtin_plugins.commands.serve import APPROVERS, OIDC, TOKENS
from agenthost.builtin_plugins.commands.serve.web.errors import unauthorized
from agenthost.builtin_plugins.commands.serve.web.oidc import Issuer
from agenthost.hookspecs import Fault, Host, UsageFault

TOKEN_VARIABLE = "AGENTHOST_TOKEN"
DEFAULT_CALLER = "default"  # whoever sends that variable's token
SAFE_TOKEN_LENGTH = 16
_ADVICE = "Set it to a random text, such as the output of `openssl rand -hex 32`."


def caller_of(request: Request) -> str:
    """Return the name of a request's caller. Every request that reaches an endpoint has one."""
    return str(request.user.username)


def _digest(token: str) -> bytes:
    """Hash a token, so that the time that a look-up takes says nothing about any token."""
    return hashlib.sha256(token.encode()).digest()


class Callers:
    """Those who may call the server."""

    def __init__(self, host: Host, default_token: str) -> None:
        """Read the tokens, and take their variables out of the environment so that no child process gets them."""
        self._host, oidc = host, OIDC.get(host.config)
        self._names: dict[bytes, str] = {}
        self.issuer = Issuer(host, oidc) if oidc else None
        if default_token:
            self._add(DEFAULT_CALLER, default_token, TOKEN_VARIABLE)
            host.secrets.add(default_token, TOKEN_VARIABLE)
        references = TOKENS.get(host.config)
        for name, reference in references.items():
            where = f"{host.config.file_of('serve', 'tokens', name)}: `serve.tokens.{name}`"
            try:
                token = host.secrets.resolve(reference, name, where, secret=True)
            except Fault as fault:
                raise UsageFault(str(fault)) from None
            self._add(name, token.strip(), where)
        for reference in references.values():
            if reference.env:
                os.environ.pop(reference.env, None)
        if not (self._names or self.issuer):
            raise UsageFault(
                f"--http needs {TOKEN_VARIABLE}, which callers send as a bearer token. {_ADVICE} "
                "Or name the callers in agent.toml, with `tokens` or `oidc` under [serve]."
            )
        if not self.issuer:  # an issuer's callers are not known in advance
            self._check_approvers()

    def _check_approvers(self) -> None:
        """Raise `UsageFault` if `serve.approvers` has a name that is no caller's."""
        config, callers = self._host.config, self._names.values()
        for name in APPROVERS.get(config) or ():
            if name not in callers:
                raise UsageFault(
                    f"{config.file_of('serve', 'approvers')}: `serve.approvers` names `{name}`, who has no token. "
                    f"The callers are: {', '.join(callers)}."
                )

    def _add(self, name: str, token: str, where: str) -> None:
        if not re.fullmatch(r"[!-~]+", token):
            raise UsageFault(f"{where} is empty, or has a space or a character that a header cannot carry. {_ADVICE}")
        if not name or name in self._names.values():
            raise UsageFault(f"{where} needs another name. `{DEFAULT_CALLER}` is whoever sends {TOKEN_VARIABLE}.")
        if other := self._names.get(_digest(token)):
            raise UsageFault(f"{where} is also the token of `{other}`. Give each caller its own.")
        if len(token) < SAFE_TOKEN_LENGTH:
            self._host.warn(f"{where} is short enough to guess. Use {SAFE_TOKEN_LENGTH} random characters or more.")
        self._names[_digest(token)] = name

    @property
    def are_several(self) -> bool:
        return self.issuer is not None or len(self._names) > 1

    async def _name_of(self, token: str) -> str:
        if name := self._names.get(_digest(token)):
            return name
        if not (self.issuer and token.count(".") == 2):
            raise unauthorized("The token is missing or wrong. Send yours as a bearer token.")
        name = await self.issuer.subject(token)
        if name in self._names.values():  # or the two would share their runs and their rights
            raise unauthorized("The token's `sub` is the name of another caller. Ask the operator to rename that one.")
        return name

    async def authenticate(self, request: Request) -> None:
        """Find a request's caller for `caller_of`, or raise `HttpFault`."""
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        name = await self._name_of(token.strip() if scheme.lower() == "bearer" else "")
        # By this, the MCP SDK also keeps each session to the caller who opened it.
        request.scope["user"] = AuthenticatedUser(AccessToken(token="", client_id=name, scopes=[]))
