"""The test kit as pytest fixtures."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from agenthost.host.testing.model import ScriptedModel
from agenthost.host.testing.project import ScratchProject


@pytest.fixture
def project(tmp_path: Path) -> ScratchProject:
    return ScratchProject(tmp_path)


@pytest.fixture
def model() -> Iterator[ScriptedModel]:
    with ScriptedModel() as scripted:
        yield scripted
