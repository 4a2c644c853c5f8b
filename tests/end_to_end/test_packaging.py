"""The command, installed outside the checkout as a user installs it."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from support.project import REPOSITORY, need
from support.publishing import Repository


def wheel(folder):
    """Built through the source distribution, which must therefore be whole too."""
    subprocess.run([need("uv"), "build", "--quiet", "--out-dir", folder, REPOSITORY], check=True)
    [built] = folder.glob("*.whl")
    assert {name.partition("/")[0].partition("-")[0] for name in zipfile.ZipFile(built).namelist()} == {"agenthost"}
    return str(built)


def git_url(folder):
    """Of the files as they are now, committed or not."""
    repository = Repository(folder / "agenthost")
    for name in ("hookspecs", "host", "builtin_plugins"):
        shutil.copytree(REPOSITORY / name, repository.path / name)
    repository.commit(
        {
            name: (REPOSITORY / name).read_text("utf-8")
            for name in ("__main__.py", "pyproject.toml", "README.md", ".gitignore")
        }
    )
    return f"git+{repository.path.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_runs_an_agent(project, model, source):
    environment = project.home / "environment"
    subprocess.run([need("uv"), "venv", "--quiet", "--python", sys.executable, environment], check=True)
    subprocess.run([need("uv"), "pip", "install", "--quiet", "--python", environment, source(project.home)], check=True)
    project.configure(model, servers={"time": {"command": "mcp-server-time"}})
    model.call("time__get_current_time", {"timezone": "Asia/Tokyo"}).say("It is late.")

    def agenthost(*args):
        command = [environment / "bin" / "agenthost", *args]
        done = subprocess.run(command, cwd=project.dir, env=project.env, input="", capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "warning" not in done.stderr
        return done.stdout

    assert agenthost("run", "-c", "agent.toml", "What time is it in Tokyo?") == "It is late.\n"
    assert "+09:00" in model.results()[0]
    assert "filesystem" in agenthost("search", "-c", "agent.toml")
    agenthost("new", "fresh")
    agenthost("validate", "--strict", "fresh")
