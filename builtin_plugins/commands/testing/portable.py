"""Replace what differs between machines and runs, such as paths and dates, with placeholders, and back again."""

import hashlib
import re
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from agenthost.builtin_plugins.commands.testing.recording import Record
from agenthost.hookspecs import MASK_PATTERN, OLD_MASK, Host

R = TypeVar("R", bound=Record)
_PLACEHOLDER = re.compile(r"<agenthost:[^<>\s]+>")
_WINDOWS_TAIL = re.compile(rf"{_PLACEHOLDER.pattern}(?:\\[^\s\\]+)+")  # a folder, and a path within it
_PATH_START = re.compile(r"/|[A-Za-z]:[/\\]")
_CONVERSATION = re.compile(r"\b\d{8}-\d{6}-[0-9a-f]{6}(\+[\w.-]+\+[0-9a-f]{8})*\b")
# The platform and the date, as the prompt states them.
_FACTS = re.compile(r"The platform is [^.\n]*\. Today is \d{4}-\d\d-\d\d\.")
_PASSING = re.compile(r"\n+\[Today is now \d{4}-\d\d-\d\d\.\]|\n\n<git-status .*\n(?s:.*?)\n</git-status>")  # left out


def placeholder(name: str) -> str:
    return f"<agenthost:{name}>"


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to every string and path in nested data, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Path):
        return change(value.as_posix())
    if isinstance(value, dict):
        return {_map_strings(key, change): _map_strings(item, change) for key, item in value.items()}
    return [_map_strings(item, change) for item in value] if isinstance(value, list | tuple) else value


def map_texts(record: R, change: Callable[[str], str]) -> R:
    """Return a copy of the record, with `change` applied to each of its texts."""
    return record.model_validate(_map_strings(record.model_dump(exclude_defaults=True), change))


def fill_placeholders(record: R, values: Mapping[str, str]) -> R:
    """Return a copy of the record, with each placeholder that is a key of `values` filled in."""
    return map_texts(record, lambda text: _PLACEHOLDER.sub(lambda match: values.get(match[0], match[0]), text))


def _folders(host: Host) -> dict[str, Path]:
    """Return the folders that get placeholders, by name. If two names share a folder, the first is used."""
    folders = {"project": host.config.project, "workspace": host.config.workspace_root}
    for entry in (entry for entry in host.plugins.values() if entry.enabled):
        folders[f"data:{entry.id}"] = entry.data
        # A plugin inside the project has the same relative path in every clone.
        if entry.candidate.installed or not entry.candidate.path.is_relative_to(host.config.project):
            folders[f"plugin:{entry.id}"] = entry.candidate.path
    folders |= {"cache": host.folders.cache, "project-state": host.folders.project, "state": host.folders.state}
    folders["home"] = Path.home()
    temporary = Path(tempfile.gettempdir())
    if len(temporary.parts) > 2:  # /tmp is the same on every machine, and a text may mean it literally
        folders["temp"] = temporary
    if sys.prefix != sys.base_prefix:
        folders["python"] = Path(sys.prefix)
    return {name: folder for name, folder in folders.items() if len(folder.parts) > 1}


def _fingerprint(spelling: str) -> str:
    return f"{len(spelling)}:{hashlib.sha256(spelling.encode(errors='replace')).hexdigest()[:16]}"


def find_recorded_paths(text: str, fingerprints: Mapping[str, str]) -> dict[str, str]:
    """Find the paths in the text that have one of these fingerprints, and return each with its placeholder."""
    lengths = {int(fingerprint.partition(":")[0]) for fingerprint in fingerprints}
    paths = {text[match.start() : match.start() + length] for match in _PATH_START.finditer(text) for length in lengths}
    return {path: fingerprints[_fingerprint(path)] for path in paths if _fingerprint(path) in fingerprints}


class Normalizer:
    """Converts texts between this machine's paths, dates and secrets and the placeholders of a recording."""

    def __init__(self, host: Host, other_spellings: Mapping[str, str] | None = None) -> None:
        """Learn this machine's folders. `other_spellings` adds the recording machine's, by `find_recorded_paths`."""
        self._secrets = host.secrets
        self._values: dict[str, str] = {}
        self._placeholders: dict[str, str] = {}
        for name, folder in _folders(host).items():
            for suffix, spelling in (("", folder.as_posix()), (":url", quote(folder.as_posix()))):
                self._values[placeholder(name + suffix)] = spelling
                self._placeholders.setdefault(spelling, placeholder(name + suffix))
            for spelling in (str(folder), str(folder.resolve()), folder.resolve().as_posix()):
                self._placeholders.setdefault(spelling, placeholder(name))
        self._placeholders = {**(other_spellings or {}), **self._placeholders}
        # A short path, such as /app, must not match the end of a longer one.
        spellings = (
            (r"(?<![\w.>-])" if spelling.count("/") == 1 else "") + re.escape(spelling)
            for spelling in sorted(self._placeholders, key=len, reverse=True)
        )
        self._paths = re.compile(rf"(?:{'|'.join(spellings)})(?![\w-])")

    def make_portable(self, text: str) -> str:
        """Mask the secrets in the text, and replace its paths, dates and conversation ids with placeholders."""
        text = self._paths.sub(lambda match: self._placeholders[match[0]], self._secrets.mask(text))
        facts = f"The platform is {placeholder('platform')}. Today is {placeholder('date')}."
        text = _FACTS.sub(facts, _PASSING.sub("", text))
        return _CONVERSATION.sub(placeholder("conversation"), text)

    def canonical(self, text: str) -> str:
        """Make the text portable, with LF line ends, forward slashes and unnamed masks, so that it can be compared."""
        text = _WINDOWS_TAIL.sub(lambda match: match[0].replace("\\", "/"), self.make_portable(text))
        return MASK_PATTERN.sub(OLD_MASK, text.replace("\r\n", "\n"))

    def fingerprints(self, text: str) -> dict[str, str]:
        """Return the placeholder of each folder that the text names, keyed by a hash of its path."""
        return {_fingerprint(path): self._placeholders[path] for path in sorted(set(self._paths.findall(text)))}

    def fill_placeholders(self, record: R) -> R:
        """Return a copy of the record, with this machine's folders in place of their placeholders."""
        return fill_placeholders(record, self._values)


def equals_masked(recorded: str, now: str) -> bool:
    """Tell whether two canonical texts are equal, where a mask in the recorded one matches any one word."""
    first, *rest = recorded.split(OLD_MASK)
    if not now.startswith(first):
        return False
    position = len(first)
    for number, following in enumerate(rest, 1):
        if now.startswith(OLD_MASK + following, position):
            position += len(OLD_MASK + following)
            continue
        end = len(now) - len(following) if number == len(rest) else now.find(following, position + 1)
        if end <= position or not now.startswith(following, end) or not re.fullmatch(r"\S+", now[position:end]):
            return False
        position = end + len(following)
    return position == len(now)
