"""Time the commands, the Python API, `serve --http` and `acp`, on small and large inputs, against a scripted model.

It prints a Markdown table. Times are multiples of Python's own start, which is measured in the same run.
It needs the extras `acp`, `batch`, `code` and `otel`, git, and Linux or macOS.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median

from bench import Answering, Bench
from scenarios import SCENARIOS

from agenthost.host.testing import ScriptedModel


def python_start(bench, size):
    with bench.process("start", ["-c", "pass"]):
        pass


def measure(scenario, size, rounds, profiles=None):
    """Median seconds of CPU and by the clock, by label."""
    results = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
            model.RequestHandlerClass = Answering
            bench = Bench(Path(folder), model, profiles)
            scenario(bench, size)
            results.append(bench.figures)
    return {label: [median(each[label][kind] for each in results) for kind in (0, 1)] for label in results[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help=f"of {', '.join(SCENARIOS)}; all by default")
    parser.add_argument("--rounds", type=int, default=1, help="take the median of this many (default 1)")
    parser.add_argument("--scale", type=float, default=1, help="multiply the large sizes, to see how a cost grows")
    parser.add_argument("--profile", type=Path, metavar="DIR", help="only save cProfile's data of the large sizes here")
    options = parser.parse_args()
    if unknown := set(options.names) - set(SCENARIOS):
        parser.error(f"there is no scenario {', '.join(sorted(unknown))}")

    measure(lambda bench, size: bench.run("run", "--help"), 1, 1)  # writes the bytecode of a checkout
    cpu, clock = measure(python_start, 1, 21)["start"]
    print(f"Python starts in {cpu * 1000:.1f} ms of CPU, and {clock * 1000:.1f} ms by the clock.\n")
    print("| Large input | What | CPU, small | CPU, large | Clock, small | Clock, large | CPU for one more, ms |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name in options.names or SCENARIOS:
        scenario, size, unit = SCENARIOS[name]
        size = max(2, round(size * options.scale)) if unit else 1
        if options.profile:
            (options.profile / name).mkdir(parents=True, exist_ok=True)
            measure(scenario, size, 1, (options.profile / name).resolve())
            continue
        small = measure(scenario, 1, options.rounds)
        large = measure(scenario, size, options.rounds) if unit else {}
        title = f"{name}: {size:,} {unit}" if unit else name
        for label, (small_cpu, small_clock) in small.items():
            cells = [f"{small_cpu / cpu:.0f}", "", f"{small_clock / clock:.0f}", "", ""]
            if large:
                large_cpu, large_clock = large[label]
                cells[1], cells[3] = f"{large_cpu / cpu:.0f}", f"{large_clock / clock:.0f}"
                cells[4] = f"{max(0, large_cpu - small_cpu) * 1000 / (size - 1):.2f}"
            print("|", " | ".join([title, label, *cells]), "|", flush=True)
            title = ""


if __name__ == "__main__":
    main()
