"""Finds mistakes in the `[tools]` rules: a tool or an argument that does not exist."""

import fnmatch

from agenthost.builtin_plugins.policies._rules import ASK, DENY, Rule, rules_in
from agenthost.builtin_plugins.policies._rules.lists import Rules, Verdict, names_of
from agenthost.hookspecs import Host, Tool, UsageFault


def _has_argument(tool: Tool, name: str) -> bool:
    """Tell whether a tool may take this argument. One whose schema lists no properties may take any."""
    properties = tool.input_schema.get("properties")
    return bool(name) and (not isinstance(properties, dict) or name in properties)


def _is_for_inactive_extension(host: Host, rules: Rules, rule: Rule) -> bool:
    """Tell whether a rule's tool is named after an extension that has no tools now, as when it is turned off."""
    active = {tool.name.partition("__")[0] for tool in rules.tools if not tool.plugin}
    inactive = (extension.name for extension in host.extensions if extension.name not in active)
    return bool(fnmatch.filter(inactive, rule.tool.partition("__")[0]))


def check_arguments(host: Host, rules: Rules, verdict: Verdict) -> None:
    """Check that each rule in one list is about an argument that its tools have.

    A rule that cannot work is a wrong agent.toml. For a server's tool, whose schema may change or be incomplete, an
    unknown argument is only a warning.
    """
    for rule in rules.lists[verdict].narrow:
        tools = [tool for tool in rules.tools if fnmatch.filter(names_of(tool), rule.tool)]
        if any(_has_argument(tool, rule.for_tool(tool).argument) for tool in tools):
            continue
        if not tools and (rule.argument or _is_for_inactive_extension(host, rules, rule)):
            continue  # it is checked once its tool is there
        where = f"{host.config.file_of('tools', verdict)}: `tools.{verdict}`: the rule `{rule.text}`"
        if not rule.argument:
            raise UsageFault(
                f"{where} does not say which argument it is about. Write `{rule.tool}(NAME={rule.pattern})`: "
                "only a rule for a shell or a file tool may leave the name out."
            )
        if tools[0].kind and tools[0].name == rule.tool:
            known = ", ".join(tools[0].input_schema["properties"])
            raise UsageFault(f"{where} is about `{rule.argument}`, but {rule.tool} takes only: {known}.")
        host.warn(f"`{rule.text}` does nothing: the tool has no argument `{rule.argument}`.")


def _plugins_with_unlisted_tools(host: Host) -> set[str]:
    """Return the ids of the plugins and servers whose tools are not all known now.

    Such a one is off, was not read, lacks a setting or failed to start. Or it has not started yet, and its tools may
    come from agent.lock, which has only those in `only_tools`.
    """
    found = host.config.plugins.keys() - host.plugins.keys()
    found |= {item.plugin for item in host.diagnostics if item.broken and item.plugin}
    for entry in host.plugins.values():
        servers = [host.servers.get(entry.server_key(spec)) for spec in entry.plugin.servers]
        is_filtered = getattr(entry.settings, "only_tools", None) is not None
        if not entry.enabled or any(
            server is None or server.state == "failed" or (server.deferred and is_filtered) for server in servers
        ):
            found.add(entry.id)
    return found


def _may_be_about(rule: str, plugin: str) -> bool:
    """Tell whether a rule could match a tool of this plugin, whatever its tools are called."""
    pattern = rule.partition("(")[0]
    first, separator, _ = pattern.partition("__")
    if separator:
        return fnmatch.fnmatchcase(plugin, first)
    return "*" in pattern and fnmatch.fnmatchcase(f"{plugin}__", f"{pattern.partition('*')[0]}*")


def warn_of_unused_rules(host: Host, rules: Rules) -> None:
    """Warn about each rule that matches no tool, and could match none that is missing for now."""
    unused = rules.unused()
    unlisted = _plugins_with_unlisted_tools(host) if unused else set()
    own = {*rules_in(host.config, "user", ASK), *rules_in(host.config, "user", DENY)}  # meant for every project
    for verdict, rule in unused:
        if rule not in own and not any(_may_be_about(rule, plugin) for plugin in unlisted):
            host.warn(f"`{rule}` in `tools.{verdict}` matches no tool. See `agenthost tools` for the names.")
