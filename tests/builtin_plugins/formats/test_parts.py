"""Commands, sub-agents, hooks and ignored parts, in every format."""

import pytest

SCHEMA = "https://agent-plugins.org/schemas/1.0.0/plugin.schema.json"
SKILL = "---\nname: {}\ndescription: d\n---\nx"
RUN = {"type": "command", "command": "true"}
HOOKS = {"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [RUN]}]}}


def validate(project, files, code=0):
    for path, content in files.items():
        project.write(f"p/{path}", content)
    return project.json("validate", "p", code=code)


def messages(outcome, level):
    return " ".join(item["message"] for item in outcome["diagnostics"] if item["level"] == level)


def test_a_claude_plugin_loads_its_parts_and_names_the_rest(project):
    hooks = {
        "PreToolUse": [{"matcher": "Bash", "hooks": [RUN, {"type": "prompt", "prompt": "x"}, {"type": "command"}]}],
        "PreCompact": [{"hooks": [RUN]}],
    }
    outcome = validate(
        project,
        {
            ".claude-plugin/plugin.json": {"name": "p", "hooks": "./hooks/hooks.json"},
            "commands/fix.md": "No front matter.",
            "commands/git/push.md": "---\nargument-hint: [a] [b]\n---\nx",
            "commands/README.md": "x",
            "commands/bad.md": b"\xff",
            "agents/one.md": "---\nname: reviewer\ndescription: Use it: always\n---\nx",
            "agents/two.agent.md": "---\nname: A Title\ntools: ['read']\n---\nx",
            "agents/openai.yaml": "x",
            "skills/ops/rollback/SKILL.md": SKILL.format("rollback"),
            "hooks/hooks.json": {"hooks": hooks},
            ".lsp.json": {},
        },
    )
    assert outcome["commands"] == ["fix", "git:push"]
    assert (outcome["agents"], outcome["skills"], outcome["hooks"]) == (
        ["reviewer", "two"],
        ["rollback"],
        ["PreToolUse"],
    )
    assert outcome["ignored"] == [
        "PreToolUse hooks of type prompt",
        "a hook of PreToolUse",
        "PreCompact hooks",
        "lspServers",
    ]
    assert "command skipped: not UTF-8" in messages(outcome, "warning")


def test_the_paths_of_a_manifest_replace_the_usual_folder_and_stay_inside(project):
    project.write("outside.md", "x")
    manifest = {"name": "p", "commands": ["./more", "../outside.md"], "agents": "./a.md", "hooks": HOOKS}
    files = {"commands/usual.md": "x", "more/b.md": "x", "a.md": "x"}
    (project.dir / "p/more").mkdir(parents=True)
    (project.dir / "p/more/link.md").symlink_to(project.dir / "outside.md")
    outcome = validate(project, {".claude-plugin/plugin.json": manifest, **files})
    assert (outcome["commands"], outcome["agents"], outcome["hooks"]) == (["b"], ["a"], ["PreToolUse"])
    assert messages(outcome, "warning").count("leads outside") == 2


def test_an_agent_plugins_package_takes_hooks_only_from_claudes_manifest(project):
    files = {"plugin.json": {"$schema": SCHEMA, "name": "p"}, "agents/a.md": "x", "hooks/hooks.json": HOOKS}
    outcome = validate(project, files | {"skills/ops/deep/SKILL.md": SKILL.format("deep")})
    assert (outcome["agents"], outcome["hooks"], outcome["skills"]) == (["a"], [], [])
    assert outcome["ignored"] == ["hooks", "the skills within skills/ops"]
    outcome = validate(project, {".claude-plugin/plugin.json": {"name": "p"}})
    assert (outcome["format"], outcome["agents"], outcome["hooks"]) == ("agent-plugins", ["a"], ["PreToolUse"])


@pytest.mark.parametrize(
    "manifest",
    [
        {"plugin.json": {"$schema": SCHEMA, "name": "p"}},
        {".codex-plugin/plugin.json": {"name": "p"}},
    ],
)
def test_every_command_says_what_is_ignored_and_that_nothing_is_left(project, manifest):
    outcome = validate(project, manifest | {".app.json": {}})
    assert outcome["ignored"] == ["apps"] and "gives nothing" in messages(outcome, "warning")
    project.configure()
    for command in (("add", "./p", "--yes"), ("list",), ("check",), ("validate", "p")):
        done = project.run(*command)
        assert "apps" in done.stdout + done.stderr and "gives nothing" in done.stdout + done.stderr, command


def test_a_manifest_with_no_schema_loads_only_where_a_marketplace_lists_it(project):
    files = {"plugin.json": {"name": "p", "agents": "./agents"}, "agents/a.md": "x"}
    assert validate(project, files, code=1)["rejected"]
    project.write(".github/plugin/marketplace.json", {"name": "m", "plugins": [{"name": "q", "source": "./q"}]})
    assert validate(project, {}, code=1)["rejected"]
    project.write(".github/plugin/marketplace.json", {"name": "m", "plugins": [{"name": "p", "source": "p"}]})
    assert validate(project, {})["agents"] == ["a"]
    project.configure(marketplaces={"m": "./.github/plugin/marketplace.json"})
    project.run("add", "p@m", "--yes")
    assert project.json("show", "p")["agents"] == ["a"]
