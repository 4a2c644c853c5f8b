"""A keyring back end for tests, in the file that TEST_KEYRING names."""

import json
import os
from pathlib import Path

from keyring.backend import KeyringBackend


class FileKeyring(KeyringBackend):
    priority = 1

    def _path(self):
        return Path(os.environ["TEST_KEYRING"])

    def _load(self):
        return json.loads(self._path().read_text()) if self._path().exists() else {}

    def get_password(self, service, username):
        return self._load().get(f"{service} {username}")

    def set_password(self, service, username, password):
        draft = self._path().with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps({**self._load(), f"{service} {username}": password}))
        draft.replace(self._path())

    def delete_password(self, service, username):
        self.set_password(service, username, None)
