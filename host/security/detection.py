"""Telling which values are secrets, where nobody has said."""

import functools
import os
import re
from collections.abc import Iterator

MIN_LENGTH = 8  # a shorter secret is masked only where it stands as a credential
_CREDENTIAL = r"(?i)token(?!s|iz)|secret|passw|passphrase|credential|cookie|authorization|(api|access|private).?key"
LOGIN = r"://(?:([^/?#\s:@]*):([^/?#\s]+)|([\w-]{20,}))@"
_LABEL = r"(?<![\w-])([\w-]+)(?:=|: )|(?<!\S)(--[\w-]+) "
_TOKEN = r"(?i)(?:bearer |basic )?([\w~+/%][\w.~+/=%-]{7,})"
_ABOUT_A_CREDENTIAL = r"_(name|type|mode|version|region|domain|host|port|timeout|expiry|ttl|length)$"
# What leads up to a value in a settings file, a command line, XML, SQL or a sentence.
_ASSIGNMENT = r"""([\w.-]+)[\\"'`\]*]*\s*(?:=>|:=|[=:>]|\bis\b:?)[\s*]*[\\"'`]*\Z|(--[\w-]+) +["']?\Z|(\w+) +["'`]\Z"""
_SCHEME = r"""(?i)(\b(bearer|basic) |identified by ["']|(?<!\S)-p ?|(?<!\S)(-u|--user) \S*:)\Z"""
# Products whose names are their own default passwords, and which no dictionary has.
_PRODUCTS = """cassandra clickhouse elasticsearch influxdb keycloak kubernetes localhost localstack minioadmin neo4j
opensearch postgres postgresql rabbitmq sonarqube sqlserver superset supabase timescaledb wordpress"""

_WORD = r"(?:(?:[a-z]{1,20}|(?:[A-Z][a-z]{2,19}){1,4}|[A-Z]{1,12})(?:\d{1,4}[a-z]?)?|\d{1,12}[a-z]?)"
_SLUG = rf"@?{_WORD}(?:[-_./]{_WORD}){{0,9}}"
_HOST = r"[a-z0-9-]{1,40}(?:\.[a-z0-9-]{1,40}){0,8}(?::\d{1,5})?"
_UUID = r"(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"
# By the last word of a name, the shape of an ordinary value.
_ORDINARY = {
    "region|zone|location|timezone|tz|locale|lang|language|level|mode|version|type|env|environment|stage": _SLUG,
    "repo|repository|branch|owner|org|organization|team|project|workspace|namespace|cluster|bucket|profile": _SLUG,
    "name|slug|user|username|db|database|schema|table|warehouse|role|channel|model|site|tenant|account": _SLUG,
    "(account|project|tenant|subscription|org|organization|team|workspace|channel|user|client|app)_id": (
        rf"{_SLUG}|{_UUID}|[A-Z][A-Z0-9]{{8,11}}"
    ),
    "port|number|timeout|expiry|ttl|length": r"\d{1,12}[smhd]?",
    "host|hostname|domain|server|address|site": _HOST,
    "url|uri|endpoint|host|site|server|repo|repository": rf"[a-z]+://{_HOST}(?:/{_SLUG})?/?",
    "email|user|username": rf"[\w.+-]{{1,64}}@{_HOST}",
}


def looks_secret(name: str, value: str) -> bool:
    """For a value that nobody has marked. A bare `KEY` may be a project's, so its value must be long too."""
    if re.search(_CREDENTIAL, name):
        return not re.search(r"(?i)(url|uri|endpoint|file|path|dir)$", name)
    return len(value) >= 2 * MIN_LENGTH and bool(re.search(r"(?i)(^|[_-])(key|pat|pass|auth)$", name))


def is_path(text: str) -> bool:
    """A path, such as a socket's, locates a secret at most."""
    first = text.partition(os.pathsep)[0]
    return os.path.isabs(first) and os.path.exists(first)


def secrets_within(text: str) -> Iterator[tuple[int, int]]:
    """Where a URL or a command line has a password, or a value such as that of `--token` or `?api_key=`."""
    if "@" in text:
        yield from (match.span(2 if match[2] else 3) for match in re.finditer(LOGIN, text))
    end = 0
    for label in re.finditer(_LABEL, text):
        name = label[1] or label[2]
        # The name is judged first, so that a long text is read once, and not again from each label in it.
        if label.start() >= end and looks_secret(name, text) and (token := re.compile(_TOKEN).match(text, label.end())):
            end = token.end()
            if looks_secret(name, token[1]) and not is_path(token[1]):
                yield token.span(1)


def _words(name: str) -> str:
    """`awsRegion` and `AWS-Region` both give aws_region."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name).lower()


def is_credential(name: str, value: str) -> bool:
    """Whether a value that nobody has marked is named like a credential, and is no path or setting about one."""
    named = looks_secret(name, value) or re.search(r"(^|_)(pass|pwd|pw)$", _words(name))
    is_setting = re.search(_ABOUT_A_CREDENTIAL, _words(name)) and is_ordinary(name, value)
    return bool(named) and not is_path(value) and not is_setting


def is_ordinary(name: str, value: str) -> bool:
    """Whether both the name and the shape are those of a region, a repository, an account number, a host or such."""
    words = _words(name)
    if "hook" in words or len(value) > 200:  # a webhook's URL is its secret
        return False
    names = (shape for last, shape in _ORDINARY.items() if re.search(rf"(^|_|^pg)({last})$", words))
    return any(re.fullmatch(shape, value) for shape in names)


@functools.cache
def _dictionary() -> frozenset[str]:
    from zxcvbn.frequency_lists import FREQUENCY_LISTS  # type: ignore[import-untyped]

    return frozenset(word for words in FREQUENCY_LISTS.values() for word in words if len(word) >= MIN_LENGTH)


def is_common_word(value: str) -> bool:
    if not re.fullmatch(r"[A-Za-z][a-z]{1,19}", value):
        return False
    return value.lower() in _PRODUCTS.split() or value.lower() in _dictionary()


def stands_as_credential(before: str, after: str, name: str) -> bool:
    """Whether a value between these texts is given as a password, or as the value of the variable `name`."""
    if re.match(r"[\w(\[]", after):
        return False
    if after == "@" and re.search(r"://[^/\s:@]*:\Z", before):
        return True
    if re.search(_SCHEME, before):
        return True
    assignment = re.search(_ASSIGNMENT, before[-100:].replace("\\n", "\n"))
    label = "".join(filter(None, assignment.groups())) if assignment else ""
    return bool(label) and (label == name or is_credential(label, "word"))
