"""The examples in docs/reference/plugins.md and docs/reference/authoring.md."""

import re
import subprocess

from support.plugins import inspect, names, write_package
from support.project import REPOSITORY, need


def blocks(page, language):
    text = (REPOSITORY / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def test_from_nothing_to_a_marketplace(project):
    script = "".join(blocks("authoring.md", "sh"))
    done = subprocess.run(
        [need("sh"), "-ec", script], cwd=project.dir, env=project.env, input="", capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Hello, world!") == 2


def test_what_validate_prints(project):
    servers = {"api": {"type": "sse", "url": "https://example.com"}, "local": {"type": "stdio"}}
    write_package(project, "reports", servers=servers, skills=["summarize"], version="1.0.0")
    assert [project.run("validate", "reports").stdout] == blocks("authoring.md", "text")


def test_the_spektral_manifest(project):
    project.write("demo/plugin.json", *blocks("plugins.md", "json"))
    inspection = inspect(project)
    assert (names(inspection.plugin.providers), inspection.diagnostics) == (["gateway", "script"], ())


def test_the_skill(project):
    write_package(project)
    project.write("demo/skills/release-notes/SKILL.md", blocks("skills.md", "markdown")[0])
    assert names(inspect(project).plugin.skills) == ["release-notes"]
