import pytest

from support.indexes import Indexes


@pytest.fixture
def indexes(tmp_path):
    indexes = Indexes(tmp_path / "indexes")
    yield indexes
    indexes.close()


@pytest.fixture
def project(project, indexes):
    """npm and uv know of no registry but the one on loopback, and of no cache but the one in the project's home."""
    project.write("agent.toml", "")
    project.env = {name: value for name, value in project.env.items() if not name.upper().startswith(("NPM_", "UV_"))}
    project.env |= indexes.env
    return project
