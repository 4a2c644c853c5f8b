"""What version 1 stored, spelled out. Users have such files, so a change that fails here needs a migration."""

import hashlib
import json

from support.project import plain_server

CONVERSATION = [
    {"version": 1, "project": "/anywhere"},
    {"message": {"role": "user", "parts": [{"type": "Text", "text": "hi"}], "provider": ""}, "usage": {}},
    {"typed": "hi"},
    {
        "message": {
            "role": "assistant",
            "parts": [
                {"type": "Reasoning", "text": "hm", "opaque": {"chat": {"reasoning_content": "hm"}}},
                {"type": "ToolCall", "id": "a", "name": "t", "arguments": {"n": 1}, "malformed": "", "opaque": None},
            ],
            "provider": "scripted/m",
        },
        "usage": {"input_tokens": 2, "output_tokens": 1, "cache_read_tokens": 0, "cache_write_tokens": 0},
    },
    {
        "result": {
            "type": "ToolResult",
            "call_id": "a",
            "parts": [{"type": "Text", "text": "one"}, {"type": "Media", "media_type": "a/b", "data": "", "uri": ""}],
            "is_error": False,
            "structured": [1],
        }
    },
]
MANIFEST = '{"id": "demo", "name": "Demo", "version": "1.0"}'
COPY = {"id": "demo", "source": "./demo-1.0.zip", "digest": "sha256:0", "origin": "zip:demo-*.zip"}
LOCK = """\
version = 1

[plugins.demo]
digest = "sha256:0"
origin = "zip:demo-*.zip"
source = "./demo-1.0.zip"
version = "1.0"

[tools.s.look]
description = "Look<U+200B> it up."
input_schema = { type = "object", default = "<null>" }
"""


def state_of(project):
    return project.state / "projects" / hashlib.sha256(bytes(project.dir)).hexdigest()[:12]


def test_a_conversation(project, model):
    project.write(state_of(project) / "conversations/old.jsonl", "".join(f"{json.dumps(it)}\n" for it in CONVERSATION))
    project.configure(model.say("ok"))
    project.run("run", "--continue", "again")
    first, asked, answered, last = model.requests[0]["messages"]
    assert (first["content"], asked["reasoning_content"], last["content"]) == ("hi", "hm", "again")
    assert (asked["tool_calls"][0]["function"]["arguments"], answered["content"][:3]) == ('{"n":1}', "one")


def test_a_lock_an_installed_copy_and_its_data_folder(project):
    copy = state_of(project) / "store/agent.toml/1"
    project.write(copy / "plugin/plugin.json", MANIFEST)
    project.write(copy / "copy.json", {"version": 1, **COPY, "dependencies": False})
    hashes = {"plugin.json": hashlib.sha256(MANIFEST.encode()).hexdigest()}
    project.write(copy / "files.json", {"version": 1, "pinned": hashes, "dependencies": {}})
    project.write("agent.lock", LOCK)
    look = {"name": "look", "description": "Look\u200b it up.", "inputSchema": {"type": "object", "default": None}}
    server = plain_server("--tools", project.write("tools.json", [look]))
    project.configure(plugins={"demo": {"source": COPY["source"]}}, servers={"s": server})
    assert [tool["name"] for tool in project.json("tools", "--locked")] == ["s__look"]
    assert project.json("show", "demo")["data"] == str(state_of(project) / "data/demo-537eefea0540")
