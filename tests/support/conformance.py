"""Running the official MCP conformance suite against a client script."""

import json
import re
import shlex
import subprocess
import sys

from support.project import SUPPORT, missing, need, need_node_program


def suite():
    version = subprocess.run([need("node"), "--version"], capture_output=True, text=True, check=True).stdout.strip()
    if int(version.lstrip("v").partition(".")[0]) < 22:
        missing(f"the conformance suite needs Node 22, and this is {version}")
    return need_node_program("conformance")


def client_scenarios():
    listed = subprocess.run([suite(), "list", "--client"], capture_output=True, text=True, check=True)
    return re.findall(r"^ +- (\S+)", listed.stdout, re.MULTILINE)


def run_scenario(project, scenario, client=SUPPORT / "conformance_client.py"):
    """The checks that passed or did not, and the suite's output. The client's last argument is the server's URL."""
    results = project.dir / "results"
    command = shlex.join([sys.executable, str(client)])
    options = ["--command", command, "--scenario", scenario, "--timeout", "120000", "--output-dir", results]
    done = subprocess.run(
        [suite(), "client", *options],
        cwd=project.dir,
        env=project.env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    output = done.stdout + done.stderr
    assert "Client exited with code" not in output, output
    (report,) = results.rglob("checks.json")
    return [check for check in json.loads(report.read_bytes()) if check["status"] != "INFO"], output


def assert_conforms(project, scenario, **options):
    checks, output = run_scenario(project, scenario, **options)
    assert {check["status"] for check in checks} == {"SUCCESS"}, output
