"""The example's recordings, which a real model and a real server made, replay in a fresh clone."""

import re
import shutil
import subprocess

import pytest

from support.project import REPOSITORY, missing, need


@pytest.fixture
def clone(project):
    shutil.copytree(REPOSITORY / "examples" / "team-clock", project.dir, dirs_exist_ok=True)
    return project


def test_it_passes_with_no_network_and_nothing_to_write_to(clone):
    clone.launcher = [need("bwrap"), "--ro-bind", "/", "/", "--dev", "/dev", "--tmpfs", "/var/tmp", "--unshare-net"]
    if subprocess.run([*clone.launcher, "true"], capture_output=True).returncode:
        missing("bubblewrap cannot make a network namespace here")
    assert "3 passed" in clone.run("test", trusted=False).stdout


def test_an_edited_skill_makes_only_its_case_stale(clone):
    skill = clone.dir / "skills/handover/SKILL.md"
    skill.write_text(skill.read_text().replace("the date in", "the hour in"))
    output = clone.run("test", trusted=False, code=1).stdout
    assert "+ What is the hour in Paris?" in output and "1 stale, 2 passed" in output


def test_other_packages_in_the_lock_make_every_case_stale(clone):
    lock = clone.dir / "agent.lock"
    lock.write_text(re.sub("sha256:[0-9a-f]{4}", "sha256:0000", lock.read_text()))
    output = clone.run("test", trusted=False, code=1).stdout
    assert "The server `time` has changed" in output and "3 stale" in output
