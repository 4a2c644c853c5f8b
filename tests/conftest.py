import os
import signal

import hypothesis
import pytest

from agenthost.host.testing.fixtures import model  # noqa: F401
from support.forking import Forker
from support.project import Project

os.environ["AGENTHOST_REGISTRY"] = "off"  # no test may reach the public MCP registry

hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
hypothesis.settings.load_profile("seeded")

# A job that was started in the background or under nohup ignores these, and the commands under test would inherit that.
for ignored in (each for each in signal.Signals if each.name in ("SIGINT", "SIGHUP")):
    if signal.getsignal(ignored) == signal.SIG_IGN:
        signal.signal(ignored, lambda *_: None)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def forker():
    forker = Forker()
    yield forker
    forker.close()


@pytest.fixture
def project(tmp_path, monkeypatch, forker, request):
    """A host opened inside the test's own process gets the same home and state as the command."""
    project = Project(tmp_path.resolve())
    if hasattr(os, "fork") and "end_to_end" not in request.path.parts:
        project.forker = forker
    for name in ("HOME", "USERPROFILE", "AGENTHOST_HOME", "PYTHON_KEYRING_BACKEND"):
        monkeypatch.setenv(name, project.env[name])
    return project
