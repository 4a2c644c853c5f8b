"""Run cases in one of four ways: replayed, replayed with real tools, live, or live and recorded."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from agenthost.builtin_plugins.commands.testing import setup
from agenthost.builtin_plugins.commands.testing.cases import Case
from agenthost.builtin_plugins.commands.testing.differences import content_text
from agenthost.builtin_plugins.commands.testing.player import RERUN_KINDS, Player
from agenthost.builtin_plugins.commands.testing.portable import Normalizer, find_recorded_paths, map_texts
from agenthost.builtin_plugins.commands.testing.recorder import Recorder, WatchedPerson
from agenthost.builtin_plugins.commands.testing.recording import Recording, write_recording
from agenthost.builtin_plugins.commands.testing.results import Attempt, Result, summarise_trial
from agenthost.builtin_plugins.commands.testing.running import run_concurrently, run_trial
from agenthost.builtin_plugins.commands.testing.setup import team_config
from agenthost.builtin_plugins.commands.testing.stand_ins import StandIns, plugin_copies
from agenthost.builtin_plugins.commands.testing.trials import Trial
from agenthost.builtin_plugins.support.plugins import HOOK_EVENTS
from agenthost.builtin_plugins.support.runs import NoHistory
from agenthost.hookspecs import Config, Fault, Host, Listener, Options, Person, Tool
from agenthost.host import explain, open_host


@dataclass
class Entry:
    """A case to run, with its result and its recording."""

    case: Case
    result: Result
    recording: Recording | None = None


@dataclass
class Suite:
    """Runs cases against the team's agent, and calls `on_result` as each one ends."""

    own: Config  # includes the person's own files, and must be trusted before anything real runs
    options: Options
    jobs: int
    person: Person | None = None
    listener: Listener | None = None
    on_result: Callable[[Result], None] = lambda result: None
    _disabled: list[str] | None = None  # the extensions that are off in a replay

    @cached_property
    def _team(self) -> Config:
        return team_config(self.own.path, with_credentials=False)

    @asynccontextmanager
    async def _real_host(self, extension: type[Recorder]) -> AsyncIterator[Host]:
        """Open a host with every server started, so that no test relies on cached tools or lacks a server."""
        options = replace(self.options, refresh=True, stand_in_model=extension is Player)
        config = team_config(self.own.path, with_credentials=True)
        extensions = [extension(self._team, self.own), NoHistory()]
        person = self.person and WatchedPerson(self.person)
        async with open_host(
            config, options=options, extensions=extensions, person=person, listener=self.listener
        ) as host:
            if not options.stand_in_model:
                await host.use_model()
            await host.start()
            for key in setup.server_keys(host):
                if key not in host.servers or host.servers[key].state != "ready":
                    raise Fault(f"No case ran, because the server `{key}` did not start. See `agenthost check`.")
            yield host

    @asynccontextmanager
    async def _replaying_host(self, recordings: Sequence[Recording]) -> AsyncIterator[Host]:
        """Open a host that starts no server and no model."""
        team = self._team
        if self._disabled is None:
            async with open_host(team, options=Options(only_pinned=True)) as host:
                self._disabled = [*team.extensions.get("disable", ()), *host.hook.disable_in_replay()]
        async with open_host(
            replace(team, extensions=team.extensions | {"disable": self._disabled}),
            # --yes is for real calls. Here it would hide that a call has lost its `allow`.
            options=replace(self.options, yes=False, stand_in_model=True, stand_in_tools=True),
            extensions=[Player(team, team, has_real_tools=False), StandIns(recordings), NoHistory()],
            listener=self.listener,
        ) as host:
            await host.require_trust()  # which asks nothing here, and learns the secrets to mask
            yield host

    async def _play(self, host: Host, case: Case, recording: Recording) -> Trial:
        normalizer = host.shared(Normalizer)
        if recording.spelled_out:
            normalizer = Normalizer(host, find_recorded_paths(_source_texts(host, case), recording.spelled_out))
        trial = Trial(host, case, normalizer, normalizer.fill_placeholders(recording))
        changes = setup.changes_since(recording, host, normalizer)
        # --live-tools exists to try such changes, so there they are notes. A replay goes on, to show their effects.
        (trial.stale if host.options.stand_in_tools else trial.notes).extend(changes)
        model = host.options.model or host.config.agent.model or recording.conversation.turns[0].model
        await run_trial(host, trial, model)
        if host.options.stand_in_tools and (missing := setup.servers_missing_from_lock(recording, host)):
            # The replay has found all of their tools gone, which would only mislead.
            cause = "agent.lock lacks some tools of `{}`, as when `only_tools` has grown. Run `agenthost lock`."
            trial.stale[:] = [*changes, *map(cause.format, missing)]
        return trial

    async def _play_all(self, host: Host, entries: Sequence[Entry], done: Callable[[Entry, Attempt], None]) -> None:
        async def play(entry: Entry) -> None:
            assert entry.recording
            trial = await self._play(host, entry.case, entry.recording)
            entry.result.notes += [note for note in trial.notes if note not in entry.result.notes]
            done(entry, summarise_trial(trial, host.secrets))

        await run_concurrently(entries, play, self.jobs)

    async def _replay(self, entries: Sequence[Entry], done: Callable[[Entry, Attempt], None]) -> None:
        """Replay the cases, with one host for all whose recordings agree on the unpinned servers' tools."""
        groups = defaultdict(list)
        for entry in entries:
            assert entry.recording
            groups[entry.recording.model_dump_json(include={"unpinned", "knows_repository"})].append(entry)
        for group in groups.values():
            async with self._replaying_host([entry.recording for entry in group if entry.recording]) as host:
                await self._play_all(host, group, done)

    def _finish(self, entry: Entry, attempt: Attempt) -> None:
        entry.result.attempts.append(attempt)
        self.on_result(entry.result)

    async def replay(self, entries: Sequence[Entry]) -> None:
        await self._replay(entries, self._finish)

    async def replay_with_tools(self, entries: Sequence[Entry]) -> None:
        async with self._real_host(Player) as host:
            await self._play_all(host, entries, self._finish)

    async def run_live(self, entries: Sequence[Entry], repeat: int) -> None:
        async with self._real_host(Recorder) as host:

            async def run(entry: Entry) -> None:
                await _run_for_real(host, entry)
                if len(entry.result.attempts) == repeat:
                    self.on_result(entry.result)

            await run_concurrently([entry for entry in entries for _ in range(repeat)], run, self.jobs)

    async def record(self, entries: Sequence[Entry]) -> None:
        """Run each case for real, and save its recording if that replays."""
        replayer = Suite(self.own, self.options, 1)
        async with self._real_host(Recorder) as host:
            described, unpinned = setup.describe(host), setup.unpinned_servers(host)
            digests, tools = setup.program_digests(host), await host.tools()
            loose = [key for key in unpinned if not host.hook.pinned_tools(server=host.servers[key], host=host)]
            if loose:
                names = ", ".join(f"`{key}`" for key in loose)
                host.warn(f"a replay cannot tell when the tools of {names} change. Pin them with `agenthost lock`.")

            async def record(entry: Entry) -> None:
                trial = await _run_for_real(host, entry)
                if trial.answer is None or (trial.problems and entry.case.recording.exists()):
                    kept = ", and the old recording is kept" if entry.case.recording.exists() else ""
                    entry.result.notes.append(f"Nothing was saved{kept}.")
                else:
                    recording = Recording(
                        conversation=trial.transcript,
                        setup=described,
                        tools=dict(sorted(trial.tools.items())),
                        unpinned=unpinned,
                        plugins=plugin_copies(host, entry.case.prompts, trial.agents),
                        spelled_out=trial.normalizer.fingerprints(_source_texts(host, entry.case)),
                        withheld=sorted(name for name, tool in tools.items() if tool.withheld and not tool.plugin),
                        hook_events=list(HOOK_EVENTS),
                        knows_repository=True,
                        programs=digests,
                    )
                    entry.recording = map_texts(recording, trial.normalizer.make_portable)
                    entry.recording.wording = trial.authorship.wording_in(_mixed_texts(entry.recording, tools))
                    await replayer._replay([entry], _save_if_replayed)
                self.on_result(entry.result)

            await run_concurrently(entries, record, self.jobs)


async def _run_for_real(host: Host, entry: Entry) -> Trial:
    trial = Trial(host, entry.case, host.shared(Normalizer))
    await run_trial(host, trial)
    entry.result.notes = trial.notes
    entry.result.attempts.append(summarise_trial(trial, host.secrets))
    return trial


def _source_texts(host: Host, case: Case) -> str:
    """Join the texts of the agent's files and the case's prompts."""
    return "\n".join([host.shared(setup.agent_file_texts), *case.prompts])


def _mixed_texts(recording: Recording, tools: Mapping[str, Tool]) -> Iterator[str]:
    """Yield the recorded texts that mix agenthost's wording with the user's, and that a replay rebuilds."""
    for turn in recording.conversation.all_turns():
        yield from (turn.system or "", *map(content_text, turn.user))
        for call in turn.calls:
            is_rerun = call.name in tools and tools[call.name].kind in RERUN_KINDS
            if is_rerun and call.result and not (call.conversation or call.result.is_error):
                yield content_text(call.result)
    for name, definition in recording.tools.items():
        if name in tools and not tools[name].plugin:
            yield definition.description


def _save_if_replayed(entry: Entry, replayed: Attempt) -> None:
    """Write the entry's recording, unless its trial replay was stale or ended early."""
    assert entry.recording
    if replayed.stale or replayed.answer is None:
        causes = replayed.stale or replayed.problems
        entry.result.error = "\n".join(["Nothing was saved, because this run would not replay.", *causes])
        return
    if replayed.problems and entry.result.status == "passed":  # as where a price is only in a person's own file
        entry.result.error = "\n".join(["The run passed and is recorded, but its replay fails.", *replayed.problems])
    try:
        write_recording(entry.case.recording, entry.recording)
    except (Fault, OSError) as error:
        entry.result.error = f"Nothing was saved: {explain(error)}"
