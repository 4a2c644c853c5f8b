"""Records what a sandbox refused, explains it in the call's result, and offers the person to grant it."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from agenthost.builtin_plugins.policies.sandbox.file_view import FileView
from agenthost.builtin_plugins.policies.sandbox.paths import config_path, real
from agenthost.builtin_plugins.support.files import may_hold_credentials
from agenthost.builtin_plugins.support.json_data import object_at
from agenthost.builtin_plugins.support.runs import question_lock
from agenthost.builtin_plugins.support.sandboxing import Destination, Sandbox
from agenthost.hookspecs import AccessRefused, ApprovalNeeded, Fault, Host, Question
from agenthost.host import escape_invisible, explain, visible_json

MAX_NOTES = 5  # in one result
MAX_REPORTED = 1000  # refusals of one process that reach the audit log, after which only results name them
_CAUSE = "(?:No such file|Permission denied|Read-only file system|Operation not permitted|ENOENT|EACCES|EROFS)"
_PATH_IN_ERROR = re.compile(
    rf"""['"\u2018]([^'"\u2019\n]{{1,500}})['"\u2019]|(?:^|: )([^:\n'"]{{1,500}}): (?={_CAUSE})"""
)


class Refusal(NamedTuple):
    """Something to tell the model and the person. With a `key`, adding `grant` to that list would permit it."""

    text: str
    key: Literal["network", "read", "write", ""] = ""
    grant: str = ""


def _answers(host: Host) -> dict[tuple[str, str, str], bool]:
    """Make the table of the person's answers, by plugin, key and grant. A running host does not reread agent.toml."""
    return {}


def with_answers(host: Host, plugin: str, sandbox: Sandbox) -> Sandbox:
    """Add to a table what the person has granted since agent.toml was read."""
    for (owner, key, grant), is_granted in host.shared(_answers).items():
        listed = getattr(sandbox, key)
        if owner == plugin and is_granted and isinstance(listed, tuple) and grant not in listed:
            added: dict[str, Any] = {key: (*listed, grant)}
            sandbox = replace(sandbox, **added)
    return sandbox


def paths_in_errors(text: str) -> Iterator[str]:
    """Yield the paths that a program's error messages say it could not open."""
    for line in text[-20_000:].splitlines():
        if re.search(_CAUSE, line):
            yield from (quoted or bare for quoted, bare in _PATH_IN_ERROR.findall(line))


class Refusals:
    """What one confined process was refused. `count` grows with each, so that a call can ask for its own."""

    def __init__(self, host: Host, plugin: str, sandbox: Sandbox, view: FileView, cwd: Path) -> None:
        self._host, self._plugin, self._sandbox, self._view, self._cwd = host, plugin, sandbox, view, cwd
        section = "servers" if plugin in host.config.servers else "plugins"
        self._table = (section, plugin, "sandbox") if plugin else ("shell", "sandbox")
        self._recent: deque[Refusal] = deque(maxlen=100)
        self._reported = 0
        self.count = self.count_at_start = 0

    @property
    def is_outdated(self) -> bool:
        """Whether the person has widened the sandbox since this process started."""
        return with_answers(self._host, self._plugin, self._sandbox) != self._sandbox

    def _add(self, refusal: Refusal, event: AccessRefused | None = None) -> None:
        self._recent.append(refusal)
        self.count += 1
        if event and self._reported < MAX_REPORTED:
            self._reported += 1
            self._host.emit(event)

    def note(self, text: str) -> None:
        """Record a problem that no grant would solve."""
        self._add(Refusal(text))

    def refuse_host(self, destination: Destination, cause: str = "") -> None:
        """Record a refused connection."""
        because = f": {cause}" if cause else ""
        text = f"the connection to {destination.host}:{destination.port} was refused{because}."
        self._add(Refusal(text, "network", str(destination)), AccessRefused(self._plugin, "network", str(destination)))

    def check_paths(self, written: Iterable[str], *, errors: str | None, writes: bool) -> None:
        """Record which of the paths that a call named the sandbox keeps from it. None of them is looked up.

        `errors` is what the call said if it failed. One that did not fail may still have listed an emptied folder.
        """
        view = self._view
        is_denied = bool(re.search(r"(?i)EROFS|read-only|EACCES|permission denied", errors or ""))
        for text in list(dict.fromkeys(written))[:MAX_NOTES]:
            path = Path(os.path.normpath(self._cwd / os.path.expanduser(text)))
            if view.access(path) == "hidden" and not view.is_behind_link(path):
                if errors is not None or (path in view.mounts and path.parent != path):
                    self._refuse_path(path, "is hidden from it, apart from what is granted", writes=writes)
            elif is_denied and view.access(path) == "read":
                self._refuse_path(path, "is read-only", writes=True)
            elif is_denied and path.parent in view.listed_only:
                self.note(
                    f"Landlock lets nothing be made or removed directly in {path.parent}, which holds a hidden file. "
                    "Use a folder inside it, or let bubblewrap work on this machine."
                )

    def _refuse_path(self, path: Path, cause: str, *, writes: bool) -> None:
        key: Literal["read", "write"] = "write" if writes else "read"
        wanted = path.parent if writes and path.suffix else path
        own = (real(self._host.folders.state), real(self._host.folders.cache.parent), *self._view.protected)
        # What a model can make a tool ask for must not include the means to more.
        is_guarded = may_hold_credentials(path) or any(map(path.is_relative_to, own))
        is_offered = not (is_guarded or real(Path.home()).is_relative_to(wanted))
        grant = (key, config_path(self._host, wanted)) if is_offered else ()
        self._add(Refusal(f"{path} {cause}.", *grant), AccessRefused(self._plugin, key, str(path)))

    def since(self, count: int) -> list[Refusal]:
        """List the different refusals since `count` had this value."""
        recent = list(self._recent)[max(0, len(self._recent) - (self.count - count)) :]
        return list(dict.fromkeys(recent))[:MAX_NOTES]

    def _file_for(self, key: str) -> Path:
        """Return the file that a grant belongs in: agent.local.toml if that has the list, or the only table."""
        config = self._host.config
        is_shared = "sandbox" in object_at(config.layers, "team", *self._table[:-1])
        return config.file_of(*self._table, key) if is_shared else config.local_path

    def advice(self, refusal: Refusal) -> str:
        """Say what was refused, with the line of agent.toml that would permit it."""
        if not refusal.key:
            return escape_invisible(f"sandbox: {refusal.text}")
        listed = getattr(self._sandbox, refusal.key) or ()
        line = f"{refusal.key} = {visible_json([*listed, refusal.grant], indent=None)}"
        where = f"`{'.'.join(self._table)}.{refusal.key}` in {self._file_for(refusal.key).name}"
        return escape_invisible(f"sandbox: {refusal.text} To permit it, a person can change {where} to: {line}")

    async def explain(self, count: int, *, has_failed: bool) -> list[str]:
        """Return a note on each refusal since `count`, after asking the person about those that could be granted."""
        notes = []
        for refusal in self.since(count):
            if refusal.key == "network" and self._sandbox.network is False and not has_failed:
                continue  # it did without, as its table meant it to
            # A process that waits for a server of its own is refused too, and may then succeed.
            is_needed = has_failed or not refusal.grant.startswith("localhost")
            if refusal.key and is_needed and await self._ask(refusal):
                notes.append(escape_invisible(f"sandbox: {refusal.text} A person has now granted it, so try again."))
            else:
                notes.append(self.advice(refusal))
        if has_failed and not notes and count == self.count_at_start:
            # Nobody is asked: the server started without these, which are often only checks for updates.
            return [f"This may be unrelated: as it started, {self.advice(refusal)}" for refusal in self.since(0)]
        return notes

    async def _ask(self, refusal: Refusal) -> bool:
        """Tell whether the person grants what was refused. They are asked once, and only if they may widen it."""
        host, answers = self._host, self._host.shared(_answers)
        key, person, run = (self._plugin, refusal.key, refusal.grant), host.person, host.current_run
        if person is None or host.options.yes or host.options.locked or host.hook.may_save_rules(host=host) is False:
            return False
        if refusal.key == "network" and self._sandbox.network is False:  # the table has answered that
            return False
        if refusal.key != "network" and not os.path.exists(host.config.resolve(refusal.grant)):
            return False
        verb = "connect to" if refusal.key == "network" else refusal.key
        text = (
            f"The sandbox of {self._plugin or 'the shell'}: {refusal.text}\n"
            f"Let it {verb} {refusal.grant} from now on? That is saved in {self._file_for(refusal.key).name}."
        )
        question = Question("\n".join(map(escape_invisible, text.split("\n", 1))), run.conversation.id if run else "")
        with suppress(ApprovalNeeded):  # raised if the person cannot be reached
            async with question_lock(host, person):
                if key not in answers:
                    answers[key] = await person.choose(question, ("yes", "no")) == "yes"
                    if answers[key]:
                        self._save(refusal)
        return answers.get(key, False)

    def _save(self, refusal: Refusal) -> None:
        """Add a grant to the list in the file that holds it."""
        from agenthost.builtin_plugins.support.config_edits import extend_list

        try:
            with self._host.editing(local=self._file_for(refusal.key) != self._host.config.path) as document:
                extend_list(document, (*self._table, refusal.key), [refusal.grant])
        except (Fault, OSError) as error:
            self._host.warn(f"{refusal.grant} is granted for this run only, as it was not saved: {explain(error)}")
