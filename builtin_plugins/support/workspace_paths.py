"""Where the workspace is, and which of its files need a person's word."""

import os
from pathlib import Path, PurePath

from agenthost.builtin_plugins.support.files import confined, may_hold_secrets
from agenthost.builtin_plugins.support.project_files import PROJECT_FILES
from agenthost.hookspecs import Config, Fault, Project
from agenthost.host import user_config

READ, WRITE, EDIT, GLOB, GREP = (f"workspace__{name}" for name in ("read", "write", "edit", "glob", "grep"))
FILE_TOOLS = (READ, WRITE, EDIT, GLOB, GREP)

_KEYS = {".gnupg", ".kube", ".pgpass", "id_dsa", "id_ecdsa", "id_ed25519", "id_rsa"}
_RULE_FILES = {*PROJECT_FILES, ".agents", ".claude", ".mcp.json"}
_RUN_BY_THEMSELVES = {".git", ".gitconfig", ".husky", ".bashrc", ".bash_profile", ".profile", ".zshrc", ".zshenv"}


def workspace_root(config: Config) -> Path:
    """The project's folder. The user's own agent.toml has no project, so it works in the current folder."""
    return (config.cwd if config.path.resolve() == user_config().resolve() else config.project).resolve()


def locate(root: Path, path: object) -> Path:
    """A call's `path` with its links resolved. Raises `Fault` unless that is within the workspace."""
    if not isinstance(path, str) or not path:
        raise Fault("`path` should be a path within the workspace, as text.")
    try:
        return confined(root / os.path.expanduser(path), root, f"the workspace, {root}")
    except (Fault, ValueError) as fault:
        raise Fault(f"{path}: {fault}") from None


def name_guard(path: PurePath, writes: bool) -> str:
    """What makes a file special by its name or its folders' names, as a clause; or nothing."""
    names = [part.casefold() for part in path.parts]
    if writes and _RULE_FILES.intersection(names):
        return "the file decides what the agent may do"
    if writes and _RUN_BY_THEMSELVES.intersection(names):
        return "git or a shell may run what is written there"
    if any(may_hold_secrets(name) or name in _KEYS or name.endswith((".pem", ".key")) for name in names):
        return "the file may hold credentials"
    return ""


def guard(host: Project, root: Path, path: Path, writes: bool) -> str:
    """Why no broad rule covers this file, which is within `root`; or nothing."""
    config, state = host.config, host.folders.state.resolve()
    if path.is_relative_to(state) and not root.is_relative_to(state):
        return "the host keeps its own records and tokens there"
    own = (
        config.path,
        config.local_path,
        *(config.path.with_suffix(end) for end in (".lock", ".local.lock")),
        config.instructions_file,
    )
    if writes and any(file and file.resolve() == path for file in own):
        return "the file decides what the agent may do"
    for entry in host.plugins.values() if writes else ():
        folder = entry.candidate.path.resolve() if entry.enabled and entry.plugin.hooks else root
        if path.is_relative_to(folder) and not root.is_relative_to(folder):
            return f"the hooks of `{entry.id}` may run what is written there"
    return name_guard(path.relative_to(root), writes)
