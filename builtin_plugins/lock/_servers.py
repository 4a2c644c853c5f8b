"""Adds `[servers]` tables for `add` and `import`: moves their secrets out, shows them, and locks packages and tools."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from agenthost.builtin_plugins.lock._commands import describe_plugin, require_agreement, show_lines
from agenthost.builtin_plugins.lock._packages import managers
from agenthost.builtin_plugins.lock._packages.lockable import lockable_servers
from agenthost.builtin_plugins.lock._packages.locking import Plan
from agenthost.builtin_plugins.lock._pinning import pin_tools
from agenthost.builtin_plugins.lock._sandboxes import proposed_sandbox
from agenthost.builtin_plugins.support.config_edits import extend_list, set_key
from agenthost.builtin_plugins.support.sources import variable_name
from agenthost.hookspecs import Fault, Host, Json, PluginEntry, Reference, Secrets, UsageFault
from agenthost.host import is_valid_id, notice

_LAUNCHERS = r"(?i)(.*[/\\])?(npx|uvx|bunx|pnpx)(\.\w+)?"
_GENERIC = r"(?i)((api|access|auth|secret|bearer)_?)?(key|token|secret|password)"


def _entries_for(host: Host, tables: Mapping[str, Json]) -> dict[str, PluginEntry]:
    """Return the entries that these `[servers]` tables will have once they are in agent.toml."""
    with host.variant({"team": {"servers": tables, "discovery": {"roots": []}}, "local": {}, "user": {}}) as project:
        return {name: project.plugins[name] for name in tables}


def is_same_server(existing: Json | None, table: Json) -> bool:
    """Tell whether adding this table could have made an existing one, which may have been given a sandbox."""
    return existing is not None and {key: value for key, value in existing.items() if key != "sandbox"} == table


def _with_moved_values(value: Any, moved: Mapping[str, str]) -> Any:
    """Put the secrets that were just taken out of a table back as defaults, since one may hold a host's name."""
    if isinstance(value, list):
        return [_with_moved_values(item, moved) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("env"), str):
        return value | {"default": moved[value["env"]]} if value["env"] in moved else value
    return {key: _with_moved_values(item, moved) for key, item in value.items()}


def _check_id(host: Host, name: str, table: Json) -> None:
    """Raise `Fault` if an id is invalid or taken. The same table may be added again, to lock what is unlocked."""
    if not is_valid_id(name):
        raise UsageFault(f"`{name}` is not a usable id. Use letters, digits, '.', '-' and single '_'.")
    is_taken = name in host.plugins or name in host.config.plugins
    if is_taken and not is_same_server(host.config.data.get("servers", {}).get(name), table):
        raise Fault(f"the id `{name}` is taken. Choose another with `--as ID`, or run `agenthost remove {name}` first.")


async def add_servers(
    host: Host,
    tables: Mapping[str, Json],
    *,
    yes: bool,
    sandbox: bool | None,
    moved: Sequence["MovedSecret"],
    lock: bool = True,
    allow_scripts: bool = False,
    must_resolve: bool = False,
    deny: Sequence[str] = (),
) -> None:
    """Show new `[servers]` tables, ask for consent, and write them. With `lock`, pin their packages and tools too.

    A server whose packages cannot be locked is added with a warning, unless `must_resolve` is set. The rules in `deny`
    are added to `[tools] deny` in the same edit. `sandbox` is as `proposed_sandbox` takes it.
    """
    await host.require_trust()
    for name, table in tables.items():
        _check_id(host, name, table)
    tables = await _with_sandboxes(host, tables, sandbox, moved)
    entries = _entries_for(host, tables)
    for name, entry in entries.items():
        lines = (f"  {line}" for line in describe_plugin(host, entry))
        show_lines([f"{name} (server{'' if entry.enabled else ', off'})", *lines])
    show_lines([f"denies {rule}" for rule in deny])
    names = ", ".join(tables)
    await require_agreement(host, f"Add {names}?", yes)
    plan = Plan(host, allow_scripts=allow_scripts, may_ask=not yes)
    if lock:
        tables = await _lock_packages(host, plan, tables, [entry for entry in entries.values() if entry.enabled])
    if must_resolve:
        plan.require_success()
    with host.editing() as document:
        for name, table in tables.items():
            if name in document.get("servers", {}) and name not in host.config.servers:
                raise Fault(f"another command has just added `{name}`. Nothing was changed; run this one again.")
            for key, value in table.items():
                set_key(document, ("servers", name, key), value)
        extend_list(document, ("tools", "deny"), deny)
    show_lines(plan.describe())
    plan.save()
    notice(f"Added {names} in {host.config.path}")
    plan.warn_of_failures()
    # A server whose packages failed is not started: its launcher would run install scripts without asking.
    to_start = [name for name, entry in entries.items() if entry.enabled and name not in plan.failures]
    if lock and to_start:
        await pin_tools(host, to_start)


async def _with_sandboxes(
    host: Host, tables: Mapping[str, Json], wanted: bool | None, moved: Sequence["MovedSecret"]
) -> dict[str, Json]:
    """Return the tables with a sandbox for each local server. One that exists already gets it only if `wanted`."""
    secrets, known = {each.variable: each.secret for each in moved}, host.config.data.get("servers", {})
    entries = _entries_for(host, {name: _with_moved_values(table, secrets) for name, table in tables.items()})
    local = {name: entry for name, entry in entries.items() if entry.runs_commands}
    confined = dict(tables)
    for name, entry in (local or entries).items():  # --sandbox is refused if all of them are remote
        is_open = name not in known or (wanted and "sandbox" not in known[name])
        if is_open and (sandbox := await proposed_sandbox(host, entry, wanted)):
            confined[name] = {**tables[name], "sandbox": sandbox}
    return confined


async def _lock_packages(
    host: Host, plan: Plan, tables: Mapping[str, Json], entries: list[PluginEntry]
) -> dict[str, Json]:
    """Lock and install the servers' packages, and return the tables.

    If a Python package's only program has another name than the package, its table is changed to name that program.
    """
    for entry in entries:
        await plan.resolve(entry)
    await plan.install()
    complete = dict(tables)
    installed = [server for entry in entries for server in lockable_servers(host, entry) if server.key in plan.folders]
    for server in installed:
        request, table = server.request, tables[server.key]
        name, listed = managers.list_programs(request, plan.folders[server.key])
        if request.installer == "uv" and not request.program and len(listed) == 1 and name not in listed:
            args = list(table["args"])
            place = len(args) - len(request.args) - 1
            args[place : place + 1] = ["--from", args[place], listed[0]]
            complete[server.key] = {**table, "args": args}
            show_lines([f"{server.key}: its program is called {listed[0]}"])
        else:
            with plan.recording_failure(server.key):
                managers.program_path(request, plan.folders[server.key])
    return complete


class MovedSecret(NamedTuple):
    """A secret that was taken out of a table, and the variable that now stands for it."""

    variable: str
    secret: str
    place: str  # such as "the secret within the header X-Key"

    def advice(self) -> str:
        """Tell the user which variable to set, and whether it has the right value already."""
        now = os.environ.get(self.variable)
        state = "" if not now else " It has that value now." if now == self.secret else " It has another value now."
        return f"set {self.variable} to {self.place}.{state}"


class SecretMover:
    """Replaces literal secrets with references to variables. Two different secrets never get the same variable.

    A doubtful value counts as a secret.
    """

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self.moved: list[MovedSecret] = []

    def _choose_variable(self, names: Sequence[str], secret: str) -> str:
        """Return the first of the names that no other secret has, or else a numbered one."""
        taken = {moved.variable for moved in self.moved if moved.secret != secret}
        numbered = (f"{names[-1]}_{number}" for number in range(2, len(taken) + 3))
        return next(name for name in (*names, *numbered) if name not in taken)

    def _clean_value(self, value: Any, name: str, variables: Sequence[str], place: str, *, whole: bool = False) -> Any:
        """Replace the secret in a value, if it has one, with a reference. With `whole`, replace the entire value."""
        if isinstance(value, dict):
            if any(self._secrets.find(each, value.get("default", "")) for each in (name, value.get("env", ""))):
                self.moved.append(MovedSecret(value["env"], value["default"], f"the default of {place}"))
                value = {key: item for key, item in value.items() if key != "default"}
            if not any(self._secrets.find("", value.get(key, "").strip()) for key in ("prefix", "suffix")):
                return value
            value = str(Reference(**value))
            span: tuple[int, int] | None = (0, len(value))
        else:
            span = self._secrets.find(name, value)
        if span is None:
            return value
        start, end = (0, len(value)) if whole else span
        variable = self._choose_variable(variables, value[start:end])
        part = "what was given as" if value[start:end] == value else "the secret within"
        self.moved.append(MovedSecret(variable, value[start:end], f"{part} {place}"))
        reference = {"env": variable, "prefix": value[:start], "suffix": value[end:]}
        return {key: item for key, item in reference.items() if item}

    def _clean_arguments(self, id: str, command: str, args: Sequence[Any]) -> list[Any]:
        """Replace the secrets in a command line. Each argument is judged together with the option before it."""
        kept = []
        is_launchers = bool(re.fullmatch(_LAUNCHERS, command))  # options before the package belong to npx or uvx
        for position, arg in enumerate(args):
            previous = args[position - 1] if position else ""
            text = arg if isinstance(arg, str) else ""
            is_option = isinstance(previous, str) and re.fullmatch(r"--?(?!-?no-)[\w-]+", previous)
            is_passed_on = previous in ("-e", "--env") and "=" not in text  # docker's way to name a variable
            option = previous if is_option and not re.match(r"--|-\w$", text) and not is_passed_on else ""
            if is_launchers and option == "-p":  # a package, or a version of Python
                option = ""
            elif not text.startswith("-"):
                is_launchers = False
            label = re.match(r"([\w.-]{2,40})(=|:(?!//))", text)
            word = label[1] if label and not self._secrets.find("", label[1]) else option if option[:2] == "--" else ""
            variable = variable_name(id, word or ("URL" if "://" in text else "SECRET"))
            kept.append(self._clean_value(arg, option, [variable], f"argument {position + 1} of `{id}`"))
        return kept

    def table(self, id: str, table: Json) -> Json:
        """Return a copy of a server's table that has references in place of its secrets."""
        table = dict(table)
        if "url" in table:
            table["url"] = self._clean_value(table["url"], "url", [variable_name(id, "KEY")], f"the URL of `{id}`")
        if "args" in table:
            table["args"] = self._clean_arguments(id, table.get("command", ""), table["args"])
        for name, value in table.get("env", {}).items():
            own = [name] if name.isidentifier() and not re.fullmatch(_GENERIC, name) else []
            moved = self._clean_value(value, name, [*own, variable_name(id, name)], f"{name} of `{id}`", whole=True)
            table["env"] = table["env"] | {name: moved}
        for name, value in table.get("headers", {}).items():
            word = "TOKEN" if name.lower() == "authorization" else re.sub("(?i)^x-", "", name)
            moved = self._clean_value(value, name, [variable_name(id, word)], f"the header {name} of `{id}`")
            table["headers"] = table["headers"] | {name: moved}
        return table
