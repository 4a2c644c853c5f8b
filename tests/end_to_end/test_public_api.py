"""The public API is documented, and is all that a built-in needs."""

import ast
import functools
import json
import runpy
import shutil
import tomllib
import zipfile

import pytest

from agenthost.builtin_plugins import MODULES
from support.project import REPOSITORY, plain_server

REFERENCE = runpy.run_path(str(REPOSITORY / "docs" / "generators" / "api.py"))
PUBLIC = REFERENCE["public_modules"]()
public_names = functools.cache(REFERENCE["public_names"])
KIT = "agenthost.builtin_plugins.support"


def imported_names(file):
    """Yield the module and the name of each thing that a file takes from agenthost, `module.name` uses included."""
    nodes, modules = list(ast.walk(ast.parse(file.read_text("utf-8")))), {}
    for node in nodes:
        if isinstance(node, ast.Import):
            assert not any(alias.name.startswith("agenthost") for alias in node.names), file
        if isinstance(node, ast.ImportFrom) and node.module.startswith("agenthost"):
            for alias in node.names:
                if f"{node.module}.{alias.name}" in PUBLIC:
                    modules[alias.asname or alias.name] = f"{node.module}.{alias.name}"
                else:
                    yield node.module, alias.name
    for node in nodes:
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in modules:
            yield modules[node.value.id], node.attr


def is_public(module, name):
    return module in (*PUBLIC, KIT) and name in public_names(module)


@pytest.mark.parametrize("module", PUBLIC)
def test_every_public_name_is_described(module):
    names = public_names(module)
    assert [name for name in names if not REFERENCE["description"](*REFERENCE["find_definition"](module, name))] == []


def test_built_ins_take_only_public_names_from_the_kernel_and_the_kit():
    files = [file for file in (REPOSITORY / "builtin_plugins").rglob("*.py") if "support" not in file.parts[-2:]]
    shared = {each for file in files for each in imported_names(file) if each[0].startswith((*PUBLIC, KIT))}
    assert len(shared) > 100
    assert [each for each in shared if not is_public(*each)] == []


def test_import_linter_knows_every_built_in():
    contracts = tomllib.loads((REPOSITORY / "pyproject.toml").read_text("utf-8"))["tool"]["importlinter"]["contracts"]
    kept_apart = {name.strip() for each in contracts for name in each.get("layers", [""])[0].split("|")}
    assert kept_apart >= set(MODULES)


def copy_out(project, path, name, renamed=()):
    """Install a copy of a built-in as a stranger's package, with some of its words changed."""
    project.install(name, "")
    (project.dir / "site" / f"{name}_ext.py").unlink()
    package = project.dir / "site" / f"{name}_ext"
    shutil.copytree(REPOSITORY / "builtin_plugins" / path, package, ignore=shutil.ignore_patterns("__pycache__"))
    for file in package.rglob("*.py"):
        text = file.read_text("utf-8").replace(f"agenthost.builtin_plugins.{path.replace('/', '.')}", package.name)
        for old, new in renamed:
            text = text.replace(old, new)
        file.write_text(text, "utf-8")
        assert [each for each in imported_names(file) if not is_public(*each)] == []


def test_a_copy_of_the_shell_tool_gets_the_same_rules(project, model):
    copy_out(project, "tools/shell", "terminal", [("shell__run", "term__exec"), ('Setting("shell"', 'Setting("term"')])
    rules = {"allow": ["term__exec(echo *)"], "deny": ["term__exec(rm *)"]}
    for command in ("echo one && echo two", "echo one && rm kept", "echo one; touch made"):
        model.call("term__exec", {"command": command})
    project.configure(model, term={"enabled": True}, tools=rules, extensions={"disable": ["shell"]})
    kept = project.write("kept", "")
    assert "term__exec(touch made" in project.run("run", "Go.", code=4).stderr
    allowed, denied = model.results()
    assert allowed == "one\ntwo" and "`term__exec(rm *)` is in `tools.deny`" in denied
    assert kept.exists() and not (project.dir / "made").exists()


def test_a_copy_of_the_zip_installer_gives_the_same_pin(project):
    with zipfile.ZipFile(project.dir / "notes.zip", "w") as archive:
        archive.writestr("notes/plugin.json", json.dumps({"id": "notes", "name": "Notes", "version": "1.0.0"}))
        archive.writestr("notes/skills/jot/SKILL.md", "---\nname: jot\ndescription: Jots a note.\n---\nJot it.\n")
    project.configure()
    project.run("add", "./notes.zip", "--yes")
    pinned = (project.dir / "agent.lock").read_text()
    project.run("remove", "notes")

    project.configure(extensions={"disable": ["zip-source"]})
    project.run("add", "./notes.zip", "--yes", code=1)
    copy_out(project, "installers/zip_source", "unzip")
    project.run("add", "./notes.zip", "--yes")
    assert "notes" in pinned and (project.dir / "agent.lock").read_text() == pinned
    assert [entry["id"] for entry in project.json("list")] == ["notes"]


def test_a_copy_of_the_test_command_records_and_replays(project, model):
    copy_out(project, "commands/testing", "rehearsal", [('Command("test"', 'Command("rehearse"')])
    tables = {"servers": {"plain": plain_server()}, "extensions": {"disable": ["testing"]}}
    project.configure(model.call("plain__echo", {"text": "hi"}).say("Done."), **tables)
    project.write("evals/a.toml", 'prompt = "Go."\n[expect]\ncontains = ["Done"]\n')
    project.run("test", code=2)
    project.run("rehearse", "--record")
    assert "1 passed" in project.run("rehearse").stdout
    assert len(model.requests) == 2
    project.configure(model, agent={"instructions": "Be brief."}, **tables)
    assert "stale" in project.run("rehearse", code=1).stdout.lower()
