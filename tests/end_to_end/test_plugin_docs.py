"""The examples in the reference's pages on plugin formats and on authoring."""

from support.manual import blocks
from support.plugins import inspect, names, write_package


def test_what_validate_prints(project):
    servers = {"api": {"type": "sse", "url": "https://example.com"}, "local": {"type": "stdio"}}
    write_package(project, "reports", servers=servers, skills=["summarize"], version="1.0.0")
    assert [project.run("validate", "reports").stdout] == blocks("docs/reference/authoring.md", "text")


def test_the_spektral_manifest(project):
    project.write("demo/plugin.json", *blocks("docs/reference/plugins.md", "json"))
    inspection = inspect(project)
    assert (names(inspection.plugin.providers), inspection.diagnostics) == (["gateway", "script"], ())


def test_the_skill(project):
    write_package(project)
    project.write("demo/skills/release-notes/SKILL.md", blocks("docs/reference/skills.md", "markdown")[0])
    assert names(inspect(project).plugin.skills) == ["release-notes"]
