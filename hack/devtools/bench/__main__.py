"""Runs the benchmarks, prints their figures and writes build/bench.json."""

import argparse
import json
import statistics
import subprocess
from functools import partial

from devtools.bench import (
    Comparison,
    api,
    claims,
    cold_start,
    contender,
    exec_time,
    first_command,
    pods,
    policy_latency,
    population,
    proxy_memory,
    proxy_work,
    shim_memory,
    snapshots,
    wake,
)
from devtools.cluster import client, layout, lifecycle
from devtools.paths import BUILD, CHECKOUT, HACK
from devtools.process import Failure, run, run_main

WITHOUT_CLUSTER = {
    "proxy_requests": partial(proxy_work.measure, proxy_work.REQUESTS),
    "proxy_handshakes": partial(proxy_work.measure, proxy_work.HANDSHAKES),
    "proxy_passthrough": partial(proxy_work.measure, proxy_work.PASSTHROUGH),
    "proxy_memory_100": partial(proxy_memory.measure, 100),
    "proxy_memory_1000": partial(proxy_memory.measure, 1000),
}
# Each of these gives several figures.
ON_PLANE = {
    "warm_claim": claims.measure,
    "claim_rate": claims.measure,
    "claim_cpu": claims.measure,
    "controller_memory": population.memory,
    "controller_scaling": population.scaling,
}
ON_CLUSTER = {
    "cold_start": cold_start.measure,
    "exec": exec_time.measure,
    "first_command": first_command.measure,
    "shim_memory": shim_memory.measure,
    "policy_latency": policy_latency.measure,
    "fork": snapshots.fork,
    "fork_ready": snapshots.fork_ready,
    "snapshot_pause": snapshots.pause,
    "snapshot_pause_size": snapshots.pause_by_size,
    "wake": wake.measure,
}
BENCHMARKS = [*WITHOUT_CLUSTER, *ON_PLANE, *ON_CLUSTER]

Figure = dict[str, float | str | None]


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def describe(samples: list[float], unit: str) -> str:
    median = f"{number(statistics.median(samples))} {unit}"
    if len(samples) == 1:
        return median
    low, *_, high = statistics.quantiles(samples, n=10, method="inclusive")
    return f"{median} (10th to 90th percentile: {number(low)} to {number(high)})"


def report(name: str, result: Comparison) -> Figure:
    ours = statistics.median(result.ours)
    if not result.baseline:
        print(f"{name}: {describe(result.ours, result.unit)}")
        return {"ours": round(ours, 2), "baseline": None, "unit": result.unit, "ratio": None}
    baseline = statistics.median(result.baseline)
    print(f"{name}: {ours / baseline:.3g}x, median of {len(result.ours)}")
    print(f"  Sunaba: {describe(result.ours, result.unit)}")
    print(f"  {result.baseline_name}: {describe(result.baseline, result.unit)}")
    return {
        "ours": round(ours, 2),
        "baseline": round(baseline, 2),
        "unit": result.unit,
        "ratio": round(ours / baseline, 3),
    }


def run_without_cluster(names: list[str], rounds: int) -> dict[str, Figure]:
    run("make", "-C", CHECKOUT, "build/bin/sunaba-proxy")
    return {name: report(name, WITHOUT_CLUSTER[name](rounds)) for name in names}


def run_on_plane(names: list[str], rounds: int) -> dict[str, Figure]:
    run("make", "-C", CHECKOUT, "build/bin/sunaba-controller")
    print(contender.describe_setup())
    figures: dict[str, Figure] = {}
    for measure in dict.fromkeys(ON_PLANE[name] for name in names):
        figures |= {name: report(name, result) for name, result in measure(rounds).items()}
    return figures


def run_on_cluster(names: list[str], rounds: int) -> dict[str, Figure]:
    was_running = lifecycle.is_running()
    try:
        if subprocess.run([HACK / "cluster", "up"]).returncode != 0:
            raise Failure("the test cluster did not start")
        with api.connect() as server, pods.in_new_namespace(server) as subjects:
            figures = {name: report(name, ON_CLUSTER[name](subjects, rounds)) for name in names}
        labels = client.get("node", layout.NODE.name)["metadata"]["labels"]
        print(f"Accelerator: {labels['sunaba.dev/accelerator']}")
        return figures
    finally:
        if not was_running:
            subprocess.run([HACK / "cluster", "down"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="hack/bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=40, help="samples of each time")
    parser.add_argument("names", nargs="*", metavar="BENCHMARK", help=", ".join(BENCHMARKS))
    args = parser.parse_args()
    if args.rounds < 2:
        parser.error("--rounds must be at least 2")
    if unknown := set(args.names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")

    figures: dict[str, Figure] = {}
    for group, run_group in (
        (WITHOUT_CLUSTER, run_without_cluster),
        (ON_PLANE, run_on_plane),
        (ON_CLUSTER, run_on_cluster),
    ):
        if names := [name for name in group if name in args.names or not args.names]:
            figures |= run_group(names, args.rounds)
    (BUILD / "bench.json").write_text(json.dumps(figures, indent=2) + "\n")


run_main("bench", main)
