"""Resolves references, keeps secrets in the keyring, and records which values are to be masked."""

import base64
import os
import re
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import unquote

from agenthost.builtin_plugins.secrets.detection import (
    URL_LOGIN,
    labelled_secrets,
    random_parts,
    readings,
    secret_span,
    secrets_in,
)
from agenthost.builtin_plugins.secrets.masking import (
    Masker,
    Secret,
    base64_forms,
    encoded_forms,
    refuse_masks,
    replace_surrogates,
)
from agenthost.builtin_plugins.secrets.sources import (
    MAX_FILE_BYTES,
    EnvFiles,
    declared_commands,
    env_file_values,
    learn_secrets,
    leaves,
)
from agenthost.builtin_plugins.secrets.values import is_blank, is_weak
from agenthost.hookspecs import (
    Config,
    Fault,
    Folders,
    PluginEntry,
    Project,
    Reference,
    Tool,
    ToolCall,
    Value,
    command_references,
)

if TYPE_CHECKING:
    from agenthost.builtin_plugins.secrets.commands import SecretCommand

T = TypeVar("T")
MIN_LENGTH = 3


def _replace_texts(value: Any, pattern: re.Pattern[str], replacement: Callable[[re.Match[str]], str]) -> Any:
    """Apply `pattern.sub` to text, or to each string among the values of JSON data."""
    if isinstance(value, dict):
        return {key: _replace_texts(item, pattern, replacement) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_replace_texts(item, pattern, replacement) for item in value)
    return pattern.sub(replacement, value) if isinstance(value, str) else value


class SecretKeeper:
    """The built-in implementation of `Secrets`. That protocol describes the public methods."""

    def __init__(self, config: Config, folders: Folders) -> None:
        self.config = config
        self._project_id = folders.project.name
        self._known: dict[str, Secret] = {}  # by the secret's text, and by each encoded form of it
        self._masker: Masker | None = None
        self._env_files: EnvFiles | None = None
        self._public: set[str] = set()  # values that are marked `secret = false`
        self._public_variables: set[str] = set()  # and the variables that such references name
        self._trusted: Project | None = None  # until it is set, no command runs
        self._commands: dict[tuple[str, ...], SecretCommand] = {}
        self._in_use: dict[Reference, str] = {}  # the references to commands that were resolved, and their names
        for name, value in os.environ.items():
            if name.lower().endswith("_proxy"):
                self._add_secrets_in(value if "://" in value else f"://{value}", [name], None)

    def find(self, name: str, text: str) -> tuple[int, int] | None:
        return secret_span(name, text)

    def learn(self, project: Project) -> None:
        self._trusted = project
        learn_secrets(project)
        self._env_files = self._env_files or EnvFiles(project)
        self._env_files.read_changed()

    def before_call(self, call: ToolCall, tool: Tool) -> None:
        if not tool.read_only:
            refuse_masks(call)

    def after_call(self, call: ToolCall) -> None:
        if self._env_files:
            self._env_files.after_call(call)

    def read_env_file(self, path: Path) -> None:
        for name, value, is_public in env_file_values(path):
            secret = False if is_public or name in self._public_variables else None
            self._add_secrets_in(value, [name], secret, in_env_file=True)

    def resolve(self, value: Value, name: str, where: str, *, secret: bool | None = None) -> str:
        if isinstance(value, str):
            self._add_secrets_in(value, [name], secret)
            return value
        secret = secret or value.secret
        if secret is False and value.env:  # before it is read, since it may be set only in an env file
            self._public_variables.add(value.env)
        text = self._read_reference(value, where)
        if value.command:
            secret, self._in_use[value] = secret is not False, name
        self._add_secrets_in(text, [value.env or name, name], secret, is_reference=text != value.default)
        whole = f"{value.prefix}{text}{value.suffix}"
        if whole != text:  # its prefix or suffix may hold a password
            self._add_secrets_in(whole, [""], False if secret is False else None)
        return whole

    def _command(self, reference: Reference) -> "SecretCommand":
        """Return a reference's command. Raises `Fault` unless a trusted project declares it."""
        if reference.command not in self._commands:
            from agenthost.builtin_plugins.secrets.commands import SecretCommand

            folder = declared_commands(self._trusted).get(reference.command) if self._trusted else None
            if folder is None:
                raise Fault(f"{reference} runs only for an agent.toml that names it. Run `agenthost trust`.")
            self._commands[reference.command] = SecretCommand(reference.command, folder)
        return self._commands[reference.command]

    async def fetch(self, settings: object) -> None:
        for name, reference in command_references(settings):
            await self._fetch(reference, name)

    async def _fetch(self, reference: Reference, name: str, *, refused: bool = False) -> None:
        """Run a reference's command if it has no value, or one that is old or `refused`."""
        command = self._command(reference)
        if refused or not command.values or command.is_older_than(reference.max_age):
            try:
                await command.fetch()
            except Fault as fault:
                if refused or not (command.values and self._trusted):
                    raise Fault(self.mask(f"`{name}` has no value: {fault}")) from None
                self._trusted.warn(f"`{name}` keeps its earlier value, which may still work: {fault}")
            self.resolve(reference, name, name)  # so that it is masked

    async def renew(self, values: T, *, refused: bool = False) -> T:
        if not self._in_use:
            return values
        origins = {value: reference for reference in self._in_use for value in self._command(reference).values}
        # A very short value could not be told from other text, and a longer one may contain a shorter.
        known = sorted((value for value in origins if len(value) >= MIN_LENGTH), key=len, reverse=True)
        pattern = re.compile("|".join(map(re.escape, known)) or "(?!)")
        for value in {value for _, text in leaves("", values) for value in pattern.findall(str(text))}:
            reference = origins[value]
            is_current = value == self._command(reference).current()
            await self._fetch(reference, self._in_use[reference], refused=refused and is_current)
        renewed: T = _replace_texts(values, pattern, lambda match: self._command(origins[match[0]]).current())
        return renewed

    def _add_secrets_in(
        self, text: str, names: list[str], secret: bool | None, *, in_env_file: bool = False, is_reference: bool = False
    ) -> None:
        """Add the secrets that a value holds, judged by each of its names and masked under the first.

        `secret` is True or False if the user has said whether the value is one.
        """
        if secret is False:
            self._public.add(text)
            self._masker = None
        if text in self._public and not secret:
            return
        found = [text] if secret else []
        for name, reading in product(dict.fromkeys(names), readings(text)):
            found += secrets_in(name, reading, in_env_file=in_env_file, is_reference=is_reference)
        if "://" in text:
            found += [unquote(each) for each in found]
            for user, password in re.findall(URL_LOGIN, text):  # as a Basic header spells them
                found.append(base64.b64encode(unquote(f"{user}:{password}").encode(errors="replace")).decode())
        for each in dict.fromkeys(found):
            self.add(each, names[0])

    def _read_reference(self, reference: Reference, where: str) -> str:
        """Return the value of the environment variable, file or command that a reference names."""
        if reference.command:
            try:
                return self._command(reference).current()
            except Fault as fault:
                raise Fault(self.mask(f"{where} has no value: {fault}")) from None
        if reference.env:
            text = os.environ.get(reference.env) or reference.default
            if text is None:
                raise Fault(f"{where} needs the environment variable {reference.env}. Set it and try again.")
            return text
        path = self.config.resolve(str(reference.file))
        try:
            with path.open(encoding="utf-8-sig") as file:
                text = file.read(MAX_FILE_BYTES + 1)
        except (OSError, UnicodeDecodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "not UTF-8 text"
            raise Fault(f"{where} needs the file {path}: {cause}. Fix the file or the reference.") from None
        if len(text) > MAX_FILE_BYTES:
            raise Fault(f"{where} names {path}, which is over {MAX_FILE_BYTES >> 20} MiB. Check the reference.")
        if not text.strip():
            raise Fault(f"{where} needs the file {path}, which is empty. Put the value in it.")
        return text.rstrip("\n")

    def add(self, secret: str, name: str = "secret") -> None:
        secret = replace_surrogates(secret)
        # A program may show just one line of it, its token without the scheme, or one of its parts.
        lines = [line for line in secret.splitlines() if not re.search(r"\s", line)]
        pieces = [secret, *lines, re.sub(r"(?i)^(bearer|basic|token) +", "", secret)]
        if re.search(r"[\s,;:/|@]", secret):
            pieces += [secret[start:end] for start, end in (*labelled_secrets(secret), *random_parts(secret))]
        for piece in pieces:
            self._add_whole(piece, name)

    def _add_whole(self, secret: str, name: str) -> None:
        """Mask this exact value from now on, in each of its encodings."""
        if secret not in self._known and len(secret) >= MIN_LENGTH and not is_blank(secret):
            # A secret within its own name would be masked again within its mask.
            anywhere = not (is_weak(secret) or secret == self.config.project.name or secret in name)
            forms = encoded_forms(secret) | (base64_forms(secret) if anywhere else set())
            self._known |= dict.fromkeys(forms, Secret(name, anywhere))
            self._masker = None

    def _get_masker(self) -> Masker:
        if self._masker is None:
            self._masker = Masker(dict(self._known), frozenset(self._public))
        return self._masker

    def mask(self, value: T, found: set[str] | None = None) -> T:
        masked: T = self._get_masker().mask(value, set() if found is None else found)
        return masked

    def split_safe(self, text: str, before: str = "") -> tuple[str, str]:
        return self._get_masker().split(text, before)

    def _keyring_service(self, entry: PluginEntry) -> str:
        return f"agenthost/{self._project_id}/{entry.data.name}"

    def stored(self, entry: PluginEntry, key: str) -> str | None:
        import keyring

        try:
            secret = keyring.get_password(self._keyring_service(entry), key)
        except Exception:  # each back end fails in its own way
            return None
        self._add_whole(replace_surrogates(secret or ""), key)  # if it is a record, its owner adds the secrets in it
        return secret

    def store(self, entry: PluginEntry, key: str, secret: str | None) -> bool:
        import keyring

        try:
            if secret is not None:
                keyring.set_password(self._keyring_service(entry), key, secret)
            elif self.stored(entry, key) is not None:
                keyring.delete_password(self._keyring_service(entry), key)
        except Exception:
            return False
        return self.stored(entry, key) == secret  # some back ends take a secret and keep nothing
