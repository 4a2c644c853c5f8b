"""The files that reach the model only through a call that names them, so that the rules judge that call."""

from pathlib import Path

from agenthost.builtin_plugins.support.rules.lists import current_rules
from agenthost.builtin_plugins.support.rules.values import PathPattern
from agenthost.builtin_plugins.support.workspace_paths import READ, guard, name_guard, workspace_root
from agenthost.hookspecs import Host, Tool


class Restrictions:
    def __init__(self, host: Host, root: Path, tool_name: str, approved: Path | None = None) -> None:
        """What asks about `approved` has been answered, and so holds for nothing within it."""
        self._host, self._root = host, root
        rules, tool = current_rules(host), Tool(tool_name, "", {})
        denying, asking = (
            [PathPattern(rule.pattern, root) for rule in found if rule.argument in ("", "path")]
            for found in (rules.restricting(tool, "deny"), rules.restricting(tool, "ask"))
        )
        self._patterns = denying + [each for each in asking if not (approved and each.touches(approved.as_posix()))]
        self._guards = not (approved and name_guard(approved.relative_to(root), False))

    def by_rule(self, path: Path) -> bool:
        return any(pattern.touches(path.as_posix()) for pattern in self._patterns)

    def hides(self, path: Path) -> bool:
        return self.by_rule(path) or (self._guards and bool(guard(self._host, self._root, path, False)))


def may_send(host: Host, path: Path, own: Path) -> bool:
    """Whether a command's or a skill's text may bring in this file unasked. `own` is the folder that it came in."""
    root = workspace_root(host.config)
    restrictions, is_in_workspace = Restrictions(host, root, READ), path.is_relative_to(root)
    if path.is_relative_to(own) and own != root:
        return not (name_guard(path.relative_to(own), False) or (is_in_workspace and restrictions.by_rule(path)))
    verdict, _ = current_rules(host).judge(Tool(READ, "", {}, {"readOnlyHint": True}))
    return is_in_workspace and verdict == "allow" and not restrictions.hides(path)
