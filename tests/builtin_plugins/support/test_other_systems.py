"""What Windows and macOS need, as far as Linux can show it. end_to_end/test_windows.py has the rest."""

import json
import re

import pytest

from agenthost.hookspecs import ApprovalNeeded, ToolCall
from support.hooked import hook_plugin
from support.publishing import Link, Repository, claude_manifest, folder_of, pins, skill, sync_afresh, write_zip

KIT = {"skills/a/SKILL.md": skill("a"), **claude_manifest()}
# The digest of KIT with an empty aux.js, from a release that kept such a file.
DIGEST_WITH_DEVICE = "sha256:48b689b7209cd4138ad16801c91415658b7bf5d398d988f0b8bfb3227296cdcd"


@pytest.mark.posix
def test_a_device_name_is_left_out_of_a_new_pin_and_kept_for_an_old_one(project):
    write_zip(project.dir / "kit.zip", KIT | {"aux.js": ""})
    project.configure()
    assert "aux.js" in project.run("add", "./kit.zip", "--yes").stderr
    sync_afresh(project)
    assert not (folder_of(project, "kit") / "aux.js").exists()
    lock = (project.dir / "agent.lock").read_text().replace(pins(project)["kit"]["digest"], DIGEST_WITH_DEVICE)
    project.write("agent.lock", re.sub(r"(?m)^(devices|left_out) = .*\n", "", lock))
    sync_afresh(project)
    assert (folder_of(project, "kit") / "aux.js").exists()


@pytest.mark.parametrize("source", ["{git}#kit", "kit@m"])
def test_links_from_git_become_copies_with_the_same_digest(project, tmp_path, source):
    repository = Repository(tmp_path / "repository")
    feed = json.dumps({"plugins": [{"name": "kit", "source": "./kit"}]})
    files = {f"kit/{name}": text for name, text in KIT.items()} | {".claude-plugin/marketplace.json": feed}
    files |= {"shared/b/SKILL.md": skill("b"), "kit/skills/b": Link("../../shared/b"), "kit/inside": Link("skills/a")}
    repository.commit(files)
    project.configure(marketplaces={"m": repository.source})
    project.run("add", source.format(git=repository.source), "--yes")
    project.install("windows", "from agenthost.builtin_plugins.support import trees\ntrees.WINDOWS = True\n")
    project.run("lock")  # which now lists that extension
    sync_afresh(project)
    folder = folder_of(project, "kit")
    assert not (folder / "inside").is_symlink()
    assert [(folder / name / "SKILL.md").read_text() for name in ("inside", "skills/b")] == [skill("a"), skill("b")]


def test_a_zip_is_validated_behind_a_linked_temporary_folder(project, tmp_path):
    (tmp_path / "link").symlink_to(project.home)
    write_zip(project.dir / "kit.zip", KIT)
    assert "would load" in project.run("validate", "kit.zip", env={"TMPDIR": str(tmp_path / "link")}).stdout


@pytest.mark.anyio
async def test_guards_and_deny_rules_hold_for_each_spelling_that_macos_accepts(project):
    plugins = {"guard": hook_plugin(project, ("Stop", ""))}
    rules = {"allow": ["*"], "deny": ["workspace__write(caf\u00e9/*)"]}
    project.configure(plugins=plugins, workspace={"enabled": True}, tools=rules)
    async with project.open() as host:
        result = await host.call(ToolCall("1", "workspace__write", {"path": "CAFE\u0301/a", "content": ""}))
        assert "tools.deny" in result.text
        with pytest.raises(ApprovalNeeded, match="the hooks of `guard`"):
            await host.call(ToolCall("2", "workspace__write", {"path": "GUARD/new.sh", "content": ""}))
