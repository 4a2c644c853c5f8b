"""Implements `agenthost check`."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import click

from agenthost.builtin_plugins.commands._common.review import review_of
from agenthost.builtin_plugins.support.models import declared_model, text_tokens
from agenthost.builtin_plugins.support.plugins import content_diagnostics
from agenthost.builtin_plugins.support.terminal import echo_table, json_option
from agenthost.builtin_plugins.support.wording import cost_text, count_text, tool_names_text
from agenthost.hookspecs import Diagnostic, Event, Fault, Host, Json, ServerSpec, Tool, Usage, UsageFault, hookimpl
from agenthost.host import CommandLine, did_you_mean, echo, echo_json, host_command, notice


@dataclass(eq=False)
class _Findings:
    """Collects the check's diagnostics. An `error` fails the check, and so does a `warning` under --strict."""

    cli: CommandLine
    items: list[Diagnostic] = field(default_factory=list)

    @hookimpl
    def is_checking(self) -> bool:
        return True

    def listen(self, event: Event) -> None:
        """Collect a diagnostic, as an error if something is broken. Other problems are printed at once."""
        if not isinstance(event, Diagnostic):
            self.cli.show_problems(event)
        elif event.level != "info" or self.cli.verbose:
            self.items.append(replace(event, level="error") if event.broken else event)


def _provider_findings(host: Host, name: str, key: str) -> Iterator[Diagnostic]:
    """Report a provider that does not exist, or whose settings cannot be resolved. `key` is where it is named."""
    spec = host.providers.get(name)
    if spec is None:
        yield Diagnostic("error", f"`{key}`: there is no provider `{name}`.{did_you_mean(name, host.providers)}")
        return
    with suppress(Fault):  # a fault, such as a missing key, shows that some extension has this type
        if host.hook.provide_model(spec=spec, host=host) is None:
            types = did_you_mean(spec.type, {other.type for other in host.providers.values()} - {spec.type})
            yield Diagnostic("error", f"`providers.{name}.type`: no loaded extension has `{spec.type}`.{types}")
    try:
        if spec.plugin:
            host.bind(host.plugins[spec.plugin], ServerSpec(name, "stdio"))
        for setting, value in {"api_key": spec.api_key or "", **spec.headers, **spec.env}.items():
            host.secrets.resolve(value, setting, f"its `{setting}`")
    except Fault as fault:
        yield Diagnostic("info", f"`run` would not reach the provider `{name}` from here: {fault}")


def _model_findings(host: Host) -> Iterator[Diagnostic]:
    """Check the providers of the model and its fallbacks. A bad fallback would otherwise show only when needed."""
    agent = host.config.agent
    keys = {model.partition("/")[0]: "agent.fallback" for model in agent.fallback}
    if agent.model:
        keys[agent.model.partition("/")[0]] = "agent.model"
    else:
        yield Diagnostic("info", "no model is set, so `run` needs --model.")
    for name, key in keys.items():
        yield from _provider_findings(host, name, key)


def _costs(host: Host, tools: Mapping[str, Tool], findings: list[Diagnostic]) -> list[Json]:
    """Estimate the tokens and the money that each plugin's tools and skills add to a request."""
    texts: dict[tuple[str, str], list[str]] = defaultdict(list)
    for tool in (tool for tool in tools.values() if not tool.withheld):
        definition = {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
        texts[tool.plugin, "tools"].append(json.dumps(definition, ensure_ascii=False, separators=(",", ":")))
    for skill in (skill for skill in host.skills.values() if not skill.by_person_only):
        texts[skill.plugin, "skills"].append(f"- {skill.name}: {skill.description}\n")
    faulty = {item.plugin for item in findings if item.level == "error"}
    names = {entry.id for entry in host.plugins.values() if entry.enabled} | faulty - {""}
    tokens = {name: text_tokens("".join(texts[name, "tools"] + texts[name, "skills"])) for name in names}
    spec = declared_model(host, host.config.agent.model)
    return [
        {
            "id": name,
            "ok": name not in faulty,
            "tools": len(texts[name, "tools"]),
            "skills": len(texts[name, "skills"]),
            "tokens": tokens[name],
            "cost_usd": spec and host.hook.price_request(spec=spec, usage=Usage(tokens[name]), host=host),
        }
        for name in sorted(names)
    ]


async def _examine(host: Host, findings: list[Diagnostic], locked: bool) -> list[Json]:
    """Start every server, add what is wrong to `findings`, and return each plugin's costs."""
    try:
        tools = await host.tools()
        found = [item for items in host.hook.check(host=host, locked=locked) for item in items]
    except UsageFault:
        raise
    except Fault as fault:
        findings.append(Diagnostic("error", host.secrets.mask(str(fault))))
        return []
    has_approval = any(not hook.wrapper for hook in host.hook.approve.get_hookimpls())
    if any(tool.offered for tool in tools.values()) and not has_approval:
        findings.append(Diagnostic("error", "no approval extension is loaded, so no tool can run."))
    found += [item for entry in host.plugins.values() if entry.enabled for item in content_diagnostics(entry.plugin)]
    findings += host.secrets.mask([*found, *_model_findings(host)])
    return [plugin | {"review": await _review(host, plugin["id"], tools)} for plugin in _costs(host, tools, findings)]


async def _review(host: Host, plugin: str, tools: Mapping[str, Tool]) -> dict[str, str]:
    """Return a plugin's review, with the tools that its servers offer now."""
    review = await review_of(host, host.plugins[plugin]) if plugin in host.plugins else {}
    offered = [tool.own_name for tool in tools.values() if tool.plugin == plugin and tool.server and not tool.withheld]
    return review | {"tools": tool_names_text(offered)} if "tools" in review else review


def _total_cells(plugins: list[Json]) -> list[str]:
    """Add up these plugins' tools, skills, tokens and cost, as the cells of a table row."""
    counts = [str(sum(plugin[key] for plugin in plugins)) for key in ("tools", "skills", "tokens")]
    costs = [plugin["cost_usd"] for plugin in plugins]
    return [*counts, "unknown" if None in costs else cost_text(sum(costs))]


def _print_report(plugins: list[Json], findings: list[Diagnostic]) -> None:
    rows = [[plugin["id"], "ok" if plugin["ok"] else "FAULT", *_total_cells([plugin])] for plugin in plugins]
    if len(rows) > 1:
        rows.append(["(all)", "", *_total_cells(plugins)])
    if rows:
        echo_table(("PLUGIN", "STATE", "TOOLS", "SKILLS", "TOKENS (ESTIMATED)", "COST A REQUEST"), rows, "")
    for plugin in (plugin for plugin in plugins if plugin["review"]):
        echo("\n".join(["", plugin["id"], *(f"  {label:<9}{line}" for label, line in plugin["review"].items())]))
    for item in findings:
        notice(f"{item.label}: {item}")


@click.command("check")
@json_option
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option("--locked", is_flag=True, help="Fail also where agent.lock is missing, or pins no tools.")
@host_command
async def check(cli: CommandLine, as_json: bool, strict: bool, locked: bool) -> int:
    """Start every server, and report faults, drift from agent.lock, and what each plugin costs and can reach.

    No model is contacted, and no model key is needed.
    """
    findings = _Findings(cli)
    async with cli.host(listener=findings.listen, extensions=[findings], refresh=True, keep_going=True) as host:
        plugins = await _examine(host, findings.items, locked)
    faults = sum(item.level == "error" or (strict and item.level == "warning") for item in findings.items)
    if as_json:
        keys = ("level", "plugin", "path", "message")
        listed = [{key: getattr(finding, key) for key in keys} for finding in findings.items]
        echo_json({"ok": not faults, "plugins": plugins, "diagnostics": listed})
    else:
        _print_report(plugins, findings.items)
        echo(f"The check found {count_text(faults, 'fault')}." if faults else "The check passed.")
    return int(faults > 0)
