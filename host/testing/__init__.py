"""A test kit for extension authors: a scripted model on loopback, and a scratch project with a home of its own.

With pytest, `pytest_plugins = ["agenthost.host.testing.fixtures"]` gives them as the fixtures `model` and `project`.
"""

from agenthost.host.testing.model import Exchange, ScriptedModel, chunk, completion, sse
from agenthost.host.testing.project import ScratchProject

__all__ = ["Exchange", "ScratchProject", "ScriptedModel", "chunk", "completion", "sse"]
