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
from typing import NamedTuple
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
        resolved = _joined(os.path.realpath(root / folder), rest)
        as_written = _joined(os.path.normpath(root / folder), rest)
        within_root = _joined(root / folder.lstrip("/"), rest)  # its author may have meant /src to start at the root
        # An allow rule that names a link to a file does not cover the link's target.
        self._exact = _globstar_forms(resolved if rest else as_written)
        forms = (resolved, as_written, within_root)
        self._wide = _with_descendants([each for form in forms for each in _globstar_forms(form)])
        name = pattern.rstrip("/")
        self._anywhere = _with_descendants([] if "/" in name else [f"*/{name}"])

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


def _joined(folder: Path | str, glob: str) -> str:
    """Put a folder, whose name is taken literally, before a glob that may be empty."""
    return posixpath.join(escape(Path(folder).as_posix()), glob).rstrip("/")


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
    unwritten_port = "*" if host == "*" else ""
    return scheme, _normal_host(host.strip("[]")), port[1] if port else unwritten_port, rest or "/"


def _normal_host(name: str) -> str:
    """Normalise a host name: IDNA, lower case, and no trailing dot."""
    with suppress(UnicodeError):
        name = name.encode("idna").decode()
    return name.lower().rstrip(".")


class _Url(NamedTuple):
    """A URL's parts, normalised."""

    scheme: str
    host: str
    port: str  # the scheme's own if none is written
    rests: set[str]  # each way in which a server may read the path, with the query


def _split_url(text: str) -> _Url | None:
    """Split a URL into its parts. The result is None if programs may disagree on its host."""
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
    port = port or _PORTS.get(parts.scheme)
    return _Url(parts.scheme, _normal_host(parts.hostname), str(port), {rest + query for rest in rests})


def url_matches(pattern: str, text: str) -> bool:
    """Tell whether a URL surely matches a pattern, however a server reads its path."""
    url = _split_url(text)
    if url is None:
        return False
    scheme, host, port, rest = _split_url_pattern(pattern)
    return (
        fnmatchcase(url.scheme, scheme)
        and fnmatchcase(url.host, host)
        and fnmatchcase(url.port, port or str(_PORTS.get(url.scheme)))
        and all(fnmatchcase(each, rest) or fnmatchcase(each, unquote(rest)) for each in url.rests)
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
    paths = {form for each in url.rests for form in (each, each.partition("?")[0], each.partition("?")[0] + "/")}
    return (
        fnmatchcase(url.host, host)
        and fnmatchcase(url.port, port or "*")
        and (rest == "/" or any(fnmatchcase(path.casefold(), rest.casefold()) for path in paths))
    )
