"""A sub-agent's system prompt: its own text, and the skills that it starts with."""

from agenthost.builtin_plugins.tools.skills.files import read_document
from agenthost.builtin_plugins.tools.skills.placeholders import filled_text
from agenthost.hookspecs import Fault, Host, Run, SubAgent, find_named

_ROLE = "Another agent has handed you a task. It gets only your final answer, so put all that it needs there."


def instructions_for(host: Host, run: Run, agent: SubAgent) -> str:
    sections = [filled_text(host, agent, agent.instructions)]
    for name in agent.skills:
        skill = find_named(host.skills, f"{agent.plugin}:{name}") or find_named(host.skills, name)
        try:
            if skill is None or skill.by_person_only:
                raise Fault("no such skill is offered to the model.")
            sections.append(
                f"The skill `{name}`, in {skill.path}:\n\n{filled_text(host, skill, read_document(skill)[1])}"
            )
        except Fault as fault:
            run.warn(f"the agent `{agent.name}` goes without its skill `{name}`: {fault}", agent.plugin)
    return host.secrets.mask("\n\n".join(filter(None, (*sections, _ROLE))))
