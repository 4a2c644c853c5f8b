"""The official MCP conformance suite, against /mcp."""

import json
import re
import subprocess

from support.conformance import suite
from support.project import REPOSITORY, SUPPORT, need
from support.serving import TOKEN, serving

APPLY = {
    "server-initialize",
    "ping",
    "tools-list",
    "tools-call-simple-text",
    "tools-call-image",
    "tools-call-audio",
    "tools-call-embedded-resource",
    "tools-call-mixed-content",
    "tools-call-error",
    "tools-call-with-progress",
    "json-schema-2020-12",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
}


def test_the_scenarios_that_apply_pass_and_the_manual_lists_the_others(project):
    program, results = suite(), project.dir / "results"
    project.configure()
    project.install("scenarios", (SUPPORT / "conformance_tools.py").read_text())
    with serving(project) as served:
        command = [need("node"), SUPPORT / "token_proxy.mjs", served.url.rpartition(":")[2], TOKEN]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as proxy:
            try:
                url = f"http://127.0.0.1:{proxy.stdout.readline().strip()}/mcp"
                options = ["--url", url, "--suite", "all", "--output-dir", results]
                subprocess.run([program, "server", *options], cwd=project.dir, env=project.env, capture_output=True)
            finally:
                proxy.kill()
    checks = {
        re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", report.parent.name)[1]: json.loads(report.read_bytes())
        for report in results.rglob("checks.json")
    }
    for scenario in APPLY:
        assert {check["status"] for check in checks[scenario]} - {"INFO"} == {"SUCCESS"}, checks[scenario]
    listed = re.findall(
        r"`([a-z0-9-]+)(\*?)`", (REPOSITORY / "docs/reference/serve.md").read_text().partition("## Conformance")[2]
    )
    for scenario in checks.keys() - APPLY:
        assert any(scenario == name or (star and scenario.startswith(name)) for name, star in listed), scenario
