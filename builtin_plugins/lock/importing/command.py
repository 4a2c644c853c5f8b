"""The `import` command."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

import click

from agenthost.builtin_plugins.lock._commands import note_if_no_project, open_installing_host, show_lines, yes_option
from agenthost.builtin_plugins.lock._sandboxes import sandbox_option
from agenthost.builtin_plugins.lock._servers import SecretMover, add_servers, is_same_server
from agenthost.builtin_plugins.lock.importing.entries import Converted, convert
from agenthost.builtin_plugins.lock.importing.files import Entry, HostFile, in_effect, read_file, usual_files
from agenthost.builtin_plugins.lock.importing.permissions import SETTINGS_FILES, allowed_in, import_allow
from agenthost.builtin_plugins.support.sources import prefix_errors
from agenthost.hookspecs import Fault, Host, Json, UsageFault
from agenthost.host import CommandLine, did_you_mean, host_command, is_valid_id, notice

MAX_SERVERS = 500


def _id_for(name: str) -> str:
    if is_valid_id(name):
        return name
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return "-".join(re.findall("[a-z0-9]+", plain.lower()))[:100].rstrip("-") or "server"


class _ImportPlan:
    """Collects the server tables to add, from any number of files."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.tables: dict[str, Json] = {}
        self.deny: list[str] = []
        self.notes: list[str] = []
        self.secrets = SecretMover(host.secrets)
        self.has_failures = False

    def add(self, entries: Iterable[Entry]) -> None:
        """Convert the servers and give each a free id, or note why one is skipped."""
        converted = [(entry, result) for entry in entries if (result := self._convert(entry))]
        existing = self._host.config.layers.get("team", {}).get("servers", {})
        tables = [result.table for _, result in converted]
        unmatched = {id for id, table in existing.items() if not any(is_same_server(table, each) for each in tables)}
        for entry, result in converted:
            self._place(entry, result, existing | self.tables, unmatched)

    def _convert(self, entry: Entry) -> Converted | None:
        id = _id_for(entry.name)
        try:
            converted = convert(id, entry, self._host.config.project, self._host.secrets)
        except Fault as fault:
            self.notes.append(f"warning: `{entry.name}` is left out: {fault}")
            self.has_failures = True
            return None
        converted.table = self.secrets.table(id, converted.table)
        return converted

    def _place(self, entry: Entry, converted: Converted, known: Json, unmatched: set[str]) -> None:
        """Give one server a free id and add it, or note why it is skipped.

        `unmatched` has the ids of the servers in agent.toml whose settings differ from those of every imported one.
        """
        config, wanted, table = self._host.config, _id_for(entry.name), converted.table
        taken = {*known, *self._host.plugins, *config.plugins}
        ids = (wanted if number == 1 else f"{wanted[:120]}-{number}" for number in count(1))
        id = next(id for id in ids if id not in taken or is_same_server(known.get(id), table))
        if id in known:
            self.notes.append(f"note: `{entry.name}` is there already, as `{id}`.")
            return
        if wanted in unmatched:
            # It may be the same server, edited here or there. A second copy would escape the rules for the first.
            self.notes.append(
                f"warning: `{entry.name}` is left out: {config.path.name} has `{wanted}`, with other settings. To take "
                f"this one, run `agenthost remove {wanted}`, or rename that table, and import again."
            )
            return
        if id != entry.name:
            why = "is taken" if wanted in taken else "is not a usable id"
            self.notes.append(f"note: the name `{entry.name}` {why}, so it becomes `{id}`.")
        self.tables[id] = table
        self.deny += [f"{id}__{tool}" for tool in converted.denied]
        self.notes += [f"note: {id}: {note}" for note in dict.fromkeys(converted.notes)]

    def variables_to_set(self) -> list[str]:
        """Return a line of advice for each variable that does not have its value yet."""
        needed = dict.fromkeys(name for table in self.tables.values() for name in _required_variables(table))
        moved = {moved.variable: moved for moved in self.secrets.moved if moved.variable in needed}
        unset = [name for name in needed if name not in moved and not os.environ.get(name)]
        wrong = [item for item in moved.values() if os.environ.get(item.variable) != item.secret]
        return [*(f"  {item.advice()}" for item in wrong), *(f"  set {name}." for name in unset)]


async def _choose_files(host: Host, *, yes: bool, all_projects: bool, may_be_none: bool) -> list[HostFile]:
    """Find other hosts' files in the usual places, and let the user choose among them."""
    found = []
    for path in usual_files(host.config.project):
        try:
            found.append(read_file(path, host.config.project, all_projects=all_projects))
        except Fault as fault:
            host.warn(f"{path}: {fault}")
    show_lines([f"note: {note}" for file in found if not file.entries for note in file.notes])
    found = [file for file in found if file.entries]
    if not (found or may_be_none):
        raise Fault(
            "No servers of Claude Code, Claude Desktop, Codex, Cursor or VS Code were found in the usual places. "
            "Name the file: `agenthost import FILE`."
        )
    show_lines([f"{file.path}: {', '.join(entry.name for entry in file.entries)}" for file in found])
    if yes or len(found) <= 1:
        return found
    if host.person is None:
        raise UsageFault("Nothing was changed. Name one with `agenthost import FILE`, or take them all with --yes.")
    return [file for file in found if await host.person.choose(f"Look at {file.path}?", ("yes", "no")) == "yes"]


def _read_named_file(host: Host, path: Path, *, all_projects: bool) -> HostFile:
    with prefix_errors(str(path)):
        file = read_file(Path(os.path.expanduser(path)), host.config.project, all_projects=all_projects)
        if not file.entries:
            show_lines([f"note: {note}" for note in file.notes])
            raise Fault("it has no MCP servers for this project, under `mcpServers`, `mcp_servers` or `servers`.")
    return file


def _select_entries(files: Sequence[HostFile], only: Sequence[str]) -> list[Entry]:
    """Return the files' servers, or only those that --only names."""
    entries = [entry for file in files for entry in file.entries]
    names = [entry.name for entry in entries]
    for name in only:
        if name not in names:
            raise UsageFault(f"There is no server `{name}` to import.{did_you_mean(name, names)}")
    entries = [entry for entry in entries if not only or entry.name in only]
    if len(entries) > MAX_SERVERS:
        raise UsageFault(f"That is more than {MAX_SERVERS} servers. Choose some with --only.")
    return entries


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path), required=False)
@click.option("--only", multiple=True, metavar="NAME", help="Take just this server. May be repeated.")
@click.option("--all-projects", is_flag=True, help="From ~/.claude.json, take the servers of other projects too.")
@click.option("--no-lock", is_flag=True, help="Only write the tables: resolve no package, and start no server.")
@sandbox_option
@yes_option
@host_command
async def import_servers(
    cli: CommandLine,
    file: Path | None,
    only: tuple[str, ...],
    all_projects: bool,
    no_lock: bool,
    sandbox: bool | None,
    yes: bool,
) -> None:
    """Bring over the MCP servers of Claude Code, Claude Desktop, Codex, Cursor or VS Code, after showing them.

    With no FILE, it offers those that it finds. A secret becomes a reference to a variable, which you then set.
    It also offers the `allow` rules of the project's .claude/settings.json.
    """
    async with open_installing_host(cli) as host:
        await host.require_trust()
        note_if_no_project(host)
        is_settings = file and file.name in SETTINGS_FILES and file.absolute().parent.name == ".claude"
        usual = [] if file or only else [host.config.workspace_root / ".claude" / name for name in SETTINGS_FILES]
        settings = [each for each in ([file] if file and is_settings else usual) if allowed_in(each)]
        if file:
            files = [] if settings else [_read_named_file(host, file, all_projects=all_projects)]
        else:
            files = await _choose_files(host, yes=yes, all_projects=all_projects, may_be_none=bool(settings))
        plan = _ImportPlan(host)
        notes = [note for each in files for note in each.notes]
        plan.add(in_effect(_select_entries(files, only), notes))
        for moved in plan.secrets.moved:
            host.secrets.add(moved.secret, moved.variable)
        show_lines(host.secrets.mask([*(f"note: {note}" for note in dict.fromkeys(notes)), *plan.notes]))
        if plan.tables:
            await add_servers(
                host, plan.tables, yes=yes, sandbox=sandbox, moved=plan.secrets.moved, lock=not no_lock, deny=plan.deny
            )
        elif plan.has_failures:
            raise Fault("Nothing was imported. Correct the above, and try again.")
        elif not settings:
            notice("Nothing new to import.")
        for each in settings:
            await import_allow(host, each, {*host.config.servers, *plan.tables}, yes=yes)
        if advice := plan.variables_to_set():
            show_lines(["Before these servers can start:", *advice, "Then run `agenthost lock`."])


def _required_variables(table: Json) -> list[str]:
    """Return the variables that a `[servers]` table reads, and has no default for."""
    values = [table.get("url"), *table.get("args", ()), *table.get("env", {}).values()]
    values += table.get("headers", {}).values()
    return list(dict.fromkeys(value["env"] for value in values if isinstance(value, dict) and "default" not in value))
