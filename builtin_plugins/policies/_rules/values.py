"""Matches a rule's pattern against a path, a URL or other text.

Each kind has two tests. `matches`, for allow rules, holds only where the value surely matches. `may_match`, for deny
and ask rules, also holds for other spellings of the same thing.
"""

import os
import posixpath
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote, urlsplit

from agenthost.builtin_plugins.policies._rules import escape
from agenthost.builtin_plugins.support.platforms import as_opened, folded, ignores_case

_WILDCARD = re.compile(r"[*?\[]")
_URL = re.compile(r"([\w*+.-]+)://([^/]*)(.*)", re.DOTALL)
_PORTS = {"http": 80, "https": 443}


def literal_start(pattern: str) -> str:
    """Return the part of a pattern before its first wildcard."""
    return _WILDCARD.split(pattern, 1)[0]


def text_matches(pattern: str, text: str) -> bool:
    """Match plain text. A wildcard after a folder's name never stands for `..`, a way out of that folder."""
    escapes_folder = "/" in pattern and ".." not in pattern and re.search(r"(^|[\s/\\'=])\.\.($|[\s/\\'])", text)
    return not escapes_folder and fnmatchcase(text, pattern)


class PathPattern:
    """A glob for paths, which are absolute and have forward slashes. `*` crosses folders, and `**/` may be empty."""

    def __init__(self, pattern: str, root: Path) -> None:
        pattern = os.path.expanduser(pattern).replace(os.sep, "/")
        self._root = root.as_posix().rstrip("/") + "/"
        spelled = pattern + "*" if pattern.endswith("/") else pattern
        folder = literal_start(spelled).rpartition("/")[0] if _WILDCARD.search(spelled) else spelled
        rest = spelled[len(folder) :].lstrip("/")
        # Links in the part before the first wildcard are resolved, as they are in the path.
        starts = (os.path.realpath(root / folder), os.path.normpath(root / folder), root / folder.lstrip("/"))
        forms = [posixpath.join(escape(Path(start).as_posix()), rest) for start in starts]
        forms = [form.rstrip("/") for form in forms]
        # An allow rule that names a link to a file does not cover the link's target.
        self._exact = _globstar_forms(forms[0 if rest else 1])
        anywhere = [f"*/{pattern.rstrip('/')}"] if "/" not in pattern.rstrip("/") else []
        self._wide = _with_descendants([each for form in forms for each in _globstar_forms(form)])
        self._anywhere = _with_descendants(anywhere)

    def matches(self, path: str) -> bool:
        """Tell whether the path surely matches, as an allow rule must. Case counts where it does for the system."""
        if any(fnmatchcase(path, form) for form in self._exact):
            return True
        return any(fnmatchcase(path.lower(), form.lower()) for form in self._exact) and ignores_case(Path(self._root))

    def may_match(self, path: str) -> bool:
        """Match widely: a folder stands for all that is in it, a bare name for any depth, and case is ignored."""
        path = folded(as_opened(path))
        inside = "/" + f"{path}/".removeprefix(folded(self._root)).rstrip("/")
        return any(fnmatchcase(path, form) for form in self._wide) or any(
            fnmatchcase(inside, form) for form in self._anywhere
        )


def _globstar_forms(pattern: str) -> set[str]:
    """Return the pattern, and its forms in which `**/` stands for no folder."""
    return {pattern, pattern.replace("/**/", "/"), pattern.replace("/**/", "/", 1), "/".join(pattern.rsplit("/**/", 1))}


def _with_descendants(patterns: list[str]) -> set[str]:
    """Return the patterns in lower case, each also in a form that matches everything beneath it."""
    return {folded(form) for pattern in patterns for form in (pattern, f"{pattern}/*")}


def is_url(text: str) -> bool:
    return _URL.fullmatch(text) is not None


def _split_url_pattern(pattern: str) -> tuple[str, str, str, str]:
    """Split a pattern into scheme, host, port and the rest, so that no wildcard reaches from one into the next."""
    parts = _URL.fullmatch(pattern) or _URL.fullmatch(f"*://{pattern}")
    assert parts
    scheme, authority, rest = parts[1].lower(), parts[2].lower(), parts[3]
    if not rest and authority.endswith("*"):  # as in `https://example.com*`, which must not fit example.com.evil.net
        rest = "*"
        authority = authority if authority == "*" or authority.endswith(":*") else authority[:-1]
    port = re.search(r":([\d*]+)$", authority)
    host = authority[: port.start()] if port else authority
    return scheme, _normal_host(host.strip("[]")), port[1] if port else "*" if host == "*" else "", rest or "/"


def _normal_host(name: str) -> str:
    """Normalise a host name: IDNA, lower case, and no trailing dot."""
    with suppress(UnicodeError):
        name = name.encode("idna").decode()
    return name.lower().rstrip(".")


def _split_url(text: str) -> tuple[str, str, int | None, set[str]] | None:
    """Split a URL into scheme, host, port and each reading of the rest. None if programs may disagree on the host."""
    try:
        parts = urlsplit(text)
        port = parts.port
    except ValueError:
        return None
    if re.search(r"[\x00-\x20\x7f\\]", text) or re.search("[@%]", parts.netloc) or not parts.hostname:
        return None
    rests = set()
    for path in (parts.path, unquote(parts.path), re.sub(r";[^/]*", "", unquote(unquote(parts.path)))):
        normal = posixpath.normpath("/" + path.replace("\\", "/").lstrip("/"))
        rests.add(normal + ("/" if path.endswith("/") and normal != "/" else ""))
    query = f"?{parts.query}" if parts.query else ""
    return parts.scheme, _normal_host(parts.hostname), port, {rest + query for rest in rests}


def url_matches(pattern: str, text: str) -> bool:
    """Tell whether a URL surely matches a pattern, however a server reads its path."""
    url = _split_url(text)
    if url is None:
        return False
    scheme, host, port, rest = _split_url_pattern(pattern)
    default_port = _PORTS.get(url[0])
    return (
        fnmatchcase(url[0], scheme)
        and fnmatchcase(url[1], host)
        and fnmatchcase(str(url[2] or default_port), port or str(default_port))
        and all(fnmatchcase(each, rest) or fnmatchcase(each, unquote(rest)) for each in url[3])
    )


def url_may_match(pattern: str, text: str) -> bool | None:
    """Match a URL whatever its scheme, and at any port unless the pattern has one. None means that it is unclear."""
    if fnmatchcase(text, pattern):
        return True
    _, host, port, rest = _split_url_pattern(pattern)
    if pattern.startswith("file:"):
        return None if text.strip().lower().startswith("file:") else False
    plain = re.sub(r"^([^/]*//)[^/?#\\]*@", r"\1", text if "://" in text else f"https://{text}")
    url = _split_url(plain)
    if url is None:
        return None
    paths = {form for each in url[3] for form in (each, each.partition("?")[0], each.partition("?")[0] + "/")}
    return (
        fnmatchcase(url[1], host)
        and fnmatchcase(str(url[2] or _PORTS.get(url[0])), port or "*")
        and (rest == "/" or any(fnmatchcase(path.casefold(), rest.casefold()) for path in paths))
    )
