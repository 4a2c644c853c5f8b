import sys

import pytest

from agenthost.builtin_plugins.policies.sandbox.installations import Installations
from agenthost.builtin_plugins.policies.sandbox.paths import links_to

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")
PYTHON = ".pyenv/versions/3.12"
UV_PYTHON = ".local/share/uv/python/cpython-3.13"
NODE = ".nvm/versions/node/v22"
TOOL = ".local/share/uv/tools/acme"
# Each file's content, a binary's if empty, or where it links to. HOME stands for the home folder.
FILES = {
    ".pyenv/shims/python3": "",
    f"{PYTHON}/bin/python3": "",
    f"{PYTHON}/lib/python3.12/os.py": "",
    f"{UV_PYTHON}/bin/python3": "",
    f"{UV_PYTHON}/lib/python3.13/os.py": "",
    f"{NODE}/bin/node": "",
    f"{NODE}/bin/npx": "-> ../lib/node_modules/npm/bin/npx.js",
    f"{NODE}/lib/node_modules/npm/bin/npx.js": "#!/usr/bin/env -S node --flag",
    f"{TOOL}/pyvenv.cfg": "",
    f"{TOOL}/bin/acme": "#!/absent/sh\n",
    f"{TOOL}/bin/python": f"-> HOME/{UV_PYTHON}/bin/python3",
    ".local/bin/acme": f"-> HOME/{TOOL}/bin/acme",
    ".local/bin/uvx": "",
    ".local/bin/uv": "",
    ".local/bin/user-script": f"#!HOME/{PYTHON}/bin/python3",
    ".local/lib/python3.12/site-packages/module.py": "",
    "conda/envs/work/conda-meta/history": "",
    "conda/envs/work/bin/server": "",
    ".cargo/bin/server": "",
    ".cargo/credentials.toml": "",
    "bin/server": "",
    "lib/node_modules/x": "",
    "project/.venv/pyvenv.cfg": f"home = HOME/{PYTHON}/bin",
    "project/.venv/bin/python": "",
    "project/.python-version": "",
    "project/bin/server": "",
    "project/node_modules/.bin/server": "-> ../server/node_modules/inner/cli.js",
    "project/node_modules/server/node_modules/inner/cli.js": "",
    ".ssh/key": "not a program",
    "plugin/bin/run": "#!HOME/.ssh/key",
    "plugin/lib": "-> HOME/.ssh",
    "plugin/loop": "-> loop",
}


@pytest.fixture
def home(project, monkeypatch):
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    monkeypatch.delenv("UV_PYTHON_INSTALL_DIR", raising=False)
    for name, content in FILES.items():
        file, content = project.home / name, content.replace("HOME", str(project.home))
        file.parent.mkdir(parents=True, exist_ok=True)
        if content.startswith("-> "):
            file.symlink_to(content[3:])
        else:
            file.write_text(content or "\x7fELF")
            file.chmod(0o755)
    return project.home


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("../.pyenv/shims/python3", {".pyenv", "project/.python-version"}),
        ("npx", {NODE}),
        ("acme", {TOOL, UV_PYTHON, ".local/lib/python3.12"}),
        ("uvx", {".local/bin/uvx", ".local/bin/uv", ".local/lib/python3.12", UV_PYTHON}),
        ("user-script", {".local/bin/user-script", ".local/lib/python3.12", PYTHON}),
        ("../conda/envs/work/bin/server", {"conda/envs/work"}),
        ("../.cargo/bin/server", {".cargo/bin"}),
        ("../bin/server", {"bin/server", "lib/node_modules"}),
        (".venv/bin/python", {"project/.venv", PYTHON}),
        ("bin/server", {"project/bin/server"}),
        ("node_modules/.bin/server", {"project/node_modules"}),
        ("../plugin/bin/run", {"plugin/bin"}),
        ("../plugin/loop", set()),
    ],
)
def test_what_is_shown_of_the_home_folder(home, command, shown):
    found = Installations(f"{home}/.local/bin:{home}/{NODE}/bin", home / "project", (home, home / "project"))
    found.follow(command)
    outermost = [path for path in found.paths if home in path.parents and not found.paths & set(path.parents)]
    assert {str(path.relative_to(home)) for path in outermost} == shown
    assert not any(home.is_relative_to(path) for path in found.paths)


def test_each_link_on_the_way_is_found(home):
    (home / "alias").symlink_to(".local")
    assert links_to(home / "alias/bin/../bin/acme") == [home / "alias", home / ".local/bin/acme"]
