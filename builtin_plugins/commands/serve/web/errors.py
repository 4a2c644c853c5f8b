"""Reports failures in the format that OpenAI's clients read."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from starlette.responses import JSONResponse

from agenthost.hookspecs import ApprovalNeeded, ContextFull, Fault, Host, Incomplete, Json, ProviderFault
from agenthost.host import root_cause

# By default OpenAI's clients send a request again after a 5xx, which would repeat the calls that its run had made.
NO_RETRY = {"X-Should-Retry": "false"}
# Other clients ignore that header, and go by the status alone: they send a request again after 408, 409, 429 and 5xx,
# and LiteLLM after 403 too.
FAILED_AFTER_CALLS = 424
_FOLDERS = re.compile(r"(?<![\w:/.…-])(?:[A-Za-z]:|[~…])?(?:[/\\][^\s/\\]+)+(?=[/\\])")
_TYPES = {401: "authentication_error", 403: "permission_error", 424: "server_error", 429: "rate_limit_error"}


class HttpFault(Fault):
    """An error that becomes an HTTP response. `param` names the request's field that is at fault."""

    def __init__(
        self, status: int, code: str, message: str, param: str | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.param, self.headers = status, code, param, headers

    def body(self) -> Json:
        kind = _TYPES.get(self.status, "invalid_request_error" if self.status < 500 else "server_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> JSONResponse:
        return JSONResponse(self.body(), self.status, self.headers)


def invalid(param: str | None, problem: str) -> HttpFault:
    """Make the error for a field of a request, or for its whole body."""
    return HttpFault(400, "invalid_request", f"{f'`{param}`' if param else 'The body'}: {problem}.", param)


def unauthorized(message: str) -> HttpFault:
    return HttpFault(401, "invalid_api_key", message, headers={"WWW-Authenticate": "Bearer"})


def without_folders(host: Host, text: str) -> str:
    """Shorten each of the server's paths in a message to the file's name."""
    for folder in (host.config.project, host.folders.state, Path.home()):  # these first, as they may have spaces
        if folder != folder.parent:
            text = re.sub(rf"{re.escape(os.fspath(folder))}(?![\w-])", "…", text)
    return _FOLDERS.sub("…", text)


def explain_to_caller(host: Host, error: BaseException) -> str:
    """Describe an error without what is only the operator's business: secrets, paths, rules and bugs."""
    error = root_cause(error)
    text = str(error) if isinstance(error, Fault) else "The server failed. Its log has the cause."
    if isinstance(error, ApprovalNeeded):  # its further lines quote the rules
        cause = text.partition("\n")[0]
        text = f"{cause} The operator can add it to `allow` under [tools], as the server's log shows."
    return without_folders(host, host.secrets.mask(text))


def run_failure(host: Host, error: Exception, *, made_calls: bool) -> HttpFault:
    """Convert the error that ended a run to an HTTP error. If the run made calls, no client should send it again."""
    message = explain_to_caller(host, error)
    match root_cause(error):
        case ApprovalNeeded():
            message = f"This run cannot wait for approval, as a stored run of /v1/responses can. {message}"
            return HttpFault(FAILED_AFTER_CALLS if made_calls else 403, "approval_needed", message, headers=NO_RETRY)
        case Incomplete():
            return HttpFault(422, "no_fitting_answer", message, headers=NO_RETRY)
        case ContextFull():
            return HttpFault(400, "context_length_exceeded", message, headers=NO_RETRY)
        case ProviderFault():
            status, code = 502, "provider_failed"
        case _:
            status, code = 500, "run_failed"
    if made_calls:  # The cause is left out, because LiteLLM retries any error whose text looks like a rate limit.
        status = FAILED_AFTER_CALLS
        message = "The run failed after it had made calls, which may have taken effect. The server's log has the cause."
    return HttpFault(status, code, message, headers=NO_RETRY)
