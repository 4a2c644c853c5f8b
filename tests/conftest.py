import compileall
import os
import signal
import sys

import hypothesis
import pytest

from agenthost.host.testing.fixtures import model  # noqa: F401
from support.forking import Forker
from support.project import REPOSITORY, Project
from support.systems import needed_system

os.environ["AGENTHOST_REGISTRY"] = "off"  # no test may reach the public MCP registry

hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
hypothesis.settings.load_profile("seeded")

# A job that was started in the background or under nohup ignores these, and the commands under test would inherit that.
for ignored in (each for each in signal.Signals if each.name in ("SIGINT", "SIGHUP")):
    if signal.getsignal(ignored) == signal.SIG_IGN:
        signal.signal(ignored, lambda *_: None)


def pytest_sessionstart(session):
    """Give the checkout the bytecode that an installed package has, even under PYTHONDONTWRITEBYTECODE.

    Without it, every command that a test starts compiles the source again, and every worker rewrites every test file.
    """
    sys.dont_write_bytecode = False
    if not hasattr(session.config, "workerinput"):  # xdist's workers start after this
        compileall.compile_file(REPOSITORY / "__main__.py", quiet=1)
        for folder in ("hookspecs", "host", "builtin_plugins"):
            compileall.compile_dir(REPOSITORY / folder, quiet=1)


def pytest_collection_modifyitems(items):
    for item in items:
        if system := needed_system(item):
            item.add_marker(pytest.mark.skip(reason=f"it is for {system} only"))


@pytest.hookimpl(wrapper=True)
def pytest_xdist_auto_num_workers():
    """Add a worker to one for each core, since many tests spend their time waiting for a deadline or a download."""
    workers = yield
    return workers if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ else workers + 1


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
    if sys.platform == "linux" and "end_to_end" not in request.path.parts:
        monkeypatch.setattr(Project, "forker", forker)  # for any other project that the test makes, too
    for name in ("HOME", "USERPROFILE", "AGENTHOST_HOME", "PYTHON_KEYRING_BACKEND"):
        monkeypatch.setenv(name, project.env[name])
    return project
