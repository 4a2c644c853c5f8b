"""Running the official MCP conformance suite against a client script."""

import json
import re
import shlex
import subprocess
import sys

from support.project import SUPPORT, need_node_program


def client_scenarios():
    listed = subprocess.run(
        [need_node_program("conformance"), "list", "--client"], capture_output=True, text=True, check=True
    )
    return re.findall(r"^ +- (\S+)", listed.stdout, re.MULTILINE)


def run_scenario(project, scenario, client=SUPPORT / "conformance_client.py"):
    """The checks that passed or did not, and the suite's output. The client's last argument is the server's URL."""
    results = project.dir / "results"
    command = shlex.join([sys.executable, str(client)])
    options = ["--command", command, "--scenario", scenario, "--timeout", "120000", "--output-dir", results]
    done = subprocess.run(
        [need_node_program("conformance"), "client", *options],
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
