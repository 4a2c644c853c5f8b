"""Plugins in Claude Code's format that have hooks or agents."""

import json

READS = "import json, os, sys, time\ngiven = json.load(sys.stdin)\n"
RECORDS = "open('given.jsonl', 'a').write(json.dumps(given) + '\\n')\n"


def answers(**fields):
    return f"print(json.dumps({fields!r}))"


def decides(decision, reason="", **fields):
    return answers(hookSpecificOutput={"permissionDecision": decision, "permissionDecisionReason": reason, **fields})


def hook_plugin(project, *hooks, name="guard", **manifest):
    """Each hook is an event, Python that has `given`, and optionally further keys. Returns the plugin's table."""
    declared = {}
    for number, (event, source, *rest) in enumerate(hooks):
        keys = dict(*rest)
        project.write(f"{name}/hook{number}.py", READS + source)
        command = {"type": "command", "command": f"python -S ${{CLAUDE_PLUGIN_ROOT}}/hook{number}.py"}
        group = {"matcher": keys.pop("matcher", ""), "hooks": [command | keys]}
        declared.setdefault(event, []).append(group)
    project.write(f"{name}/.claude-plugin/plugin.json", {"name": name, "version": "1.0.0", **manifest})
    project.write(f"{name}/hooks/hooks.json", {"hooks": declared})
    return {"source": f"./{name}", "hooks": True}


def recorded(project):
    file = project.dir / "given.jsonl"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def agent_plugin(project, **agents):
    """Each agent is the lines of its front matter. Returns the `plugins` table."""
    project.write("team/.claude-plugin/plugin.json", {"name": "team"})
    for name, fields in agents.items():
        body = f"You are {name}, in ${{CLAUDE_PLUGIN_ROOT}}."
        text = f"---\nname: {name}\ndescription: Does {name} work.\n{fields}\n---\n{body}"
        project.write(f"team/agents/{name}.md", text)
    return {"team": {"source": "./team"}}
