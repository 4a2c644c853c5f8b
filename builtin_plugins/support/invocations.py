"""Which command or skill a typed line invokes."""

import os
import re

from agenthost.hookspecs import Invocation, Project, PromptCommand, Skill, Text, UsageFault
from agenthost.host import nearest


def invocable(host: Project) -> dict[str, Skill | PromptCommand]:
    """By the name that a person types, which has `-` for a space. A command comes before a skill of its name."""
    found: dict[str, Skill | PromptCommand] = dict(host.commands)
    for name, skill in host.skills.items():
        if not skill.by_model_only:
            typed = name.replace(" ", "-")
            found.setdefault(f"{skill.plugin or skill.scope}:{typed}" if typed in found else typed, skill)
    return found


def invoked(host: Project, line: str) -> tuple[Skill | PromptCommand, str] | None:
    """What `/NAME ARGUMENTS` or `/PLUGIN:NAME ARGUMENTS` names, and the arguments."""
    if not line.startswith("/"):
        return None
    known = invocable(host)
    names = {f"{item.plugin}:{name}": item for name, item in known.items() if item.plugin} | known
    names = {item.name: item for item in known.values()} | names  # with its spaces
    fitting = [name for name in names if line.startswith(name, 1) and not line[len(name) + 1 :][:1].strip()]
    if not fitting:
        return None
    name = max(fitting, key=len)
    return names[name], line[len(name) + 1 :].strip()


def as_typed(host: Project, prompt: str) -> Text:
    """An `Invocation` if the prompt names a command or a skill. One that begins with a path is only text."""
    if invoked(host, prompt):
        return Invocation(prompt)
    word = re.match(r"/[\w:-]+(?!\S)", prompt)
    if word and not os.path.exists(word[0]):
        hint = nearest(word[0], [f"/{name}" for name in invocable(host)], 0.7)
        if hint or host.commands:
            advice = "`agenthost commands` lists them. To send it as text, put a space first."
            raise UsageFault(f"There is no command {word[0]}.{hint} {advice}")
    return Text(prompt)
