import pytest

from support.publishing import Repository, Site


@pytest.fixture
def project(project):
    project.write("agent.toml", "# mine\n")
    return project


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path / "site")
    yield site
    site.close()


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "site" / "acme.git")
