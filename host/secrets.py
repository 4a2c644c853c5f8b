"""Resolving references, keeping secrets in the keyring, and masking them wherever they turn up."""

import dataclasses
import json
import os
import re
from typing import Any, TypeVar
from urllib.parse import quote

from agenthost.hookspecs import Config, Fault, Folders, PluginEntry, Reference, Value

T = TypeVar("T")
MASK = "[masked]"
MIN_LENGTH = 8
MAX_FILE_BYTES = 1 << 20
_CREDENTIAL_NAME = re.compile(r"token|secret|passw|credential|cookie|authorization|(api|access|private).?key", re.I)
_SURROGATE = re.compile("[\ud800-\udfff]")


def looks_secret(name: str) -> bool:
    return bool(_CREDENTIAL_NAME.search(name))


class SecretKeeper:
    def __init__(self, config: Config, folders: Folders) -> None:
        self.config = config
        self._project = folders.project.name
        self._known: list[str] = []  # longest first, so that no part of a longer one is left

    def resolve(self, value: Value, name: str, where: str, *, secret: bool | None = None) -> str:
        if isinstance(value, Reference):
            text = self._read(value, where)
            secret = secret or value.secret
        else:
            text = value
        if secret is None:  # a path, such as a socket's, locates a secret at most
            is_path = os.path.isabs(text.partition(os.pathsep)[0]) and os.path.exists(text.partition(os.pathsep)[0])
            secret = not is_path and (isinstance(value, Reference) or looks_secret(name))
        if secret:
            self.add(text)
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
        return text.rstrip("\n")

    def add(self, secret: str) -> None:
        secret = _SURROGATE.sub("\ufffd", secret)
        pieces = {secret, *map(str.strip, secret.splitlines()), re.sub(r"(?i)^(bearer|basic|token) +", "", secret)}
        pieces = {piece for piece in pieces if len(piece) >= MIN_LENGTH}
        forms = {form for piece in pieces for form in (piece, json.dumps(piece)[1:-1], quote(piece, safe=""))}
        self._known = sorted(forms.union(self._known), key=len, reverse=True)

    def mask(self, value: T) -> T:
        masked: T = self._mask(value)
        return masked

    def _mask(self, value: Any) -> Any:
        if isinstance(value, str):
            if not value.isascii():
                value = _SURROGATE.sub("\ufffd", value)
            for secret in self._known:
                value = value.replace(secret, MASK)
            return value
        if isinstance(value, dict):
            return {self._mask(key): self._mask(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self._mask, value))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return type(value)(**{name: self._mask(item) for name, item in vars(value).items()})
        return value

    def split_safe(self, text: str) -> tuple[str, str]:
        """Streamed text, as what may be shown now and a tail that may be the start of a secret."""
        text = self.mask(text)
        for start in range(max(0, len(text) - len(self._known[0])) if self._known else len(text), len(text)):
            if any(secret.startswith(text[start:]) for secret in self._known):
                return text[:start], text[start:]
        return text, ""

    def _service(self, entry: PluginEntry) -> str:
        return f"agenthost/{self._project}/{entry.data.name}"

    def stored(self, entry: PluginEntry, key: str) -> str | None:
        import keyring.errors

        try:
            secret = keyring.get_password(self._service(entry), key)
        except keyring.errors.KeyringError:
            return None
        self.add(secret or "")
        return secret

    def store(self, entry: PluginEntry, key: str, secret: str | None) -> bool:
        import keyring.errors

        try:
            if secret is not None:
                keyring.set_password(self._service(entry), key, secret)
            elif self.stored(entry, key) is not None:
                keyring.delete_password(self._service(entry), key)
        except keyring.errors.KeyringError:
            return False
        return self.stored(entry, key) == secret  # some back ends take a secret and keep nothing
