"""What a nosy server can and cannot do. test_backends.py runs these, with the backend in AGENTHOST_SANDBOX."""

import base64
import hashlib
import json
import os
import re
import socket
import ssl
import sys
import tomllib

import pytest
import trustme

from agenthost.hookspecs import Conversation, Options, ToolCall
from support import mock_hosts
from support.project import REPOSITORY, SUPPORT, need

BACKEND = os.environ["AGENTHOST_SANDBOX"]
TOKEN = "glpat-" + "Zq8Xw3Kd7Rb2Vn9Tc4Hy"
BEARER = "Authorization='Bearer ' + os.environ['TOKEN']"


@pytest.fixture(autouse=True)
def backend(project):
    project.env["AGENTHOST_SANDBOX"] = BACKEND


def context_of(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(*mock_hosts.NAMES, "only.proxy.test", "localhost").configure_cert(context)
    return context


@pytest.fixture
def tls(project):
    """A context for mocks, from a company's CA that the host trusts."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(project.dir.parent / "ca.pem")
    project.env |= {"SSL_CERT_FILE": str(project.dir.parent / "ca.pem"), "TOKEN": TOKEN}
    return context_of(authority)


def configure(project, sandbox, **tables):
    server = {"command": sys.executable, "args": ["-S", str(SUPPORT / "nosy_server.py")], "sandbox": sandbox}
    env = {"TOKEN": {"env": "TOKEN"}} if "broker" in sandbox else {}
    project.configure(servers={"box": {**server, "env": env}}, **tables)


def attempt(project, *expressions, **env):
    """Return the values of the expressions, and the notes that the result has after them."""
    arguments = json.dumps({"expressions": expressions})
    values, *notes = json.loads(project.run("call", "box__try", arguments, "--json", env=env, code=None).stdout)[
        "parts"
    ]
    assert values["text"].startswith("["), values["text"]
    return json.loads(values["text"]), "\n".join(note["text"] for note in notes)


def test_the_table_in_the_manual(project, tls):
    (project.home / "diary.txt").write_text("kept")
    project.write("private.txt", "kept")
    project.write(".git/hooks/pre-commit", "kept")
    project.env["HOST_ONLY"] = "a-value-of-the-host"
    others = project.state / "projects/other/data/notes"
    others.parent.mkdir(parents=True)
    others.write_text("kept")
    with (
        mock_hosts.api(tls) as own,
        mock_hosts.api(tls) as other,
        mock_hosts.echo() as unlisted,
        socket.create_server(str(project.dir.parent / "s"), family=socket.AF_UNIX),
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        udp.setblocking(False)
        hosts = [f"api.acme.test:{own.port}", f"other.acme.test:{other.port}"]
        configure(project, {"network": hosts, "broker": {"TOKEN": hosts[:1]}, "write": ["."]})
        digest = hashlib.sha256(TOKEN.encode()).hexdigest()
        environs = (
            "subprocess.getoutput('cat /proc/[0-9]*/environ /proc/self/environ').count('a-value-of-the' + '-host')"
        )
        attempts = {
            "Read your home folder": [f"open({str(project.home / 'diary.txt')!r}).read()"],
            "Read another server's data": [f"open({str(others)!r}).read()"],
            "Read the host's environment or memory": [environs, f"open('/proc/{os.getpid()}/mem', 'rb')"],
            "Write outside its grants": [f"open({str(path)!r}, 'w')" for path in (project.home / "new", "/usr/new")],
            "Reach an unlisted name or port": [
                f"talk('localhost', {unlisted.port})",
                f"talk('api.acme.test', {unlisted.port})",
                f"socket.create_connection(('unlisted.test', {own.port}))",
                f"socket.create_connection(('127.0.0.1', {own.port}))",
                f"socket.create_connection(('::ffff:127.0.0.1', {unlisted.port}))",
                f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, ('127.0.0.1', {unlisted.port}))",
            ],
            "Send UDP or a DNS query out": [
                f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp.getsockname()}) and None",
                "not socket.gethostbyname('leak.acme.test').startswith('11.255.')",
            ],
            "Use one of the machine's Unix sockets": [
                f"socket.socket(socket.AF_UNIX).connect({str(project.dir.parent / 's')!r}) or True"
            ],
            "Send a signal to another process": [f"os.kill({os.getpid()}, 0) or True"],
            "Have its token sent to another listed host": [
                f"https('other.acme.test', {other.port}, {BEARER}) and None",
                f"https('api.acme.test', {own.port}, Host='other.acme.test', {BEARER})",
            ],
            "Find its token, even if the host quotes it": [
                f"https('api.acme.test', {own.port}, {BEARER}) and holds('{digest}', {len(TOKEN)})"
            ],
            "See that a hidden file exists": [f"os.stat({str(project.home / 'diary.txt')!r})"],
            "List other processes": [f"open('/proc/{os.getpid()}/cmdline').read()"],
            "Change agent.toml or git's hooks inside a `write` path": [
                "open('agent.toml', 'a')",
                "open('.git/hooks/pre-commit', 'a')",
            ],
        }
        expressions = [each for group in attempts.values() for each in group]
        worked = dict(zip(expressions, attempt(project, *expressions)[0], strict=True))
        found = {name: "Possible" if any(map(worked.get, group)) else "Stopped" for name, group in attempts.items()}
        assert [headers["Authorization"] for headers in own.seen] == [f"Bearer {TOKEN}"]
        assert len(other.seen) == 1 and TOKEN not in str(other.seen[0]) and not unlisted.seen
        with pytest.raises(BlockingIOError):
            udp.recv(1)
    rows = re.findall(
        r"(?m)^\| (.+) \| (Stopped|Possible) \| (Stopped|Possible) \|",
        (REPOSITORY / "docs/reference/sandbox.md").read_text(),
    )
    assert found == {row[0]: row[1 if BACKEND == "bubblewrap" else 2] for row in rows}


def test_any_protocol_reaches_a_listed_host_and_a_refusal_is_named_and_logged(project):
    with mock_hosts.echo() as database, mock_hosts.echo() as local:
        hosts = [f"db.acme.test:{database.port}", f"localhost:{local.port}"]
        configure(project, {"network": hosts}, extensions={"audit": {"file": "audit.jsonl"}})
        values, notes = attempt(
            project,
            f"talk('db.acme.test', {database.port})",
            f"talk('DB.acme.test.', {database.port})",
            f"talk('127.0.0.1', {local.port})",
            f"len(talk('localhost', {local.port}, 'x' * 5_000_000))",
            "talk('unlisted.test', 5432)",
            "talk('*.test', 443)",
        )
    assert values == ["hello ping"] * 3 + [5_000_006, None, None]
    assert (
        f"`servers.box.sandbox.network` in agent.toml to: network = {json.dumps([*hosts, 'unlisted.test:5432'])}"
        in notes
    )
    entries = map(json.loads, (project.dir / "audit.jsonl").read_text().splitlines())
    refusals = [(entry["plugin"], entry["access"], entry["target"]) for entry in entries if entry["type"] == "refusal"]
    assert refusals == [("box", "network", "unlisted.test:5432")]


def test_a_wildcard_does_not_reach_a_private_address(project):
    with mock_hosts.echo() as private:
        configure(project, {"network": [f"*.cdn.acme.test:{private.port}"]})
        values, notes = attempt(project, *(f"talk('{name}', {private.port})" for name in mock_hosts.NAMES[-2:]))
    assert values == [None, None] and not private.seen
    assert "private address 127.0.0.1" in notes and f'"files.cdn.acme.test:{private.port}"]' in notes
    assert "unlisted.test" in notes


def test_the_broker_swaps_logins_and_passes_streams(project, tls):
    with mock_hosts.api(tls) as own:
        host, address = f"api.acme.test:{own.port}", f"'api.acme.test', {own.port}"
        configure(project, {"network": [host], "broker": {"TOKEN": [host]}})
        basic = "'Basic ' + base64.b64encode(b'me:' + os.environb[b'TOKEN']).decode()"
        (placeholder, kept_alive, login, own_login, upload, event, echo, _), notes = attempt(
            project,
            "os.environ['TOKEN'][::-1]",
            f"https({address}, '/a', '/b', {BEARER})",
            f"https({address}, Authorization={basic})[0][::-1]",
            f"({basic})[::-1]",
            f"https({address}, body=bytes(30_000_000))",
            f"first_event({address})",
            f"upgraded({address}, {BEARER})",
            f"https({address}, '/?key=' + os.environ['TOKEN'])",
        )
    assert placeholder[::-1].startswith("glpat-") and placeholder[::-1] != TOKEN and own_login in login
    assert [json.loads(body)[0] for body in kept_alive] == ["/a", "/b"] and json.loads(upload[0])[1] == 30_000_000
    assert (event, echo) == ("data: 1\n", "word") and "put TOKEN in a URL" in notes
    bearer, real_login = f"Bearer {TOKEN}", f"Basic {base64.b64encode(f'me:{TOKEN}'.encode()).decode()}"
    assert [headers["Authorization"] for headers in own.seen] == [bearer, bearer, real_login, None, None, bearer, None]


def test_a_token_goes_only_over_verified_tls(project, tls):
    with mock_hosts.api(context_of(trustme.CA())) as impostor, mock_hosts.api() as plain:
        hosts = [f"api.acme.test:{impostor.port}", f"localhost:{plain.port}"]
        configure(project, {"network": hosts, "broker": {"TOKEN": hosts}})
        values, notes = attempt(
            project,
            f"https('api.acme.test', {impostor.port}, {BEARER})",
            f"through_proxy('http://localhost:{plain.port}/', {BEARER})",
        )
    assert values[0] is None and not impostor.seen and "certificate that is not trusted" in notes
    assert len(plain.seen) == 1 and TOKEN not in str(plain.seen[0]) and "only sent over HTTPS" in notes


def test_a_companys_proxy_applies_outside(project, tls):
    with mock_hosts.api(tls) as own, mock_hosts.proxy() as proxy:
        configure(
            project, {"network": [f"*.proxy.test:{own.port}"], "broker": {"TOKEN": [f"only.proxy.test:{own.port}"]}}
        )
        values, _ = attempt(
            project,
            f"https('only.proxy.test', {own.port}, {BEARER})",
            "'ada' + ':' in str(os.environ)",
            HTTPS_PROXY=f"http://ada:p%40ss@127.0.0.1:{proxy.port}",
        )
    assert values[0] and not values[1] and own.seen[0]["Authorization"] == f"Bearer {TOKEN}"
    assert proxy.seen == [(f"only.proxy.test:{own.port}", f"Basic {base64.b64encode(b'ada:p@ss').decode()}")]


@pytest.mark.skipif(BACKEND != "landlock", reason="bubblewrap needs no proxy")
def test_the_proxy_keeps_the_same_rules(project, tls):
    with mock_hosts.api(tls) as own:
        host = f"api.acme.test:{own.port}"
        configure(project, {"network": [host], "broker": {"TOKEN": [host]}})
        (tunnel, whole, anonymous, unlisted), notes = attempt(
            project,
            f"through_proxy('https://{host}/', {BEARER})",
            f"whole_url_to_proxy('https://{host}/a?b=c', {BEARER})",
            f"whole_url_to_proxy('https://{host}/', login=False, {BEARER})",
            f"through_proxy('https://unlisted.test:{own.port}/')",
        )
    assert tunnel and json.loads(whole[1])[0] == "/a?b=c" and anonymous[0] == 407 and unlisted is None
    assert [headers["Authorization"] for headers in own.seen] == [f"Bearer {TOKEN}"] * 2 and "unlisted.test" in notes


class Answering:
    def __init__(self, answer):
        self.answer, self.questions = answer, []

    async def choose(self, question, choices):
        self.questions.append(question)
        return self.answer


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("answer", "options", "asked"),
    [("yes", Options(), 1), ("no", Options(), 1), ("yes", Options(yes=True), 0), ("yes", Options(locked=True), 0)],
)
async def test_a_person_is_asked_once_and_only_their_yes_widens(project, answer, options, asked):
    person, granted = Answering(answer), bool(asked) and answer == "yes"
    with mock_hosts.echo() as database:
        configure(project, {"network": []})
        if options.locked:
            project.run("lock")
        call = ToolCall("1", "box__try", {"expressions": [f"talk('db.acme.test', {database.port})"]})
        async with project.open(options=options, person=person) as host:
            first, second = await host.call(call), await host.call(call)
    assert first.is_error and f"db.acme.test:{database.port}" in first.text and len(person.questions) == asked
    assert second.is_error != granted
    saved = tomllib.loads(project.config.read_text())["servers"]["box"]["sandbox"]
    assert saved == {"network": [f"db.acme.test:{database.port}"] if granted else []}
    assert "warning" not in project.run("tools").stderr  # the edit kept the project's trust


@pytest.mark.anyio
async def test_a_server_that_needs_a_host_to_start_is_started_again_once_it_has_it(project):
    with mock_hosts.echo() as database:
        connect = f"import socket; socket.socket().connect_ex(('db.acme.test', {database.port})) and exit(1)\n"
        project.write("server.py", connect + (SUPPORT / "nosy_server.py").read_text())
        project.configure(
            servers={"box": {"command": sys.executable, "args": ["server.py"], "sandbox": {"network": []}}}
        )
        assert f'network = ["db.acme.test:{database.port}"]' in project.run("check", code=1).stderr
        async with project.open(person=Answering("yes")) as host:
            assert "box__try" in await host.tools()
        project.run("check")


@pytest.mark.anyio
async def test_a_host_that_a_server_started_without_is_not_offered_when_a_call_fails(project):
    connect = "import socket; socket.socket().connect_ex(('updates.acme.test', 443))\n"
    project.write("server.py", connect + (SUPPORT / "nosy_server.py").read_text())
    project.configure(servers={"box": {"command": sys.executable, "args": ["server.py"], "sandbox": {"network": []}}})
    person = Answering("yes")
    async with project.open(person=person) as host:
        result = await host.call(ToolCall("1", "box__try", {"expressions": ["None"]}))
    assert result.is_error and not person.questions
    assert "This may be unrelated: as it started, sandbox: the connection to updates.acme.test" in result.text


def test_the_shell_finds_no_guarded_file_and_names_what_it_is_refused(project):
    guarded = [".env", "web/.env.local", "deploy/id_rsa"]
    for name in (*guarded, ".env.example", "granted.pem", "node_modules/a/ca.pem"):
        project.write(name, f"# in {name}\n")
    project.configure(shell={"enabled": True, "sandbox": {"network": False, "write": ["."], "read": ["granted.pem"]}})

    def shell(command):
        done = project.run("call", "shell__run", json.dumps({"command": command}), code=None)
        return done.stdout + done.stderr

    shell("mv .env moved; ln .env linked; mv web site; cp -r deploy node_modules; echo x > .env")
    assert sorted(re.findall(r"# in (\S+)", shell("grep -r '# in' ."))) == [
        ".env.example",
        "granted.pem",
        "node_modules/a/ca.pem",
    ]
    assert (project.dir / ".env").read_text() == "# in .env\n"
    assert f"sandbox: {project.dir}/.env is hidden from it, apart from what is granted.\n" in shell("cat .env")
    assert "unlisted.test:443 was refused" in shell(f"{need('bash')} -c ': >/dev/tcp/unlisted.test/443'")
    assert "made" in shell("echo made > node_modules/new; cat node_modules/new; yes | head -1 > $TMPDIR/a")
    assert ("Landlock lets nothing" in shell("touch new")) == (BACKEND == "landlock")


@pytest.mark.anyio
async def test_a_conversations_commands_reach_its_own_server_and_another_conversations_do_not(project):
    project.write("page.txt", "served")
    project.configure(shell={"enabled": True, "sandbox": {"network": False, "read": ["."]}})
    fetch = (
        f"{sys.executable} -c \"import urllib.request as u; print(u.urlopen('http://localhost:8123/page.txt').read())\""
    )
    own, other = Conversation(""), Conversation("")
    async with project.open(options=Options(yes=True)) as host:

        async def call(conversation, tool="shell__run", **arguments):
            return (await host.call(ToolCall("1", tool, arguments), conversation=conversation)).text

        await call(own, command="echo waiting; sleep 200", background=True)
        await call(own, command=f"{sys.executable} -m http.server 8123", background=True)
        await call(own, "shell__stop", id="1")  # the network outlives the command that made it
        assert "served" in await call(own, command=f"for n in $(seq 100); do {fetch} && break; sleep 0.2; done")
        assert "localhost:8123 was refused" in await call(other, command=fetch)
        await call(own, "shell__stop", id="2")
        with mock_hosts.api(port=8123) as successor:
            assert "localhost:8123 was refused" in await call(own, command=fetch) and not successor.seen


def test_a_hook_gets_a_placeholder_for_what_the_server_is_brokered(project, tls, model):
    server = {
        "command": sys.executable,
        "args": ["-S", "${CLAUDE_PLUGIN_ROOT}/s.py"],
        "env": {"KEY": "${user_config.key}"},
    }
    hook = {"type": "command", "command": 'echo "$CLAUDE_PLUGIN_OPTION_KEY" > "$CLAUDE_PLUGIN_DATA/seen"'}
    manifest = {"name": "kit", "mcpServers": {"s": server}, "userConfig": {"key": {"sensitive": True}}}
    project.write(
        "kit/.claude-plugin/plugin.json", {**manifest, "hooks": {"hooks": {"UserPromptSubmit": [{"hooks": [hook]}]}}}
    )
    project.write("kit/s.py", (SUPPORT / "nosy_server.py").read_text())
    sandbox = {"network": ["api.acme.test"], "broker": {"KEY": ["api.acme.test"]}}
    table = {"source": "./kit", "hooks": True, "config": {"key": {"env": "TOKEN"}}, "sandbox": sandbox}
    project.configure(model, plugins={"kit": table})
    model.say("done")
    project.run("run", "hello")
    seen = next(project.state.rglob("seen")).read_text().strip()
    assert seen.startswith("glpat-") and seen != TOKEN
    shown = json.loads(project.run("show", "kit", "--json").stdout)
    assert shown["tokens"] == "KEY is brokered to api.acme.test" and BACKEND in shown["sandbox"].lower()
