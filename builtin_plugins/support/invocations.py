"""Which command or skill a typed line invokes."""

from agenthost.hookspecs import Project, PromptCommand, Skill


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
