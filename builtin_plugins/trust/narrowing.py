"""Tells whether a change to a project only takes permissions away, so that nobody need be asked about it.

Each permission is split into its `Bounds`. A key that is not named here must stay exactly as it was accepted.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from agenthost.builtin_plugins.trust.permissions import HOOKS_OF, NOT_USED, base_subject, digest, is_local
from agenthost.hookspecs import Json, Permission

_RUNNERS = ("server ", "plugin ")
_PARTS_OF_A_RUNNER = ("packages of ", "source of ", "dependencies of ")
_LIMITING_TABLES = ("[tools]", "[budget]")  # leaving one out is the same as leaving it empty
_ONLY_ADDING = ("[shell]", "instructions", "skills", "fallback models")


class Bounds(NamedTuple):
    """One permission, split by the way in which each part may change. All but the amounts are salted digests."""

    fixed: str  # may not change
    grants: dict[str, list[str]]  # a list may shrink or appear: where there is none, anything is granted
    restrictions: list[str]  # may grow
    amounts: dict[str, float]  # one may fall or appear

    def is_within(self, old: "Bounds") -> bool:
        """Tell whether these bounds permit nothing that the old ones did not."""
        return (
            self.fixed == old.fixed
            and all(key in self.grants and {*self.grants[key]} <= {*items} for key, items in old.grants.items())
            and {*self.restrictions} >= {*old.restrictions}
            and all(key in self.amounts and self.amounts[key] <= amount for key, amount in old.amounts.items())
        )


class _Splitter:
    """Takes the parts that may narrow out of one permission's facts."""

    def __init__(self, project: Path, paths: tuple[Path, ...]) -> None:
        self._project, self.paths = project, list(paths)
        self.grants: dict[str, list[Any]] = {}
        self.restrictions: list[Any] = []

    def _take_path(self, written: str) -> str:
        """Move a path out of those that may not change, and return where it leads."""
        path = self._project / os.path.expanduser(written)
        if path in self.paths:
            self.paths.remove(path)
        return str(path.resolve())

    def take_rules(self, table: Json) -> None:
        """Take the `[tools]` rules: `allow` may shrink, and `ask` and `deny` may grow."""
        self.grants["allow"] = table.pop("allow", [])
        self.restrictions += [[key, rule] for key in ("ask", "deny") for rule in table.pop(key, ())]

    def take_tools_and_pins(self, table: Json) -> None:
        """Take `only_tools`, which may appear or shrink, and the pins, which may be turned on."""
        if "only_tools" in table:
            self.grants["only_tools"] = table.pop("only_tools")
        self.grants["unpinned"] = [key for key in ("pin", "pin_packages") if table.pop(key, True) is False]

    def take_sandbox(self, table: Json) -> None:
        """Take the sandbox, which may appear. Its `read` may not shrink, since it can protect a part of `write`."""
        if "sandbox" in table:
            sandbox = dict(table.pop("sandbox"))
            network = sandbox.pop("network", True)
            if network is not True:
                self.grants["network"] = network or []
            self.grants["write"] = [self._take_path(path) for path in sandbox.pop("write", ())]
            self.restrictions.append(sandbox | {"read": [self._take_path(path) for path in sandbox.get("read", ())]})


def _bounds(permission: Permission, has_hooks: bool, project: Path, salt: str) -> Bounds:
    """Split a permission. A plugin's hooks may be guards, so turning them off or confining them narrows nothing."""
    subject, facts = base_subject(permission.subject), permission.facts
    parts, amounts = _Splitter(project, permission.paths), {}
    if subject == "[budget]":
        amounts, facts = dict(facts), {}
    elif subject == "[tools]":
        parts.take_rules(facts := dict(facts))
    elif subject == "[shell]":
        parts.take_sandbox(facts := dict(facts))
    elif subject.startswith(_RUNNERS) and isinstance(facts, list):
        is_on, table, *launches = facts
        parts.take_tools_and_pins(table := dict(table))
        if not has_hooks:
            parts.take_sandbox(table)
            parts.grants["on"] = [True] if is_on else []
        facts = [is_on or not has_hooks, table, launches]
    fixed = digest(salt, [facts, [path.resolve() for path in parts.paths]])
    grants = {key: sorted(digest(salt, item) for item in items) for key, items in parts.grants.items()}
    return Bounds(fixed, grants, sorted(digest(salt, item) for item in parts.restrictions), amounts)


def bounds_of(listed: list[Permission], project: Path, salt: str) -> dict[str, Bounds | None]:
    """Return the bounds of each permission by its subject, or None for one that agent.local.toml takes away."""
    subjects = (base_subject(item.subject) for item in listed)
    with_hooks = {f"plugin {subject.removeprefix(HOOKS_OF)}" for subject in subjects if subject.startswith(HOOKS_OF)}
    found: dict[str, Bounds | None] = {}
    for item in (*(Permission(subject, [], {}) for subject in _LIMITING_TABLES), *listed):
        is_taken_away = is_local(item.subject) and item.lines == [NOT_USED]
        has_hooks = base_subject(item.subject) in with_hooks
        found[item.subject] = None if is_taken_away else _bounds(item, has_hooks, project, salt)
    return found


def read_bounds(stored: Any) -> dict[str, Bounds | None]:
    """Read the bounds in a trust record. The result is empty if it has none, or if they are damaged."""
    try:
        found = {subject: None if item is None else Bounds(*item) for subject, item in stored.items()}
        return found if all(item.is_within(item) for item in found.values() if item) else {}
    except (AttributeError, TypeError):
        return {}


def _in_effect(bounds: Mapping[str, Bounds | None], *, with_local: bool) -> dict[str, Bounds]:
    """Return the bounds of the team's file alone, or as agent.local.toml changes them."""
    found = {subject: item for subject, item in bounds.items() if not is_local(subject)}
    if with_local:
        found |= {base_subject(subject): item for subject, item in bounds.items() if is_local(subject)}
    return {subject: item for subject, item in found.items() if item}


def _may_go(subject: str, remaining: Mapping[str, Bounds]) -> bool:
    """Tell whether nothing new is permitted once a subject is gone. A pin may go only with its plugin or server."""
    if subject.startswith(_PARTS_OF_A_RUNNER):
        id = subject.partition(" of ")[2].partition("/")[0]
        return not any(f"{kind}{id}" in remaining for kind in _RUNNERS)
    return subject.startswith(_RUNNERS) or subject in _ONLY_ADDING


def only_narrows(old: Mapping[str, Bounds | None], new: Mapping[str, Bounds | None]) -> bool:
    """Tell whether a project permits nothing that it did not, with agent.local.toml and without."""
    for with_local in (False, True):
        before, after = _in_effect(old, with_local=with_local), _in_effect(new, with_local=with_local)
        if not all(subject in before and item.is_within(before[subject]) for subject, item in after.items()):
            return False
        if not all(_may_go(subject, after) for subject in before.keys() - after.keys()):
            return False
    return True
