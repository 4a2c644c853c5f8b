"""Runs the commands that references name, and keeps what they print in memory until it is old or refused."""

import os
import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import anyio

from agenthost.builtin_plugins.support.json_data import load_json
from agenthost.builtin_plugins.support.platforms import describe_exit
from agenthost.builtin_plugins.support.processes import Capture, base_environment, run_process
from agenthost.hookspecs import Fault, mask_for

DEADLINE_SECONDS = 60
MAX_OUTPUT_BYTES = 64 << 10
MAX_ERROR_BYTES = 2000
_TOKEN_KEYS = ("accessToken", "access_token", "token")  # as az, OAuth and gcloud name it in JSON


def _value_in(output: str) -> str:
    """Return what a command printed, or just the token if it printed one as JSON."""
    with suppress(ValueError):
        data = load_json(output)
        if isinstance(data, str):  # from `az --query accessToken`
            return data
        if isinstance(data, dict) and "refresh_token" not in data:  # with one, it is a login file, and wanted whole
            return next((data[key] for key in _TOKEN_KEYS if isinstance(data.get(key), str)), output)
    return output


class SecretCommand:
    """One command, and the values that it has printed."""

    def __init__(self, words: tuple[str, ...], folder: Path) -> None:
        self._words, self._folder = words, folder
        self.values: list[str] = []  # the current one is last
        self._fetched_at = 0.0
        self._runs = 0
        self._fault: Fault | None = None  # of the latest run
        self._lock = anyio.Lock()

    def is_older_than(self, seconds: float) -> bool:
        return time.time() - self._fetched_at >= seconds  # the monotonic clock stops while a laptop sleeps

    def current(self) -> str:
        """Return the latest value. If there is none, block while the command runs, for a caller that cannot await."""
        if not self.values:
            with ThreadPoolExecutor(1) as thread:
                self._keep(thread.submit(anyio.run, self._run).result())
        return self.values[-1]

    async def fetch(self) -> None:
        """Get a new value, or raise `Fault`. Those who call while the command is running share its outcome."""
        runs_before = self._runs
        async with self._lock:
            if self._runs == runs_before:
                try:
                    self._keep(await self._run())
                except Fault as fault:
                    self._fault, self._fetched_at = fault, time.time()
                self._runs += 1
        if self._fault:
            raise Fault(str(self._fault))

    def _keep(self, value: str) -> None:
        self.values = [*(earlier for earlier in self.values if earlier != value), value]
        self._fault, self._fetched_at = None, time.time()

    async def _run(self) -> str:
        """Run the command and return its value. Its standard output is never shown, even in an error."""
        output, errors = Capture(head=MAX_OUTPUT_BYTES), Capture(head=MAX_ERROR_BYTES)
        line = shlex.join(self._words)

        def add_output(chunk: bytes) -> None:
            output.add(chunk)
            if output.dropped:
                raise Fault(f"it printed over {MAX_OUTPUT_BYTES >> 10} KiB. It should print only the value.")

        try:
            status = await run_process(
                [os.path.expanduser(word) if word.startswith("~/") else word for word in self._words],
                env=os.environ | base_environment(),  # login tools find their profile and session in any variable
                cwd=str(self._folder),
                on_output=add_output,
                on_errors=errors.add,
                timeout=DEADLINE_SECONDS,
                terminal=True,
            )
        except Fault as fault:
            advice = 'No shell is used, so give each word on its own, as in ["op", "read", "…"].'
            raise Fault(f"`{line}` failed: {str(fault).replace('Put its arguments in `args`.', advice)}") from None
        value = _value_in(output.text().removeprefix("\ufeff").replace("\r\n", "\n").strip())
        if status == 0 and value:
            return value
        if status is None:
            outcome = f"did not finish within {DEADLINE_SECONDS} s"
        else:
            outcome = describe_exit(status) if status else "printed nothing"
        said = errors.text().replace(value, mask_for("output")) if value else errors.text()
        lines = said.splitlines()[: -1 if errors.dropped else None]  # a line that was cut may hold half of a secret
        details = "".join(f"\n  {each}" for each in lines if each.strip())
        raise Fault(f"`{line}` {outcome}. Run it yourself, and log in if it asks.{details}")
