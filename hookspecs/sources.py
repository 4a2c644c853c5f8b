"""Fetching a plugin for install."""

from collections.abc import Mapping
from dataclasses import field
from pathlib import Path

from agenthost.hookspecs.records import frozen


@frozen
class SourceRequest:
    """`pin` comes from agent.lock, which nobody has accepted: follow it only to where `source` leads."""

    source: str  # as agent.toml spells it
    into: Path  # an empty folder to put the files in
    pin: Mapping[str, str] | None = None  # an earlier `Staged.pin`: fetch that, in place of the newest


@frozen
class Staged:
    """`pin` goes into agent.lock, so it has no secret and no path of this machine."""

    path: Path  # the plugin's directory: within `into`, unless it is used in place
    origin: str  # see `Candidate.origin`
    pin: Mapping[str, str] = field(default_factory=dict)  # a `commit` in it says that the content cannot change
    source: str = ""  # how agent.toml should spell it, where the request was a short form
    checked_out: bool = False  # copied from a work tree, whose line endings differ from machine to machine
