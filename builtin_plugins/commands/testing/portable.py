"""Putting marks in place of what differs between machines and runs, and this machine's values in place of the marks."""

import re
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from agenthost.builtin_plugins.commands.testing.recording import Record
from agenthost.builtin_plugins.support.workspace_paths import workspace_root
from agenthost.hookspecs import Host

R = TypeVar("R", bound=Record)
MASK = "[masked]"
_MARK = re.compile(r"<agenthost:[^<>\s]+>")
_GAP = re.compile(rf"({_MARK.pattern}|{re.escape(MASK)})")
_ABSOLUTE = re.compile(r"(/|[A-Za-z]:\\)[^\n]*")
_CONVERSATION = re.compile(r"\b\d{8}-\d{6}-[0-9a-f]{6}(\+[\w.-]+\+[0-9a-f]{8})*\b")
# What [workspace] tells the model.
_FACTS = re.compile(r"The platform is [^.\n]*\. Today is \d{4}-\d\d-\d\d\.")
_NEW_DAY = re.compile(r"\n+\[Today is now \d{4}-\d\d-\d\d\.\]")


def mark(name: str) -> str:
    return f"<agenthost:{name}>"


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Path):
        return change(value.as_posix())
    if isinstance(value, dict):
        return {_each_text(key, change): _each_text(item, change) for key, item in value.items()}
    return [_each_text(item, change) for item in value] if isinstance(value, list | tuple) else value


def changed(record: R, change: Callable[[str], str]) -> R:
    """A copy, with each of its texts changed."""
    return record.model_validate(_each_text(record.model_dump(exclude_defaults=True), change))


def restored(record: R, values: Mapping[str, str]) -> R:
    """`values` are by mark. A mark that has none stays."""
    return changed(record, lambda text: _MARK.sub(lambda match: values.get(match[0], match[0]), text))


def _folders(host: Host) -> dict[str, Path]:
    """Of two names for one folder, the first is used."""
    folders = {"project": host.config.project, "workspace": workspace_root(host.config)}
    for entry in (entry for entry in host.plugins.values() if entry.enabled):
        folders[f"data:{entry.id}"] = entry.data
        # One within the project is at the same place in every clone.
        if entry.candidate.installed or not entry.candidate.path.is_relative_to(host.config.project):
            folders[f"plugin:{entry.id}"] = entry.candidate.path
    folders |= {"cache": host.folders.cache, "project-state": host.folders.project, "state": host.folders.state}
    folders["home"] = Path.home()
    temporary = Path(tempfile.gettempdir())
    if len(temporary.parts) > 2:  # /tmp and /usr tell nothing of a machine, and texts name them for their own sake
        folders["temp"] = temporary
    if sys.prefix != sys.base_prefix:
        folders["python"] = Path(sys.prefix)
    return {name: folder for name, folder in folders.items() if len(folder.parts) > 1}


class Machine:
    def __init__(self, host: Host) -> None:
        self._secrets = host.secrets
        self._values: dict[str, str] = {}
        self._marks: dict[str, str] = {}
        for name, folder in _folders(host).items():
            for suffix, spelling in (("", str(folder)), (":url", quote(folder.as_posix()))):
                self._values[mark(name + suffix)] = spelling
                self._marks.setdefault(spelling, mark(name + suffix))
            self._marks.setdefault(str(folder.resolve()), mark(name))
        # A short one, such as /app, is also the end of many other paths.
        spellings = (
            (r"(?<![\w.>-])" if spelling.count("/") == 1 else "") + re.escape(spelling)
            for spelling in sorted(self._marks, key=len, reverse=True)
        )
        self._paths = re.compile(rf"(?:{'|'.join(spellings)})(?![\w-])")

    def portable(self, text: str) -> str:
        text = self._paths.sub(lambda match: self._marks[match[0]], self._secrets.mask(text))
        text = _FACTS.sub(f"The platform is {mark('platform')}. Today is {mark('date')}.", _NEW_DAY.sub("", text))
        return _CONVERSATION.sub(mark("conversation"), text)

    def restored(self, record: R) -> R:
        return restored(record, self._values)


def fits(recorded: str, now: str) -> bool:
    """Whether two portable texts say the same.

    A secret may be known only where the recording was made, and a text may spell out that machine's folder.
    """
    first, *rest = _GAP.split(recorded)
    if not now.startswith(first):
        return False
    position = len(first)
    for index in range(0, len(rest), 2):
        gap, following = rest[index], rest[index + 1]
        if now.startswith(gap + following, position):
            position += len(gap + following)
            continue
        is_last = index + 2 == len(rest)
        end = len(now) - len(following) if is_last else now.find(following, position + 1)
        filling = now[position:end] if end > position and now.startswith(following, end) else ""
        if not (re.fullmatch(r"\S+", filling) if gap == MASK else _ABSOLUTE.fullmatch(filling)):
            return False
        position = end + len(following)
    return position == len(now)
