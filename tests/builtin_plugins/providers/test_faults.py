import pytest

from agenthost.builtin_plugins.providers._common.faults import provider_fault
from agenthost.hookspecs import ContextFull


def error(words, **fields):
    return {"error": {"message": words, **fields}}


@pytest.mark.parametrize(
    ("status", "body", "limit"),
    [
        (400, error("prompt is too long: 210000 tokens > 200000 maximum"), 200000),
        (400, error("input length and `max_tokens` exceed context limit: 190000 + 16384 > 200000"), 200000),
        (400, error("This model's maximum context length is 8192 tokens. However, you requested 9000"), 8192),
        (400, error("Too much.", code="context_length_exceeded"), None),
        (0, {"type": "error", "message": "Your input exceeds the context window of this model."}, None),
        (400, error("request (3086 tokens) exceeds the available context size (1024 tokens)"), 1024),
        (400, error("no", type="exceed_context_size_error", n_ctx=4096), 4096),
        (400, [error("The input token count (9) exceeds the maximum number of tokens allowed (1048576).")], 1048576),
        (400, {"error": "This model's maximum prompt length is 131072 but the request has more"}, 131072),
        (400, {"message": "Input is too long for requested model."}, None),
        (400, error("Provider returned error", metadata={"raw": "prompt is too long"}), None),
        (400, error("prompt token count of 130000 exceeds the limit of 128000"), 128000),
        (400, error("Range of input length should be [1, 30720]"), None),
        (400, error("Prompt exceeds max length"), None),
        (413, "Request Entity Too Large", None),
        (429, error("Request too large for the model on tokens per min (TPM): Limit 30000"), None),
    ],
)
def test_a_request_that_is_too_long(status, body, limit):
    fault = provider_fault(body, status)
    assert (type(fault), fault.limit, fault.transient) == (ContextFull, limit, False)


@pytest.mark.parametrize(
    ("status", "body", "transient"),
    [
        *((status, error("no"), True) for status in (408, 429, 500, 502, 503, 504, 529)),
        *((status, error("no"), False) for status in (400, 401, 402, 403, 404, 422, 501)),
        (429, error("no", code="insufficient_quota"), False),
        (429, error("Rate limit: reduce the length of the messages or wait"), True),
        (0, {"type": "error", "error": {"type": "overloaded_error", "message": "no"}}, True),
        (0, error("no", code=502), True),
        (0, error("no", code="402"), False),
        (0, {"type": "error", "code": "rate_limit_exceeded", "message": "no"}, True),
        (0, error("no", type="invalid_request_error"), False),
    ],
)
def test_what_is_worth_retrying(status, body, transient):
    fault = provider_fault(body, status)
    assert (isinstance(fault, ContextFull), fault.transient) == (False, transient)


@pytest.mark.parametrize(("words", "seconds"), [("Please try again in 1.5s.", 1.5), ("try again in 200ms", 0.2)])
def test_a_wait_that_is_given_only_in_words(words, seconds):
    assert provider_fault(error(words), 429).retry_after == seconds


@pytest.mark.parametrize("body", [error("no\ncredit"), {"error": "no credit"}, {"detail": "no credit"}, "no credit."])
def test_the_message_has_the_providers_own_words(body):
    assert str(provider_fault(body, 402)) == "The provider answered 402: no credit."


def test_a_long_message_is_never_cut_inside_a_key():
    assert "sk-01" not in str(provider_fault("a " * 995 + "sk-0123456789abcdef", 401))


@pytest.mark.parametrize(
    ("status", "body", "rate_limited"),
    [
        (429, "Wait.", True),
        (529, "Wait.", True),
        (0, {"error": {"type": "overloaded_error", "message": "Wait."}}, True),
        (503, "The model is overloaded.", True),
        (500, "Worker 429 crashed.", False),
        (400, "Unknown field rate_limit.", False),
        (429, {"error": {"code": "insufficient_quota", "message": "Pay."}}, False),
    ],
)
def test_a_rate_limit_is_told_from_other_failures(status, body, rate_limited):
    assert provider_fault(body, status).rate_limited == rate_limited
