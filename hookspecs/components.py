"""What a plugin gives besides servers and providers: skills, commands, sub-agents and hooks."""

from collections.abc import Mapping
from dataclasses import field
from pathlib import Path
from typing import Literal, TypeVar

from agenthost.hookspecs._records import frozen
from agenthost.hookspecs.messages import Text

Scope = Literal["user", "project", "plugin", "bundled"]  # in order of precedence


@frozen
class Skill:
    """A folder with instructions for one kind of task, which the model or a person loads when it is needed."""

    name: str
    description: str
    path: Path  # its folder, which holds SKILL.md
    scope: Scope = "plugin"
    plugin: str = ""
    root: Path | None = None  # its plugin's folder. If SKILL.md is a link, it may lead anywhere within this
    by_person_only: bool = False  # a person may invoke it, but the model is not offered it
    placeholders: Mapping[str, str] = field(default_factory=dict, compare=False)  # replaced in its instructions
    by_model_only: bool = False  # a person cannot invoke it
    argument_hint: str = ""
    has_hooks: bool = False  # its front matter declares hooks, which its plugin's `hooks` then include


@frozen
class PromptCommand:
    """A Markdown file that a person sends as a prompt, by typing `/NAME`."""

    name: str
    description: str
    path: Path  # the file
    scope: Scope = "plugin"
    plugin: str = ""
    argument_hint: str = ""


@frozen
class Instructions:
    """The content of a skill's or a command's file, which is read each time that it is used."""

    text: str  # with its placeholders not yet filled
    argument_names: tuple[str, ...] = ()  # in order. `$NAME` in the text stands for that argument
    allowed_tools: tuple[str, ...] = ()  # rules for the calls that its author would like to run unasked


@frozen
class SubAgent:
    """An agent that the model can hand a task to. It has its own instructions, tools and conversation."""

    name: str
    description: str
    path: Path  # the file that declares it
    scope: Scope = "plugin"
    plugin: str = ""
    instructions: str = ""  # with its placeholders not yet filled
    model: str = ""  # PROVIDER/MODEL or an alias. Empty for the parent's
    tools: tuple[str, ...] | None = None  # names or globs, ours or Claude Code's. None for all of the parent's
    denied_tools: tuple[str, ...] = ()
    skills: tuple[str, ...] = ()  # loaded from the start
    max_turns: int | None = None


@frozen
class PluginHook:
    """A command that a plugin runs at an event of a run. The extension that runs it defines the events."""

    event: str
    command: str  # a shell line; or, with `args`, a program
    args: tuple[str, ...] | None = None
    matcher: str = ""  # selects the events that it runs for, such as by a tool's name. Empty for all
    condition: str = ""  # a rule such as `Bash(git *)` that the call must also fit
    timeout: float | None = None  # in seconds
    background: bool = False  # nothing waits for it
    blocks_on_failure: bool = False  # a failure to run or to answer counts as exit code 2
    error: str = ""  # why it could not be loaded, for one of `Plugin.broken_guards`
    skill: str = ""  # the skill that declares it. It runs only in a conversation that has loaded that skill
    in_powershell: bool = False  # its line is for PowerShell, and not for bash


@frozen
class Invocation(Text):
    """A typed `/NAME ARGUMENTS`, which is to be replaced by that command or skill. Other text never invokes one."""


Named = TypeVar("Named", Skill, PromptCommand, SubAgent)


def find_named(items: Mapping[str, Named], name: str) -> Named | None:
    """Find a skill, a command or a sub-agent by its key in `items`, or by PLUGIN:NAME."""
    plugin, _, own = name.partition(":")
    plain = items.get(own)
    return items.get(name) or (plain if plain and plain.plugin == plugin else None)
