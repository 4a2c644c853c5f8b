"""Fetching a plugin for install."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class SourceRequest:
    source: str  # as agent.toml spells it
    into: Path  # an empty folder to put the files in
    pin: Mapping[str, str] | None = None  # an earlier `Staged.pin`: fetch exactly that


@dataclass(frozen=True)
class Staged:
    path: Path  # the plugin's directory: within `into`, unless it is used in place
    origin: str  # see `Candidate.origin`
    pin: Mapping[str, str] = field(default_factory=dict)  # for agent.lock: no secrets, no paths of this machine
