"""A source or a URL, without the credentials that may be written in it."""

import re

from agenthost.host import short_hash

_USER = re.compile(r"(?i)(https?://)[^/\s]*@|(\w://[^/:@\s]*):[^/\s]*(?=@)")
_QUERY = re.compile(r"(://[^?#\s]*)\?[^#\s]*")


def without_login(text: str) -> str:
    """An HTTP user name may be a token, so it goes too. An SSH user name stays."""
    return _USER.sub(r"\1\2", text)


def shown(text: str) -> str:
    """Text that is safe to print or to store: its URLs have no login and no query."""
    return _QUERY.sub(r"\1", without_login(text))


def is_web(source: str) -> bool:
    return source.lower().startswith(("https://", "http://"))


def without_tokens(url: str) -> str:
    """The same for one address before and after its credentials are renewed, and free of them."""
    query = url.partition("#")[0].partition("?")[2] if is_web(url) else ""
    kept = [
        parameter
        for parameter in query.split("&")
        if not re.match(r"(?i)$|[^=]*(token|sig|key|secret|auth|pass|x-amz-)", parameter)
    ]
    return shown(url) + (f" (query {short_hash('&'.join(kept))})" if kept else "")
