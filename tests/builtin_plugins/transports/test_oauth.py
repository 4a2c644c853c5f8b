import json
import re
import socket
import stat

import pexpect
import pytest

from agenthost.builtin_plugins.transports.oauth import token_store
from agenthost.hookspecs import ToolCall
from agenthost.host import open_host
from support.browser import visit
from support.file_keyring import FileKeyring
from support.oauth_server import BROWSER, OAuthServer
from support.project import REPOSITORY, wait_until


class Willing:
    async def choose(self, question, choices):
        return "yes"


@pytest.fixture
def server(project, monkeypatch):
    server = OAuthServer()
    project.env |= BROWSER
    monkeypatch.setenv("BROWSER", BROWSER["BROWSER"])
    project.configure(servers={"docs": {"url": server.url}})
    yield server
    server.close()


def files_with(folder, text):
    return [file for file in folder.rglob("*") if file.is_file() and text.encode() in file.read_bytes()]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


async def call(project, tool="docs__token", person=None):
    """The result's text, after the host's warnings."""
    events = []
    async with open_host(project.config, person=person, listener=events.append) as host:
        result = await host.call(ToolCall("1", tool, {}))
    return "\n".join([*(event.message for event in events if hasattr(event, "level")), result.text])


def test_without_a_keyring_tokens_are_in_one_private_file_until_logout(project, server):
    assert "there is no keyring" in project.run("login", "docs").stdout
    access, refresh = server.issued
    (file,) = files_with(project.dir.parent, refresh)
    assert (stat.S_IMODE(file.stat().st_mode), stat.S_IMODE(file.parent.stat().st_mode)) == (0o600, 0o700)
    project.run("call", "docs__token")
    assert server.seen[-1] == ("/mcp", f"Bearer {access}")

    assert "tokens are revoked" in project.run("logout", "docs").stdout
    assert not server.refresh_tokens
    assert not files_with(project.dir.parent, refresh)
    assert "agenthost login docs" in project.run("call", "docs__token", code=1).stderr


def test_with_a_keyring_tokens_are_nowhere_else(project, server):
    keyring = project.use_keyring()
    assert "in the keyring" in project.run("login", "docs").stdout
    server.access_tokens.clear()
    project.run("call", "docs__token")
    assert [files_with(project.dir.parent, token) for token in server.issued] == [[], [], [keyring], [keyring]]
    project.run("logout", "docs")
    assert not any(json.loads(keyring.read_text()).values())


def test_a_token_that_a_tool_echoes_reaches_no_output_model_or_conversation(project, server, model):
    project.configure(model, servers={"docs": {"url": server.url}})
    keyring = project.use_keyring()
    project.run("login", "docs")
    server.access_tokens.clear()  # so the token in use is one that this run gets
    model.call("docs__token").say("done")
    done = project.run("run", "-v", "go")
    assert model.results() == ["you sent: Bearer [masked:oauth_token]"]
    assert "access-" not in done.stdout + done.stderr
    assert files_with(project.dir.parent, server.issued[2]) == [keyring]


def test_a_run_without_a_terminal_fails_before_the_model_is_asked(project, server, model):
    project.configure(model.say("no tools needed"), servers={"docs": {"url": server.url}})
    assert "Run `agenthost login docs`" in project.run("run", "go", code=1).stderr
    assert not model.requests
    assert not server.clients


def test_a_bare_401_costs_only_its_server(project, server, model):
    server.announces_oauth = False
    project.configure(model.say("fine"), servers={"docs": {"url": server.url}})
    assert re.search(r"HTTP 401.*agenthost login docs.*`headers`", project.run("run", "go").stderr)


def test_a_run_at_a_terminal_offers_to_log_in(project, server, model):
    project.configure(model.call("docs__token").say("all done"), servers={"docs": {"url": server.url}})
    child = project.at_terminal("run", "go")
    child.expect_exact("Log in now?")
    child.expect_exact("[yes / no]")
    child.sendline("y")
    child.expect_exact("all done")
    child.expect(pexpect.EOF)
    assert model.results() == ["you sent: Bearer [masked:oauth_token]"]


def test_ctrl_c_at_the_offer_ends_the_run(project, server, model):
    project.configure(model.say("not reached"), servers={"docs": {"url": server.url}})
    child = project.at_terminal("run", "go")
    child.expect_exact("[yes / no]")
    child.sendintr()
    child.expect(pexpect.EOF)
    assert child.wait() == 130
    assert not model.requests


def test_the_address_is_printed_for_where_no_browser_opens(project, server):
    with project.start("login", "docs", env={"BROWSER": "true"}) as login:
        visit(next(found[0] for line in login.stderr if (found := re.search(r"http://\S+authorization\S+", line))))
        assert "Logged in" in login.communicate()[0]


@pytest.mark.parametrize("has_keyring", [False, True])
def test_two_processes_share_one_refresh(project, server, has_keyring):
    if has_keyring:
        project.use_keyring()
    project.run("login", "docs")
    server.access_tokens.clear()
    server.rejections = 0
    server.during_refresh = lambda: wait_until(lambda: server.rejections >= 2)  # both now want a new token
    for process in [project.start("call", "docs__token") for _ in range(2)]:
        _, errors = process.communicate()
        assert process.returncode == 0, errors
    assert server.grants == ["authorization_code", "refresh_token"]

    server.access_tokens.clear()  # only the newer refresh token can mend this
    project.run("call", "docs__token")


def test_a_server_that_needs_no_login_costs_no_keyring(project, server):
    server.protected = False
    imports = project.run("call", "docs__token", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "oauth.token_store" in imports
    assert not re.search(r"\| +keyring$", imports, re.M)


def test_login_needs_trust(project, server):
    assert "-c" in project.run("login", "docs", trusted=False, code=2).stderr
    assert not server.seen


def test_a_refusal_in_the_browser_stores_nothing(project, server):
    server.consents = False
    assert "access_denied" in project.run("login", "docs", code=1).stderr
    assert "was not logged in" in project.run("logout", "docs").stdout


def test_further_permission_is_named_and_granted(project, server):
    project.run("login", "docs")
    done = project.run("call", "docs__manage", code=1)
    assert "agenthost login docs --scope=admin" in done.stdout + done.stderr
    project.run("login", "docs", "--scope=admin")
    project.run("call", "docs__manage")


def test_a_client_registered_by_hand_follows_the_advice(project, server):
    server.endpoints.remove("registration")
    port = free_port()
    project.configure(servers={"docs": {"url": server.url, "oauth": {"redirect_port": port}}})
    advice = project.run("login", "docs", code=1).stderr
    server.clients["acme"] = {"redirect": re.search(r"redirect URI (\S+),", advice)[1], "secret": "very-secret"}
    table = re.search(r"oauth = .*", advice)[0].replace('"..."', '"acme", client_secret = { env = "SECRET" }')
    project.write("agent.toml", f'[servers.docs]\nurl = "{server.url}"\n{table}')
    project.run("login", "docs", env={"SECRET": "very-secret"})
    assert not files_with(project.dir.parent, "very-secret")


def test_a_plugins_servers_log_in_one_by_one(project, server):
    remote = {name: {"type": "http", "url": f"{server.origin}/{name}"} for name in ("one", "two")}
    project.write("acme/.claude-plugin/plugin.json", {"name": "acme"})
    project.write("acme/.mcp.json", {"mcpServers": remote})
    project.configure(plugins={"acme": {"source": "./acme"}})
    assert "acme/one, acme/two" in project.run("login", "acme", code=2).stderr
    project.run("login", "acme/one")
    done = project.run("call", "acme__one__token")
    assert "agenthost login acme/two" in done.stderr
    assert not any(token for path, token in server.seen if path == "/two")


@pytest.mark.parametrize(
    ("table", "name", "code", "words"),
    [
        ({"command": "true"}, "docs", 2, "has no remote server"),
        ({"command": "true"}, "doks", 2, "Did you mean `docs`?"),
        ({"url": "http://127.0.0.1:9/", "headers": {"authorization": "x"}}, "docs", 1, "Remove them to use OAuth"),
    ],
)
def test_login_to_what_has_none(project, table, name, code, words):
    project.configure(servers={"docs": table})
    assert words in project.run("login", name, code=code).stderr


@pytest.mark.anyio
async def test_an_own_authorization_header_is_sent_as_it_is(project, server):
    server.protected = False
    project.configure(servers={"docs": {"url": server.url, "headers": {"authorization": "Key mine"}}})
    await call(project)
    assert {sent for _, sent in server.seen} == {"Key mine"}


@pytest.mark.anyio
async def test_an_sse_server_logs_in_and_refreshes(project, server):
    project.configure(servers={"docs": {"url": f"{server.origin}/sse", "transport": "sse"}})
    async with open_host(project.config, person=Willing()) as host:
        await host.start()
        server.access_tokens.clear()
        assert (await host.call(ToolCall("1", "docs__token", {}))).text == "you sent: Bearer [masked:oauth_token]"
    assert server.grants == ["authorization_code", "refresh_token"]


@pytest.mark.anyio
async def test_tokens_belong_to_one_entry(project, server):
    await call(project, person=Willing())
    project.configure(servers={"other": {"url": server.url}})
    assert "agenthost login other" in await call(project, "other__token")


@pytest.mark.anyio
async def test_a_login_that_was_revoked_is_asked_for_again(project, server):
    await call(project, person=Willing())
    server.revoke_all()
    assert "needs a new login" in await call(project)
    assert "you sent" in await call(project, person=Willing())


@pytest.mark.anyio
async def test_a_misnamed_issuer_is_taken_only_within_the_servers_origin(project, server, model):
    server.metadata = {"issuer": f"{server.origin}/oauth", "token_endpoint": model.url}
    assert "has a different issuer" in await call(project, person=Willing())
    del server.metadata["token_endpoint"]
    assert "you sent" in await call(project, person=Willing())


@pytest.mark.anyio
async def test_client_credentials_need_no_person_and_store_nothing(project, server):
    server.clients["ci"] = {"secret": "very-secret"}
    oauth = {"grant": "client_credentials", "issuer": server.origin, "client_id": "ci", "client_secret": "very-secret"}
    project.configure(servers={"docs": {"url": server.url, "oauth": {**oauth, "resource": server.origin}}})
    assert await call(project) == "you sent: Bearer [masked:oauth_token]"
    assert not files_with(project.state, server.issued[0])


@pytest.mark.anyio
async def test_a_client_secret_goes_only_to_its_issuer(project, server):
    issuer = OAuthServer()
    oauth = {"grant": "client_credentials", "issuer": issuer.origin, "client_id": "ci", "client_secret": "very-secret"}
    project.configure(servers={"docs": {"url": server.url, "oauth": {**oauth, "resource": server.origin}}})
    assert "invalid_client" in await call(project)
    issuer.close()
    assert issuer.grants
    assert not server.grants


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("oauth", "words"),
    [
        ({"client_id": "acme"}, "`client_id` needs `issuer`"),
        ({"grant": "client_credentials"}, "`client_id` is missing"),
        ({"client_metadata_url": "not a url"}, "client_metadata_url must be HTTPS"),
        ({"issuer": "http://127.0.0.1:9", "client_id": "acme", "private_key": "junk"}, "RSA or P-256"),
        ({"issuer": "http://127.0.0.1:9", "client_id": "acme", "client_secret": {"env": "UNSET_1"}}, "UNSET_1"),
    ],
)
async def test_a_wrong_table_is_named(project, server, oauth, words):
    project.configure(servers={"docs": {"url": server.url, "oauth": oauth}})
    assert words in await call(project)
    assert not server.seen


@pytest.mark.anyio
async def test_a_damaged_file_is_mended_by_a_login_and_a_newer_one_is_kept(project, server):
    await call(project, person=Willing())
    (file,) = files_with(project.state, server.issued[1])
    file.write_text("{")
    assert "you sent" in await call(project, person=Willing())
    file.write_text('{"version": 2}')
    assert "newer agenthost" in await call(project, person=Willing())
    assert file.read_text() == '{"version": 2}'


@pytest.mark.anyio
async def test_tokens_are_split_for_a_keyring_with_small_entries(project, server, monkeypatch):
    keyring = project.use_keyring()
    monkeypatch.setenv("TEST_KEYRING", str(keyring))
    monkeypatch.setattr("keyring.core._keyring_backend", FileKeyring())
    monkeypatch.setattr(token_store, "KEYRING_ENTRY_CHARACTERS", 300)
    await call(project, person=Willing())
    assert await call(project) == "you sent: Bearer [masked:oauth_token]"
    assert max(map(len, json.loads(keyring.read_text()).values())) == 300


def test_the_manuals_example(project, server):
    page = (REPOSITORY / "docs/reference/oauth.md").read_text(encoding="utf-8")
    config, commands, *_ = re.findall(r"(?s)```\w+\n(.*?)```", page)
    project.write("agent.toml", re.sub(r'url = ".*"', f'url = "{server.url}"', config))
    outputs = [project.run(*line.split()[1:], trusted=False).stdout for line in commands.splitlines()]
    assert "docs__token" in outputs[1]


def test_the_client_that_a_plugin_declares_is_used(project, server):
    port = free_port()
    server.clients["theirs"] = {"redirect": f"http://localhost:{port}/callback"}
    project.write("plugins/docs/.claude-plugin/plugin.json", {"name": "docs"})
    declared = {"type": "http", "url": server.url, "oauth": {"clientId": "theirs", "callbackPort": port}}
    project.write("plugins/docs/.mcp.json", {"docs": declared})
    project.configure(discovery={"roots": ["plugins"]})
    project.run("login", "docs")
    assert "Bearer" in project.run("call", "docs__token").stdout
    assert list(server.clients) == ["theirs"]
