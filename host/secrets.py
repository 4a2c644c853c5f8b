"""Resolving references, keeping secrets in the keyring, and masking them wherever they turn up."""

import base64
import dataclasses
import json
import os
import re
from collections.abc import Sequence
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus, unquote

from agenthost.hookspecs import Config, Fault, Folders, PluginEntry, Reference, Value
from agenthost.host.credentials import LOGIN, MIN_LENGTH, is_path, looks_secret, secrets_within

T = TypeVar("T")
MASK = "[masked]"
MAX_FILE_BYTES = 1 << 20
_SURROGATE = re.compile("[\ud800-\udfff]")
# Programs go by these fields, so a password that is also a word, such as `postgres`, must leave them whole.
_IDENTIFIERS = {"name", "id", "call_id", "kind", "role", "level", "server", "plugin", "provider", "media_type", "data"}


def _spellings(secret: str) -> set[str]:
    """As it is, and as common encoders put it into JSON and URLs."""
    texts = {json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]}
    texts |= {text.replace("/", "\\/") for text in texts}  # PHP
    for characters, form in (("<>&", "x"), ("<>&='", "x"), ("<>&'+`", "X")):  # Go, Gson and .NET
        table = {ord(it): f"\\u{ord(it):04{form}}" for it in characters}
        texts.add(json.dumps(secret, ensure_ascii=form == "X")[1:-1].translate(table))
    texts |= {json.dumps(text)[1:-1] for text in texts}  # JSON within JSON
    urls = {quote(secret), quote(secret, safe=""), quote_plus(secret)}
    urls |= {re.sub("%..", lambda escape: escape[0].lower(), url) for url in urls}
    return {secret, repr(secret)[1:-1], *texts, *urls}


def _masked(value: Any, known: Sequence[str]) -> Any:
    if isinstance(value, str):
        if not value.isascii():
            value = _SURROGATE.sub("\ufffd", value)
        for secret in known:
            value = value.replace(secret, MASK)
        return value
    if isinstance(value, dict):
        return {_masked(key, known): _masked(item, known) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)([_masked(item, known) for item in value])
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = vars(value).items()
        return type(value)(**{name: _masked(item, () if name in _IDENTIFIERS else known) for name, item in fields})
    return MASK if known and type(value) is int and str(value) in known else value


class SecretKeeper:
    def __init__(self, config: Config, folders: Folders) -> None:
        self.config = config
        self._project = folders.project.name
        self._known: list[str] = []  # longest first, so that no part of a longer one is left
        for name, value in os.environ.items():
            if name.lower().endswith("_proxy"):
                self.add_within(value if "://" in value else f"://{value}")

    def resolve(self, value: Value, name: str, where: str, *, secret: bool | None = None) -> str:
        text = self._read(value, where) if isinstance(value, Reference) else value
        if isinstance(value, Reference):
            secret = secret or value.secret
        if secret is None:
            secret = (isinstance(value, Reference) or looks_secret(name, text)) and not is_path(text)
        if secret:
            self.add(text)
        self.add_within(text)
        return text

    def _read(self, reference: Reference, where: str) -> str:
        if reference.env:
            if not (text := os.environ.get(reference.env)):
                raise Fault(f"{where} needs the environment variable {reference.env}. Set it and try again.")
            return text
        path = self.config.resolve(str(reference.file))
        try:
            with path.open(encoding="utf-8-sig") as file:
                text = file.read(MAX_FILE_BYTES + 1)
        except (OSError, UnicodeDecodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "not UTF-8 text"
            raise Fault(f"{where} needs the file {path}: {cause}. Mend the file or the reference.") from None
        if len(text) > MAX_FILE_BYTES:
            raise Fault(f"{where} names {path}, which is over {MAX_FILE_BYTES >> 20} MiB. Check the reference.")
        if not text.strip():
            raise Fault(f"{where} needs the file {path}, which is empty. Put the value in it.")
        return text.rstrip("\n")

    def add(self, secret: str) -> None:
        secret = _SURROGATE.sub("\ufffd", secret)
        pieces = {secret, *map(str.strip, secret.splitlines()), re.sub(r"(?i)^(bearer|basic|token) +", "", secret)}
        pieces = {piece for piece in pieces if len(piece) >= MIN_LENGTH}
        self._known = sorted({*self._known, *(form for it in pieces for form in _spellings(it))}, key=len, reverse=True)

    def add_within(self, text: str) -> None:
        for start, end in secrets_within(text):
            self.add(text[start:end])
            self.add(unquote(text[start:end]))
        for user, password, _ in re.findall(LOGIN, text) if "@" in text else ():
            if password:  # as a Basic header spells them
                self.add(base64.b64encode(unquote(f"{user}:{password}").encode(errors="replace")).decode())

    def mask(self, value: T) -> T:
        masked: T = _masked(value, self._known)
        return masked

    def split_safe(self, text: str) -> tuple[str, str]:
        """Streamed text, as what may be shown now and a tail that may be the start of a secret."""
        whole = self.mask(text)
        for start in range(max(0, len(text) - len(self._known[0])) if self._known else len(text), len(text)):
            tail = text[start:]
            if any(secret.startswith(tail) for secret in self._known):
                head = self.mask(text[:start])
                if head + self.mask(tail) == whole:  # or else the cut is inside a secret
                    return head, tail
        return whole, ""

    def _service(self, entry: PluginEntry) -> str:
        return f"agenthost/{self._project}/{entry.data.name}"

    def stored(self, entry: PluginEntry, key: str) -> str | None:
        import keyring

        try:
            secret = keyring.get_password(self._service(entry), key)
        except Exception:  # each back end fails in its own way
            return None
        self.add(secret or "")
        return secret

    def store(self, entry: PluginEntry, key: str, secret: str | None) -> bool:
        import keyring

        try:
            if secret is not None:
                keyring.set_password(self._service(entry), key, secret)
            elif self.stored(entry, key) is not None:
                keyring.delete_password(self._service(entry), key)
        except Exception:
            return False
        return self.stored(entry, key) == secret  # some back ends take a secret and keep nothing
