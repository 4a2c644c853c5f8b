import base64
import json
import os
import ssl
import stat
import subprocess
import sys
import zipfile

import pytest

from agenthost.builtin_plugins.installers.zip_source import without_version
from agenthost.builtin_plugins.lock._store import file_hashes, folder_digest
from agenthost.builtin_plugins.support import trees
from support.project import need
from support.publishing import (
    Link,
    Program,
    Site,
    copies,
    declared,
    folder_of,
    note_of,
    pins,
    plugin_files,
    write_folder,
    write_zip,
)

CLUTTER = {"__MACOSX/echo/._plugin.json": "x", ".DS_Store": "x", "Thumbs.db": "x", "echo/desktop.ini": "x"}
LOGIN = "Basic " + base64.b64encode(b"ada:hunter2hunter2").decode()


def test_one_content_has_one_digest_however_it_was_zipped(project):
    files = plugin_files(**{"docs/é.md": "text"})
    layouts = [
        files,
        dict(reversed(files.items())),
        {f"echo/{name}": content for name, content in files.items()} | CLUTTER | {"echo/empty/": ""},
        {"echo\\" + name.replace("/", "\\"): content for name, content in files.items()},
        {f"./{name}".replace("é", "e\u0301"): Program(content) for name, content in files.items()},
    ]
    digests = set()
    for layout in layouts:
        project.run("add", write_zip(project.dir / "echo.zip", layout), "--yes")
        digests.add(pins(project)["echo"]["digest"])
    assert len(digests) == 1
    assert declared(project) == {"echo": {"source": "./echo.zip"}}


def test_the_digest_is_a_fixed_function_of_names_and_content(tmp_path):
    root = write_folder(tmp_path, {"a/b.txt": "one\n", "link": Link("a/b.txt")})
    expected = "sha256:a90a881180d63ae0caced203c0e724ea2017aa8e44675a89bd7cf37d255161c8"  # lock files depend on it
    assert folder_digest(root, file_hashes(root), any_line_ending=False) == expected


def test_an_executable_server_runs_without_setuid_and_links_survive(project):
    manifest = json.dumps({"id": "echo", "name": "Echo", "server": {"command": "./run"}})
    script = Program(f'#!/bin/sh\nexec "{sys.executable}" -S main.py\n')
    files = plugin_files() | {"plugin.json": manifest, "run": script, "main.py": Link("server.py")}
    project.run("add", write_zip(project.dir / "echo.zip", files), "--yes")
    assert stat.S_IMODE((folder_of(project) / "run").stat().st_mode) == 0o755
    assert project.run("call", "echo__echo", '{"text": "hi"}').stdout.strip() == "hi"


def test_a_release_that_only_makes_a_file_executable_is_taken(project):
    project.run("add", write_zip(project.dir / "echo.zip", plugin_files(run="x")), "--yes")
    write_zip(project.dir / "echo.zip", plugin_files(run=Program("x")))
    project.run("update")
    assert os.access(folder_of(project) / "run", os.X_OK)


def under(prefix):
    return {prefix + name: content for name, content in plugin_files().items()}


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"README": "x"}, "it has no plugin.json"),
        ({}, "it has no plugin.json"),
        (under("a/b/"), "it has a/b/plugin.json"),
        (under("a/") | under("b/"), "2 entries at its root"),
        (under("a/") | {"README": "x"}, "2 entries at its root"),
        (plugin_files(**{"../escaped": "x"}), "would leave its folder"),
        (plugin_files(**{"a/../../../escaped": "x"}), "would leave its folder"),
        (plugin_files(**{"..\\escaped": "x"}), "would leave its folder"),
        (plugin_files(**{"/escaped": "x"}), "would leave its folder"),
        (plugin_files(**{"C:/escaped": "x"}), "would leave its folder"),
        (plugin_files(out=Link("../..")), "the link `out` leads outside"),
        (plugin_files(out=Link("/")), "the link `out` leads outside"),
        (under("a/") | {"a/out": Link("../a/note.txt")}, "the link `out` leads outside"),
        (plugin_files(here=Link("."), out=Link("here/..")), "the link `out` leads outside"),
        (plugin_files(out=Link(".."), **{"out/escaped": "x"}), "written through a link"),
        (plugin_files(out=Link("../escaped"), **{"./out": "x"}), "clashes with another entry"),
        (plugin_files(**{"note.txt/x": "x"}), "clashes with another entry"),
        (plugin_files(**{"d/" * 70 + "x": "x"}), "folders deep"),
        (plugin_files(id="../escaped"), "`id` should be"),
        ({"plugin.json": "{"}, "not valid JSON"),
    ],
)
def test_a_bad_zip_is_refused_with_the_reason_and_leaves_nothing(project, files, reason):
    error = project.run("add", write_zip(project.dir / "bad.zip", files), "--yes", code=1).stderr
    assert "bad.zip" in error and reason in error
    assert project.config.read_text() == "# mine\n"
    assert not copies(project) and not list(project.dir.parent.rglob("escaped"))


def test_limits_are_checked_before_anything_is_written(project):
    many = write_zip(project.dir / "many.zip", {f"{number}/": "" for number in range(trees.MAX_ENTRIES + 1)})
    assert "more than 50,000 entries" in project.run("add", many, "--yes", code=1).stderr
    with zipfile.ZipFile(project.dir / "big.zip", "w") as archive:
        archive.writestr("big", "x")
        archive.getinfo("big").file_size = trees.MAX_BYTES + 1
    assert "more than 512 MiB" in project.run("add", "big.zip", "--yes", code=1).stderr


def test_damaged_archives_and_missing_sources_are_named(project):
    whole = write_zip(project.dir / "echo.zip", plugin_files()).read_bytes()
    with zipfile.ZipFile(project.dir / "liar.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("big", "x" * 10_000)
        archive.getinfo("big").file_size = 1
    project.write("cut.zip", whole[:-30])
    project.write("page.zip", "<html>")
    project.write("bent.zip", whole[:60] + bytes(40) + whole[100:])
    for name in ("liar.zip", "cut.zip", "page.zip", "bent.zip"):
        assert "not a readable zip" in project.run("add", name, "--yes", code=1).stderr
    assert "there is no file" in project.run("add", "gone.zip", "--yes", code=1).stderr
    assert "no such folder" in project.run("add", "./gone", "--yes", code=1).stderr


def test_a_url_is_followed_through_redirects_and_pinned(project, site):
    write_zip(site.folder / "files/echo.zip", plugin_files())
    site.redirects["/latest"] = "/files/echo.zip"
    assert "Downloading" in project.run("add", f"{site.url}/latest", "--yes").stderr
    assert pins(project)["echo"]["resolved"] == {"url": f"{site.url}/latest"}
    assert note_of(project) == "one"


def test_failed_downloads_name_their_cause(project, site):
    site.redirects["/loop"] = "/loop"
    assert "404" in project.run("add", f"{site.url}/gone.zip", "--yes", code=1).stderr
    assert "redirects more than" in project.run("add", f"{site.url}/loop", "--yes", code=1).stderr
    with (site.folder / "huge.zip").open("wb") as file:
        file.truncate(257 << 20)
    assert "larger than 256 MiB" in project.run("add", f"{site.url}/huge.zip", "--yes", code=1).stderr


def test_plain_http_is_refused_off_loopback(project, site):
    """The proxy stands for the network: it would see any request."""
    for source in ("http://acme.example/echo.zip", "git+http://acme.example/echo.git"):
        error = project.run("add", source, "--yes", code=1, env={"http_proxy": site.url, "no_proxy": ""}).stderr
        assert "is not HTTPS" in error
    assert not site.requests


def test_https_works_and_never_leads_to_http(project, site, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "req -x509 -newkey rsa:2048 -nodes -subj /CN=acme -addext subjectAltName=IP:127.0.0.1".split()  # noqa: SIM905
    subprocess.run([need("openssl"), *options, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    secure = Site(site.folder, tls)
    write_zip(site.folder / "echo.zip", plugin_files())
    secure.redirects["/down"] = f"{site.url}/echo.zip"
    try:
        assert "CERTIFICATE" in project.run("add", f"{secure.url}/echo.zip", "--yes", code=1).stderr
        project.env["SSL_CERT_FILE"] = str(certificate)
        project.run("add", f"{secure.url}/echo.zip", "--yes")
        assert "not HTTPS" in project.run("add", f"{secure.url}/down", "--yes", code=1).stderr
        project.run("marketplace", "add", "acme", secure.feed({"id": "a", "name": "A", "downloadUrl": site.url}))
        assert "not HTTPS" in project.run("add", "a@acme", "--yes", code=1).stderr
    finally:
        secure.close()
    assert not site.requests


def test_a_login_in_a_url_is_used_once_and_kept_nowhere(project, site):
    write_zip(site.folder / "echo.zip", plugin_files())
    site.login = LOGIN
    done = project.run("add", site.url.replace("//", "//ada:hunter2hunter2@") + "/echo.zip", "--yes")
    assert "hunter2" not in done.stderr + project.config.read_text() + (project.dir / "agent.lock").read_text()
    assert "~/.netrc" in project.run("update", code=1).stderr
    (project.home / ".netrc").write_bytes(b"# caf\xe9, in Latin-1\n")
    assert "~/.netrc" in project.run("update", code=1).stderr
    (project.home / ".netrc").write_text("machine 127.0.0.1 login ada password hunter2hunter2\n")
    (project.home / ".netrc").chmod(0o600)
    project.run("update")


def test_credentials_written_by_hand_reach_neither_lock_nor_output_nor_another_site(project, site, tmp_path):
    other = Site(tmp_path / "other")
    write_zip(other.folder / "echo.zip", plugin_files())
    site.login, site.redirects["/echo.zip?token=open-sesame"] = LOGIN, f"{other.url}/echo.zip"
    source = site.url.replace("//", "//ada:hunter2hunter2@") + "/echo.zip?token=open-sesame"
    project.configure(plugins={"echo": {"source": source}})
    said = project.run("sync").stderr
    other.close()
    said += project.run("update", code=1).stderr + project.run("list").stdout + project.run("show", "echo").stdout
    said += project.run("sync", trusted=False, code=2).stderr + (project.dir / "agent.lock").read_text()
    assert "hunter2" not in said and "sesame" not in said
    assert other.requests == [("/echo.zip", None)]


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("./echo-1.0.0.zip", "./echo-1.1.0-rc1.zip", True),
        ("https://example.com/download/v1.2/echo.zip", "https://example.com/download/v1.3/echo.zip", True),
        ("https://example.com/echo_v1.zip", "https://example.com/echo_v2.zip", True),
        ("https://example.com/echo-1.0.zip", "https://example.com/other-1.0.zip", False),
        ("https://example.com/users/1/echo.zip", "https://example.com/users/2/echo.zip", False),
        ("https://example.com/uploads/1.zip", "https://example.com/uploads/2.zip", False),
        ("./echo-1.0.0rc1.zip", "./echo-1.0.1_build5-0123abcd.zip", True),
        ("https://example.com/a/echo-v2/echo.zip", "https://example.com/a/echo-v3.0.0-rc.1/echo.zip", True),
        ("./attachment-1041.zip", "./attachment-2977.zip", False),
        ("./echo-1.0-alice.zip", "./echo-1.0-bob.zip", False),
        ("https://example.com/team-v1/echo.zip", "https://example.com/team-v2/echo.zip", False),
        ("https://192.0.2.1/echo.zip", "https://192.0.2.2/echo.zip", False),
    ],
)
def test_which_zips_are_releases_of_one_plugin(old, new, same):
    assert (without_version(old) == without_version(new)) == same


def test_the_next_release_keeps_config_and_data(project):
    project.run("add", write_zip(project.dir / "echo-1.0.0.zip", plugin_files()), "--yes")
    project.run("set", "echo", "site", "kept")
    before = project.json("show", "echo")
    project.run("add", write_zip(project.dir / "echo-1.1.0.zip", plugin_files(version="1.1.0")), "--yes")
    after = project.json("show", "echo")
    assert (after["version"], after["data"], after["config"]) == ("1.1.0", before["data"], before["config"])


def test_proxy_settings_that_do_not_apply_do_not_break_a_download(project, site):
    write_zip(site.folder / "echo.zip", plugin_files())
    env = {"all_proxy": "socks5://127.0.0.1:1", "no_proxy": "fd00::/8,[::1]"}
    project.run("add", f"{site.url}/echo.zip", "--yes", env=env)
    assert note_of(project) == "one"
