"""Describes the state of the workspace's git repository for the model."""

import os

from agenthost.builtin_plugins.support.files import repository_folders
from agenthost.builtin_plugins.support.processes import Capture, run_process
from agenthost.builtin_plugins.support.wording import one_line
from agenthost.builtin_plugins.tools._restrictions import read_restrictions
from agenthost.hookspecs import Fault, Host, Run

MAX_FILES = 20
SECONDS = 3


async def _git(host: Host, *arguments: str) -> Capture:
    """Run git in the workspace, and return the start of its output. Raises `Fault`."""
    env = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"}
    output, folder = Capture(head=1 << 20), str(host.config.workspace_root)
    if await run_process(["git", *arguments], env=env, cwd=folder, on_output=output.add, timeout=SECONDS) != 0:
        raise Fault("git failed.")
    return output


async def _options_that_run_nothing(host: Host) -> list[str]:
    """Return the options that turn off each program that a repository's config names for `git status` to run.

    Nobody has approved those programs, so this raises `Fault` if one of them could be missed.
    """
    keys = await _git(host, "config", "--list", "--name-only", "-z")
    filters = [key for key in keys.text().split("\0") if key.startswith("filter.")]
    if keys.dropped or any("\ufffd" in key or "=" in key for key in filters):
        raise Fault("git's config is too long, or names a filter that -c cannot.")
    # git before 2.31 would ignore the same settings in GIT_CONFIG_COUNT.
    return [word for key in ("core.fsmonitor", *filters) for word in ("-c", f"{key}=")]


async def describe_git(run: Run, host: Host) -> str:
    """Return the branch and the changed files, or nothing if git cannot tell quickly. A replay runs no program."""
    root = host.config.workspace_root
    top = repository_folders(root)[0]
    if host.options.stand_in_model or not os.path.exists(top / ".git"):
        return ""
    options = ("--porcelain", "-z", "--branch", "--no-renames", "--ignore-submodules=all")
    try:
        status = await _git(host, *await _options_that_run_nothing(host), "status", *options, ".")
    except Fault:
        return ""
    branch, *entries = status.text().split("\0")[:-1]
    restrictions = await read_restrictions(host, run)
    shown = [entry for entry in entries[: 10 * MAX_FILES] if not restrictions.is_restricted_by_rule(top / entry[3:])]
    names = ((entry[:3], os.path.relpath(top / entry[3:], root).replace(os.sep, "/")) for entry in shown[:MAX_FILES])
    lines = [state + one_line(name, 100) for state, name in names]
    lines += ["(and more)"] if shown[MAX_FILES:] else []
    text = "\n".join([one_line(branch, 200), *(lines or ["(no changes)"])])
    return host.secrets.mask(f'<git-status when="the conversation began">\n{text}\n</git-status>')
