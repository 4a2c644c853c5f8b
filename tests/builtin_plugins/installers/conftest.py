import functools

import pytest

from support.forking import Forker
from support.publishing import Repository, Site


@pytest.fixture(scope="session")
def forker():
    forker = Forker()
    yield forker
    forker.close()


@pytest.fixture
def project(project, forker):
    """`run` forks the command, for speed. `start` and `at_terminal` still use the installed program."""
    project.write("agent.toml", "# mine\n")
    project.run = functools.partial(forker.run, project)
    return project


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path / "site")
    yield site
    site.close()


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "site" / "acme.git")
