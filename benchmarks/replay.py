"""How much longer 100 cases of five turns take to replay than one.

    python benchmarks/replay.py

It records the cases with a scripted model and a real server, and then times the whole command.
"""

import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

from agenthost.host.testing import ScratchProject, ScriptedModel

CASES, TURNS, ROUNDS = 100, 5, 5
PLUGIN = Path(__file__).parent.parent / "examples" / "reading-time"


def record(project: ScratchProject) -> None:
    with ScriptedModel() as model:
        server = {"command": sys.executable, "args": [str(PLUGIN / "server.py")], "env": {"WORDS_PER_MINUTE": "240"}}
        project.configure(model, agent={"instructions": "Estimate reading times."}, servers={"reading": server})
        for number in range(CASES):
            expect = f'[expect]\ncontains = ["Text {number} "]\ncalls = [{{ name = "reading__estimate" }}]\n'
            project.write(f"evals/{number:03}.toml", f'prompt = "How long is text {number}?"\n{expect}')
            for turn in range(1, TURNS):
                model.call("reading__estimate", {"text": "word " * (number + 20 * turn)})
            model.say(f"Text {number} takes a minute.")
        project.run("lock")
        project.run("test", "--record", "--jobs", 1, timeout=600)


def timed(project: ScratchProject, path: str, count: int) -> tuple[float, float]:
    """Seconds by the clock, and of CPU."""
    began, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    output = project.run("test", path).stdout
    seconds, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    assert f"\n{count} passed" in output, output
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        project = ScratchProject(Path(folder))
        record(project)
        rounds = [(timed(project, "evals/000.toml", 1), timed(project, "evals", CASES)) for _ in range(ROUNDS)]
    for index, name in enumerate(("clock", "CPU")):
        one, many = (statistics.median(times[index] for times in side) for side in zip(*rounds, strict=True))
        print(f"{name}: 1 case {one:.2f} s, {CASES} cases {many:.2f} s, {many / one:.1f} times as long")


if __name__ == "__main__":
    main()
