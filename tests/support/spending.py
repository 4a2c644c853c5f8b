"""Scripted replies with token counts of a test's own choosing."""

import json

from agenthost.host.testing.model import completion

_COUNTS = json.dumps({"prompt_tokens": 10, "completion_tokens": 2}).encode()


def counted(text="", calls=(), *, tokens):
    """`tokens` is input, output and optionally cache reads and writes. With None, the reply has no counts."""
    usage = None
    if tokens:
        read, output, cached, written = (*tokens, 0, 0)[:4]
        details = {"cached_tokens": cached, "cache_write_tokens": written}
        usage = {"prompt_tokens": read, "completion_tokens": output, "prompt_tokens_details": details}
    body = completion(text, calls)
    assert _COUNTS in body
    return body.replace(_COUNTS, json.dumps(usage).encode())


def provider(model, **prices):
    return {"type": "openai", "base_url": model.url, **({"prices": prices} if prices else {})}


def result_of(project, *args, **options):
    return json.loads(project.run("run", *args, "--json", **options).stdout.splitlines()[-1])
