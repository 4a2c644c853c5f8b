"""A source or a URL, without the credentials that may be written in it."""

import re

_USER = re.compile(r"(?i)(https?://)[^/\s]*@|(\w://[^/:@\s]*):[^/\s]*(?=@)")
_QUERY = re.compile(r"(://[^?#\s]*)\?[^#\s]*")


def without_login(text: str) -> str:
    """An HTTP user name may be a token, so it goes too. An SSH user name stays."""
    return _USER.sub(r"\1\2", text)


def shown(text: str) -> str:
    """Text that is safe to print or to store: its URLs have no login and no query."""
    return _QUERY.sub(r"\1", without_login(text))
