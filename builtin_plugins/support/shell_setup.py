"""What runs in the shell before each command of a conversation, such as the variables that a hook exported."""

from agenthost.builtin_plugins.support.lineage import root_run
from agenthost.hookspecs import Run


class _Scripts(dict[object, str]):
    """A conversation's state."""


def setup_scripts(run: Run) -> dict[object, str]:
    """Scripts for bash, in order, each under a key that its extension chose. A sub-agent shares its parent's."""
    return root_run(run).state(_Scripts)
