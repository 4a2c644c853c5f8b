"""A sub-agent's conversation has an id that begins with its parent's, so any event or store can tell whose it is."""

import os
import re

from agenthost.hookspecs import Run

_CHILD = re.compile(r"(?P<parent>.*)\+(?P<agent>[\w.-]+)\+[0-9a-f]{8}", re.DOTALL)


def child_id(parent: str, agent: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_.-]", ".", agent)[-48:]  # the id is part of a file's name
    return f"{parent}+{name}+{os.urandom(4).hex()}"


def parent_of(conversation: str) -> str | None:
    """None if it is no sub-agent's. Empty if the sub-agent was called outside a run."""
    match = _CHILD.fullmatch(conversation)
    return match["parent"] if match else None


def agents_of(conversation: str) -> list[str]:
    """The sub-agents that lead to this conversation, its own last."""
    match = _CHILD.fullmatch(conversation)
    return [*agents_of(match["parent"]), match["agent"]] if match else []


def root_of(conversation: str) -> str:
    parent = parent_of(conversation)
    return conversation if parent is None else root_of(parent)


def root_run(run: Run) -> Run:
    """The run that a person or a program started, which is this one unless it is a sub-agent's."""
    return root_run(run.parent) if run.parent else run
