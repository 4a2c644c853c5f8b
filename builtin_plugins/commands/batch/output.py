"""The output file, and the folder beside it that says which batch it belongs to."""

import json
import os
from pathlib import Path

from agenthost.builtin_plugins.commands.batch.index import RowIndex
from agenthost.builtin_plugins.commands.batch.plan import SchemaFile, differences, digest
from agenthost.builtin_plugins.commands.batch.rows import Row
from agenthost.builtin_plugins.support.platforms import try_lock
from agenthost.hookspecs import Fault, Json, UsageFault
from agenthost.host import explain, private_folder, write_atomically

VERSION = 1


class Output:
    """The queue holds every result, so a line that a kill or a full disk lost is written again."""

    def __init__(self, path: Path) -> None:
        self.path, self.folder = path, path.with_name(f"{path.name}.batch")
        self._record = self.folder / "batch.json"
        self._start_over = f"To start over, give another -o, or delete {path} and {self.folder}."
        self.done = self.failed = 0
        self.cost, self.has_unpriced = 0.0, False
        self.is_new = not self._record.exists()
        if path.exists() and not path.is_file():
            raise UsageFault(f"{path} is not a regular file, so a batch could not resume from it. Give another -o.")
        if self.is_new and path.exists() and path.stat().st_size:
            raise UsageFault(f"{path} exists, and no batch has its state in {self.folder}. Give another -o.")
        try:
            private_folder(self.folder)
            (self.folder / ".gitignore").write_text("*\n", encoding="utf-8")
            self._lock = (self.folder / "lock").open("ab")
        except OSError as error:
            raise UsageFault(f"{explain(error)}. Give another -o.") from None
        if not try_lock(self._lock.fileno()):
            self._lock.close()
            raise Fault(f"Another `agenthost batch` is writing {path}. Wait for it, or help it with a worker.")

    def record_for(
        self, index: RowIndex, agent: Json, schema: SchemaFile | None, retry_failed: bool, allow_changed_agent: bool
    ) -> Json:
        """What the batch is made of. Refuses to go on with one that was made of something else."""
        agent = agent | {"--schema": digest(schema and json.loads(schema["text"]))}
        rows = {"input": index.digest(without=set(index.unreadable)), "unreadable": index.unreadable}
        record = {"version": VERSION, "id": os.urandom(6).hex(), "agent": agent, **rows}
        if self.is_new:
            return record
        try:
            earlier = json.loads(self._record.read_bytes())
            if earlier["version"] > VERSION:
                raise Fault(f"{self._record} has format version {earlier['version']}. Upgrade agenthost to read it.")
            id, changed = earlier["id"], differences(agent, earlier["agent"])
            has_same_rows = earlier["input"] == record["input"]
            is_corrected = not has_same_rows and earlier["input"] == index.digest(without=set(earlier["unreadable"]))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Fault(f"{self._record} is damaged. {self._start_over}") from None
        if is_corrected and not retry_failed:
            raise UsageFault(f"{index.path} has changed in rows that could not be read. Run those with --retry-failed.")
        if not (has_same_rows or is_corrected):
            raise UsageFault(f"{index.path} or --prompt has changed since {self.path} was begun. {self._start_over}")
        if changed and not allow_changed_agent:
            raise UsageFault(
                f"The agent has changed since {self.path} was begun: {changed}. Undo that, or pass "
                f"--allow-changed-agent to run the remaining rows with it. {self._start_over}"
            )
        return record | {"id": id}

    def begin(self, record: Json, index: RowIndex, retry_failed: bool) -> None:
        """Keep the lines that stand, and mark their rows as done."""
        write_atomically(self._record, json.dumps(record, indent=2))
        self.path.touch()
        kept, is_changed = self.folder / "kept.jsonl", False
        with self.path.open("rb") as old, kept.open("wb") as new:
            for line in old:
                result = self._parse(line)
                if result and (result["status"] == "ok" or not retry_failed) and index.mark_done(result["row"]):
                    new.write(line)
                    self._count(result)
                else:
                    is_changed = True
        if is_changed:
            kept.chmod(self.path.stat().st_mode)
            kept.replace(self.path)
        kept.unlink(missing_ok=True)

    def _parse(self, line: bytes) -> Json | None:
        """None for a line that was cut short."""
        if not line.endswith(b"\n") or not line.strip(b"\0 \r\n"):
            return None
        try:
            result = json.loads(line)
            return {"row": int(result["row"])} | {key: result[key] for key in ("status", "model", "cost_usd")}
        except (ValueError, LookupError, TypeError):
            raise UsageFault(
                f"{self.path} has a line that this batch did not write. Move the file away, and run the same command: "
                "the finished rows are written again, at no cost."
            ) from None

    def _count(self, result: Json) -> None:
        self.done += 1
        self.failed += result["status"] != "ok"
        self.cost += result["cost_usd"] or 0
        self.has_unpriced |= bool(result["model"]) and result["cost_usd"] is None

    def write(self, row: Row, result: Json) -> None:
        with self.path.open("ab") as file:
            file.write(json.dumps({"id": row.id, "row": row.number, **result}).encode() + b"\n")
        self._count(result)

    def close(self) -> None:
        self._lock.close()
