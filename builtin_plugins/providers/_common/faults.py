"""Classifies a provider's errors, to tell whether to retry, to send less or to give up."""

import json
import re
import string
from typing import Any

from agenthost.builtin_plugins.support.json_data import object_at
from agenthost.hookspecs import ContextFull, ProviderFault

MAX_MESSAGE = 2000
_KEY_CHARACTERS = string.ascii_letters + string.digits + "-_.~+/=%"
_STATUS_OF_KIND = {
    "authentication_error": 401,
    "api_error": 500,
    "server_error": 500,
    "internal_error": 500,
    "internal_server_error": 500,
    "service_unavailable_error": 503,
    "server_is_overloaded": 503,
    "timeout_error": 504,
    "overloaded_error": 529,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "too_many_requests": 429,
    "slow_down": 429,
}
_OUT_OF_MONEY = (
    r"(?i)insufficient_quota|billing_(error|hard_limit)|insufficient (balance|credit)|spend(ing)?[_ ](limit|cap)"
    r"|usage_limit_reached|credit.balance"
)
_WRONG_KEY_OR_MODEL = (  # some vendors report these with status 400
    r"(?i)api.key.(is.)?(not.valid|invalid|expired)|(invalid|incorrect).api.key|authentication_error|model_not_found"
    r"|(invalid|unknown).model|not a valid model|model (\S+ )?(is invalid|not found|(does )?not exist)"
)
_MODERATED = r"(?i)moderation|flagged|guardrail|content.(policy|filter)"  # a 403 about this one request
_OVERLOADED = r"(?i)rate.?limit|too.many.requests|slow.down|overloaded|server.(is.)?busy"
# The model wrote something that the endpoint could not parse. Another sample may do.
_BAD_SAMPLE = r'"code": "(tool_use_failed|output_parse_failed|json_validate_failed)"'
_PROMPT_TOO_LONG = (
    r"(?i)context_length_exceeded|exceed_context_size|request_too_large|(prompt|input) (is )?too long"
    r"|maximum (context|prompt|model) length|exceeds? (the |model's |available |maximum )*context"
    r"|(greater|longer|larger) than (the |model's )*context|input token count.{0,20} exceeds"
    r"|exceeded model token limit|tokens exceed the configured limit|context (window|size|length).{0,12} exceed"
    r"|reduce the length of the messages|trying to keep the first \d+ tokens"
    r"|(prompt|input)( token count| tokens| length)?.{0,20} exceeds? (the )?(limit|max)|range of input length"
    r"|`inputs` (tokens .{0,30}must be|must have less than)"
)
_STATED_CONTEXT_LIMIT = (
    r"(?i)(?:maximum (?:context|prompt) length (?:is|of)|context (?:size|length) (?:\(|of(?: only)?)|limit of"
    r"|tokens allowed \(|\"n_ctx\":|\d(?: tokens)? >) ?(\d{3,9})"
)
_TRY_AGAIN_IN = r"(?i)(?:try again|retry) (?:in|after) (\d{1,6}(?:\.\d+)?) ?(ms|s)"


def excerpt(text: str, length: int = 200) -> str:
    """Shorten text without cutting a word, since half of a key would not be recognised and masked."""
    return text if len(text) <= length else text[:length].rstrip(_KEY_CHARACTERS) + "…"


def _error_message(error: Any) -> str:
    """Extract the message from a provider's error, which vendors nest in different ways."""
    if isinstance(error, list) and error:
        return _error_message(error[0])
    if not isinstance(error, dict):
        return str(error)
    inner = object_at(error, "error") or error.get("message") or error.get("error") or error.get("detail")
    words = _error_message(inner or json.dumps(error))
    raw = object_at(error, "metadata").get("raw")  # where a router puts the error of the vendor behind it
    return f"{words}: {raw}" if raw else words


def _status(error: Any) -> int:
    """Return the HTTP status that an error inside a stream stands for, or 0."""
    if not isinstance(error, dict):
        return 0
    for key in ("code", "status", "status_code", "type"):
        value = str(error.get(key))
        status = int(value) if re.fullmatch(r"[45]\d\d", value) else _STATUS_OF_KIND.get(value)
        if status:
            return status
    return _status(error.get("error"))


def provider_fault(
    error: Any, status: int = 0, retry_after: float | None = None, advice: str = "", should_retry: str = ""
) -> ProviderFault:
    """Convert a provider's error, as JSON or text, to a fault that says whether a retry may help.

    `status` is 0 for an error inside a stream. `should_retry` is the value of the header X-Should-Retry.
    """
    words = excerpt(" ".join(_error_message(error).split()), MAX_MESSAGE).rstrip(".") or "no reason given"
    verb = f"answered {status}" if status else "reported an error"
    message = f"The provider {verb}: {words}. {advice}".strip()
    searched = words + json.dumps(error)[: 4 * MAX_MESSAGE]
    status = status or _status(error)
    if re.search(_BAD_SAMPLE, searched):
        return ProviderFault(message, transient=True)
    # A rate limit is worded much like a context limit, but only a request over the whole allowance must shrink.
    too_long = words.startswith("Request too large") if status == 429 else re.search(_PROMPT_TOO_LONG, searched)
    if status == 413 or too_long:
        limit = re.search(_STATED_CONTEXT_LIMIT, searched)
        return ContextFull(message, int(limit[1]) if limit else None)
    if retry_after is None and (wait := re.search(_TRY_AGAIN_IN, words)):
        retry_after = float(wait[1]) / (1000 if wait[2].lower() == "ms" else 1)
    is_transient = status in (408, 409, 425, 429) or (status >= 500 and status not in (501, 505))
    if should_retry:
        is_transient = should_retry == "true"
    if re.search(_OUT_OF_MONEY, searched):
        return ProviderFault(message, retry_after=retry_after, unusable=True)
    if is_transient:
        rate_limited = status in (429, 529) or bool(re.search(_OVERLOADED, searched))
        return ProviderFault(message, transient=True, rate_limited=rate_limited, retry_after=retry_after)
    is_refused = status in (401, 402, 404, 405, 407, 410) or (status == 403 and not re.search(_MODERATED, searched))
    unusable = is_refused or bool(re.search(_WRONG_KEY_OR_MODEL, searched))
    return ProviderFault(message, retry_after=retry_after, rejected=status in (400, 401, 403, 422), unusable=unusable)
