"""Telling which of a project's values are secrets, where nobody has said."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

from agenthost.hookspecs import Fault, Host, ProviderSpec, Reference, ServerSpec, Value

MIN_LENGTH = 8
_CREDENTIAL = r"(?i)token(?!s|iz)|secret|passw|passphrase|credential|cookie|authorization|(api|access|private).?key"
LOGIN = r"://(?:([^/?#\s:@]*):([^/?#\s]+)|([\w-]{20,}))@"
_LABEL = r"(?<![\w-])([\w-]+)(?:=|: )|(?<!\S)(--[\w-]+) "
_TOKEN = r"(?i)(?:bearer |basic )?([\w~+/%][\w.~+/=%-]{7,})"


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


def _every_value(host: Host) -> Iterator[tuple[str, Value]]:
    """Each with the name that it goes by. What is a secret for certain goes by `secret`."""
    config = host.config
    yield from config.shell.env.items()
    yield from (
        ("", it) for it in (*config.marketplaces.values(), *(it.source or "" for it in config.plugins.values()))
    )
    for table in (*config.plugins.values(), *config.servers.values()):
        yield from (*table.env.items(), *table.headers.items())
        if table.oauth:
            yield from (("secret", it) for it in (table.oauth.client_secret, table.oauth.private_key) if it)
    for provider in host.providers.values():
        yield from (("secret", provider.api_key or ""), ("", provider.base_url))
    specs: list[ServerSpec | ProviderSpec] = [*host.providers.values()]
    for entry in host.plugins.values():
        specs += entry.plugin.servers
        for field in entry.plugin.config:
            value = entry.config.get(field.key)
            if value is None and field.type == "password" and entry.enabled:
                host.secrets.stored(entry, field.key)
            elif value is not None:
                name = "secret" if field.type == "password" else field.key
                yield name, value if isinstance(value, Reference) else str(value)
    for spec in specs:
        options = [it for it in pairwise(spec.args) if it[0].startswith("--") and "=" not in it[0] and it[1][:1] != "-"]
        pairs = (("", spec.url), ("", " ".join(spec.args)), *options, *spec.env.items(), *spec.headers.items())
        yield from ((name, value) for name, value in pairs if "${" not in str(value))


def learn_secrets(host: Host) -> None:
    """Once the project is trusted: a tool may come upon any of its secrets, and not only those in use."""
    for name, value in _every_value(host):
        with suppress(Fault, OSError):  # reported where the value is needed
            # Reading a pipe would wait, and would take the value from the one who needs it.
            if not (isinstance(value, Reference) and value.file) or host.config.resolve(value.file).is_file():
                host.secrets.resolve(value, name, name, secret=name == "secret" or None)
