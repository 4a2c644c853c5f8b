"""Summarizes runs, and prints the summary as a Markdown table."""

from statistics import median
from typing import Any

from hosts import is_peer
from runner import Figures

Json = dict[str, Any]
TITLES = {
    "first_ms": "first request, ms",
    "wall_ms": "whole run, ms",
    "own_ms": "whole run less the model's time, ms",
    "serve_ms": "first request by `serve --http`, ms",
    "acp_ms": "first request by `acp`, ms",
    "host_mb": "memory of the host, MB",
    "tree_mb": "memory of all its processes, MB",
    "turn_ms": "each turn, ms",
    "request_kb": "first request, kB",
    "cpu_ms": "CPU time for each conversation, ms",
}


def summarize(metrics: tuple[str, ...], runs: dict[str, list[Figures]], errors: dict[str, str]) -> Json:
    """One workload's results. Each host's first run is its cold one; a host that failed once has no figures."""
    hosts: Json = {}
    for name, figures in runs.items():
        if name in errors:
            hosts[name] = {"error": errors[name]}
            continue
        cold, *warm = [{metric: round(run[metric], 2) for metric in metrics} for run in figures]
        medians = {metric: round(median(run[metric] for run in warm), 2) for metric in metrics}
        hosts[name] = {"cold": cold, "median": medians, "runs": warm}
    passed = {name: result["median"] for name, result in hosts.items() if name not in errors}
    peers = list(filter(is_peer, passed))
    ratios = {}
    if peers and "agenthost" in passed:
        for metric in metrics:
            best, peer = min((passed[name][metric], name) for name in peers)
            ratios[metric] = {"ratio": round(passed["agenthost"][metric] / best, 4), "peer": peer}
    return {"metrics": metrics, "hosts": hosts, "ratios": ratios}


def number(value: float) -> str:
    return f"{value:,.{1 if value < 10 else 0}f}"


def cell(result: Json, metric: str) -> str:
    if "error" in result:
        return "failed"
    return f"{number(result['median'][metric])} ({number(result['cold'][metric])})"


def markdown(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---|" + "--:|" * (len(header) - 1), *lines[1:]])


def table(report: Json) -> str:
    names = list(report["versions"])
    header = ["Median (first run)", *(f"{name} {version}" for name, version in report["versions"].items())]
    rows = []
    notes = [f"Skipped {name}: {reason}" for name, reason in report["skipped"].items()]
    for title, workload in report["workloads"].items():
        hosts = workload["hosts"]
        for metric in workload["metrics"]:
            best = workload["ratios"].get(metric)
            ratio = f"{best['ratio']:.2g} of {best['peer']}" if best else ""
            rows.append([f"`{title}`: {TITLES[metric]}", *(cell(hosts[name], metric) for name in names), ratio])
        notes += [f"{name} failed in {title}: {hosts[name]['error']}" for name in names if "error" in hosts[name]]
    return "\n\n".join([markdown([*header, "agenthost to the best peer"], rows), *notes])
