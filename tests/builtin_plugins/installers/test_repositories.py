"""Repositories as people keep them, and as forges show them."""

import os
import re

import pytest

from agenthost.builtin_plugins.installers._git_repository import submodule_url
from agenthost.builtin_plugins.installers._git_sources import GitAddress, parse_forge_address
from agenthost.builtin_plugins.installers.git_source import resolve_source
from agenthost.builtin_plugins.lock._store import file_hashes, folder_digest
from agenthost.builtin_plugins.support import trees
from agenthost.builtin_plugins.support.sources import _raw_file_url
from agenthost.hookspecs import Fault
from support.publishing import (
    Link,
    Repository,
    claude_manifest,
    declared,
    folder_of,
    pins,
    serve_forges,
    skill,
    skills_of,
    sync_afresh,
    write_folder,
    write_zip,
)

HUB = "https://github.com/o/r"


@pytest.fixture
def forge(project, tmp_path):
    serve_forges(project, tmp_path / "forge")
    return lambda name: Repository(tmp_path / "forge" / name)


def link_submodule(repository, path, url, commit):
    with (repository.path / ".gitmodules").open("a") as file:
        file.write(f'[submodule "{path}"]\npath = {path}\nurl = {url}\n')
    (repository.path / path).mkdir(parents=True)
    repository.git("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")


def pin_as_released(project, tmp_path, files):
    """Turn the only pin into the one that version 0.1 wrote for these files: it recorded no further steps."""
    root, lock = write_folder(tmp_path / "released", files), project.dir / "agent.lock"
    digest = folder_digest(root, file_hashes(root), any_line_ending=False)
    text = re.sub(r'(?m)^("submodule:.*|left_out = .*)\n', "", lock.read_text())
    lock.write_text(re.sub(r"sha256:\w+", digest, text))


@pytest.mark.parametrize(
    ("typed", "place"),
    [
        *((typed, GitAddress(HUB)) for typed in ("github:o/r", "gh:o/r", HUB, f"{HUB}/?tab=readme#readme", HUB[8:])),
        *((typed, None) for typed in ("https://x.test/o/r", "https://gitlab.com/api/v4/mcp")),
        ("github:o/r/a/b@v1", GitAddress(HUB, "v1", "a/b")),
        ("github:o/r@v1#a", GitAddress(HUB, "v1", "a")),
        ("https://www.github.com/o/r.git", GitAddress(f"{HUB}.git")),
        (f"{HUB}/tree/main/my%20skills", GitAddress(HUB, ref_and_folder="main/my skills")),
        (f"{HUB}/blob/main/a/SKILL.md?plain=1#L3", GitAddress(HUB, ref_and_folder="main/a")),
        (f"{HUB}/blob/main/a/.claude-plugin/plugin.json", GitAddress(HUB, ref_and_folder="main/a")),
        (f"{HUB}/blob/main/a/.github/plugin/plugin.json", GitAddress(HUB, ref_and_folder="main/a")),
        (f"{HUB}/blob/main/a/.plugin/plugin.json", GitAddress(HUB, ref_and_folder="main/a")),
        (f"{HUB}/releases/tag/v1", GitAddress(HUB, ref_and_folder="v1")),
        ("https://raw.githubusercontent.com/o/r/refs/heads/main/a/SKILL.md", GitAddress(HUB, ref_and_folder="main/a")),
        ("git@github.com:o/r.git", GitAddress("git@github.com:o/r.git")),
        ("ssh://git@example.com:22/o/r@v1", GitAddress("ssh://git@example.com:22/o/r", "v1")),
        ("https://gitlab.com/g/s/r", GitAddress("https://gitlab.com/g/s/r")),
        ("https://x.test/g/s/r/-/tree/v1/a?ref_type=tags", GitAddress("https://x.test/g/s/r", ref_and_folder="v1/a")),
        ("https://x.test/o/r/src/branch/main/a", GitAddress("https://x.test/o/r", ref_and_folder="main/a")),
        ("https://bitbucket.org/o/r/src/main/", GitAddress("https://bitbucket.org/o/r", ref_and_folder="main")),
        ("https://x.test/org/project/_git/r", GitAddress("https://x.test/org/project/_git/r")),
        *((typed, None) for typed in ("o/r", "notes@acme", f"{HUB}/archive/main.zip", f"{HUB}/blob/main/a.mcpb")),
    ],
)
def test_a_forges_forms(typed, place):
    assert parse_forge_address(typed) == place
    assert (resolve_source(typed) is None) == (place is None)


def test_a_page_about_an_archive_leads_to_the_file():
    assert _raw_file_url(f"{HUB}/blob/main/a.mcpb") == f"{HUB}/raw/main/a.mcpb"


def test_a_page_of_a_skill_installs_from_a_branch_with_a_slash(project, forge):
    repository = forge("o/r")
    repository.commit({"README.md": "Hello"})
    repository.git("switch", "--create", "feature/pdf")
    repository.commit({"skills/pdf/SKILL.md": skill("pdf"), "skills/pdf/forms.md": "Forms"})
    project.run("add", f"{HUB}/blob/feature/pdf/skills/pdf/SKILL.md", "--yes")
    assert declared(project)["pdf"]["source"] == f"git+{HUB}@feature/pdf#skills/pdf"
    sync_afresh(project)
    assert skills_of(project, "pdf") == ["pdf"] and (folder_of(project, "pdf") / "forms.md").exists()


def test_short_forms_install_and_a_bare_one_shows_its_form(project, forge):
    forge("o/r").commit({"skills/a/SKILL.md": skill("a"), "skills/b/SKILL.md": skill("b")})
    for typed in ("github:o/r", "github.com/o/r", "git@github.com:o/r", "https://git.example.com/o/r/-/tree/main"):
        project.run("add", typed, "--yes")
        assert skills_of(project, "r") == ["a", "b"]
    assert "write github:o/r" in project.run("add", "o/r", "--yes", code=1).stderr
    assert "agenthost add a@b" in project.run("add", "/plugin install a@b", "--yes", code=1).stderr


@pytest.mark.parametrize("text", [skill("tidy"), "Tidy things up.\n"])
def test_a_lone_skill_installs_from_a_repository_a_zip_and_a_folder(project, forge, text):
    files = {"SKILL.md": text, "scripts/run.sh": "true"}
    forge("o/tidy").commit(files)
    archive, folder = write_zip(project.dir / "tidy-1.0.zip", files, "tidy/"), write_folder(project.dir / "tidy", files)
    for source in ("github:o/tidy", archive, folder / "SKILL.md"):
        project.run("add", source, "--yes")
        assert list(declared(project)) == ["tidy"] and skills_of(project, "tidy") == ["tidy"]


def test_submodules_are_fetched_at_their_commits_and_pinned(project, forge, tmp_path):
    inner, skills, kit = forge("o/inner"), forge("o/skills"), forge("o/kit")
    link_submodule(skills, "b", "https://github.com/o/inner", inner.commit({"SKILL.md": skill("b")}))
    commit = skills.commit({"a/SKILL.md": skill("a")})
    link_submodule(kit, "skills", "../skills", commit)
    kit.commit(claude_manifest())
    skills.commit({"later/SKILL.md": skill("later")})
    project.run("add", "github:o/kit", "--yes")
    assert pins(project)["kit"]["resolved"]["submodule:skills"] == commit
    sync_afresh(project)
    assert skills_of(project, "kit") == ["a", "b"]
    inner.path.rename(tmp_path / "gone")
    assert "the submodule `b`" in sync_afresh(project, code=1).stderr

    pin_as_released(project, tmp_path, {**claude_manifest(), ".gitmodules": (kit.path / ".gitmodules").read_text()})
    sync_afresh(project)
    assert skills_of(project, "kit") == []


def test_a_submodule_that_cannot_be_had_is_named_and_costs_only_itself(project, forge):
    private, kit = forge("o/private"), forge("o/kit")
    commit = private.commit({"secret.txt": "mine"})
    link_submodule(kit, "local", private.path, commit)
    link_submodule(kit, "missing", "../missing", commit)
    kit.commit({**claude_manifest(), "skills/a/SKILL.md": skill("a")})
    said = project.run("add", "github:o/kit", "--yes").stderr
    assert "submodule `local` is left out" in said and "submodule `missing` is left out" in said
    sync_afresh(project)
    assert not list(folder_of(project, "kit").rglob("secret.txt")) and skills_of(project, "kit") == ["a"]


@pytest.mark.parametrize("url", ["file:///r", "/r", "ext::sh", "-u", "http://127.0.0.1/r", "git://x.test/r", ""])
def test_a_remote_repositorys_submodule_is_remote_and_encrypted(url):
    with pytest.raises(Fault):
        submodule_url(HUB, url)
    assert submodule_url("git@x.test:o/r.git", "../s.git") == "git@x.test:o/s.git"
    assert submodule_url(HUB, "../../../../s") == "https://github.com/s"


def test_a_marketplaces_plugin_fetches_only_the_submodules_that_it_needs(project, forge):
    market = forge("o/market")
    commit = forge("o/vendor").commit({"a/SKILL.md": skill("a"), "b/SKILL.md": skill("b")})
    link_submodule(market, "vendor", "../vendor", commit)
    link_submodule(market, "unused", "../missing", commit)
    entries = [{"name": name, "source": f"./{name}"} for name in ("kit", "plain", "vendor")]
    entries[2]["skills"] = ["./b"]
    files = {"kit/skills/a": Link("../../vendor/a"), "plain/SKILL.md": skill("plain")}
    market.commit({".claude-plugin/marketplace.json": {"plugins": entries}, **files})
    project.write("agent.toml", '[marketplaces]\nm = "github:o/market"\n')
    for entry in entries:
        assert "unused" not in project.run("add", f"{entry['name']}@m", "--yes").stderr
    sync_afresh(project)
    assert [skills_of(project, entry["name"]) for entry in entries] == [["a"], ["plain"], ["b"]]


def test_links_to_elsewhere_in_the_repository_are_copied(project, repository):
    repository.commit(
        {
            "kit/.claude-plugin/plugin.json": {"name": "kit"},
            "kit/skills/a": Link("../../alias/a"),
            "kit/LICENSE": Link("../LICENSE"),
            "kit/near": Link("LICENSE"),
            "alias": Link("shared"),
            "shared/a/SKILL.md": skill("a"),
            "shared/a/notes.md": Link("../notes.md"),
            "shared/notes.md": "Notes",
            "LICENSE": "Free",
            "loop/SKILL.md": skill("loop"),
            "loop/out": Link("../../outside"),
        }
    )
    project.run("add", f"{repository.source}#kit", "--yes")
    sync_afresh(project)
    folder = folder_of(project, "kit")
    assert (folder / "skills/a/notes.md").read_text() == "Notes" and (folder / "near").read_text() == "Free"
    assert (folder / "near").is_symlink() and skills_of(project, "kit") == ["a"]
    assert "leads outside" in project.run("add", f"{repository.source}#loop", "--yes", code=1).stderr


def test_a_name_that_some_system_cannot_hold_costs_only_that_file(project, repository, tmp_path):
    kept = {**claude_manifest(), "Notes.md": "x"}
    released = {"what?.md": "x", "notes.md": "x", "nul": "x", "end./a": "x"}
    odd = ("a:b.md", "c:/x.md", "\\x.md", "..\\x.md", "a\\b.md", ".git /x", os.fsdecode(b"caf\xe9.md"))
    repository.git("config", "core.protectNTFS", "false")
    repository.commit({**kept, **released, **dict.fromkeys(odd, "x")})
    assert "a:b.md, a\\b.md, c:/x.md" in project.run("add", repository.source, "--yes").stderr
    assert "left out" not in sync_afresh(project).stderr
    assert sorted(trees.walk(folder_of(project, "kit"))) == sorted(kept)

    project.run("add", write_zip(project.dir / "kit.zip", {**kept, **released, "x" * 300: "x"}), "--yes")
    pin_as_released(project, tmp_path, kept | released)
    sync_afresh(project)
    assert (folder_of(project, "kit") / "what?.md").exists()


def test_a_clone_or_a_zip_without_its_submodules_names_them(project):
    files = {**claude_manifest(), ".gitmodules": '[submodule "s"]\r\n\tpath = skills\r\n\turl = ../skills\r\n'}
    for source in (write_folder(project.dir / "kit", files), write_zip(project.dir / "kit.zip", files, "kit-main/")):
        assert "files are missing: skills." in project.run("add", source, "--yes").stderr


def test_lfs_pointers_are_named(project, repository):
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
    repository.commit({**claude_manifest(), "assets/model.bin": pointer})
    assert re.search("Git LFS.*assets/model.bin", project.run("add", repository.source, "--yes").stderr)


def test_a_pinned_plugins_cosmetic_fault_is_said_only_at_add(project, repository):
    repository.commit({**claude_manifest(), "skills/a/SKILL.md": skill("other")})
    assert "Make them the same" in project.run("add", repository.source, "--yes").stderr
    assert "Make them the same" not in project.run("check", "--strict").stderr
    project.run("add", repository.path, "--yes")
    assert "Make them the same" in project.run("check", "--strict", code=1).stderr


def test_show_gives_the_error_of_a_manifest_whose_id_cannot_be_read(project):
    project.write("plugins/my-folder/plugin.json", '{"id": "notes",')
    project.write("agent.toml", '[discovery]\nroots = ["plugins"]\n')
    assert "not valid JSON" in project.run("show", "notes", code=1).stderr
