"""agent.toml.example as it is shipped: a real model calls a real server's tool, and answers from the result."""

import json
import re
from datetime import datetime

from support.local_models import hub_environment
from support.project import REPOSITORY

EXAMPLE = (REPOSITORY / "agent.toml.example").read_text()
PROMPT = re.search(r'agenthost run -c agent.toml.example "(.+)"', EXAMPLE)[1]


def test_the_example_tells_the_date_outside_the_checkout(project):
    project.write("agent.toml", EXAMPLE)
    done = project.run("run", PROMPT, env=hub_environment(), timeout=280)
    reading = json.loads(re.search(r'\{"timezone":"Asia/Tokyo","datetime".*\}', done.stderr)[0])
    now = datetime.fromisoformat(reading["datetime"])
    assert f"{now:%Y-%m-%d}" in done.stdout or f"{now:%B} {now.day}, {now.year}" in done.stdout


def test_make_demo_and_the_readme_ask_the_same():
    assert all(PROMPT in (REPOSITORY / name).read_text("utf-8") for name in ("Makefile", "README.md"))
