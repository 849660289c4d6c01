"""Runs the benchmarks, prints their figures and writes build/bench.json."""

import argparse
import json
import statistics
import subprocess

from devtools.bench import Comparison, cold_start
from devtools.cluster import client, layout, lifecycle
from devtools.paths import BUILD, HACK
from devtools.process import Failure, run_main

BENCHMARKS = {"cold_start": cold_start.measure}


def describe(samples: list[float], unit: str) -> str:
    deciles = statistics.quantiles(samples, n=10, method="inclusive")
    median = statistics.median(samples)
    return f"{median:.0f} {unit} (10th to 90th percentile: {deciles[0]:.0f} to {deciles[-1]:.0f})"


def report(name: str, result: Comparison) -> dict[str, float | str]:
    ours, baseline = statistics.median(result.ours), statistics.median(result.baseline)
    print(f"{name}: {ours / baseline:.2f}x, median of {len(result.ours)}")
    print(f"  Sunaba: {describe(result.ours, result.unit)}")
    print(f"  {result.baseline_name}: {describe(result.baseline, result.unit)}")
    return {
        "ours": round(ours, 1),
        "baseline": round(baseline, 1),
        "unit": result.unit,
        "ratio": round(ours / baseline, 3),
    }


def run_all(rounds: int) -> None:
    if subprocess.run([HACK / "cluster", "up"]).returncode != 0:
        raise Failure("the test cluster did not start")
    figures = {name: report(name, measure(rounds)) for name, measure in BENCHMARKS.items()}
    labels = client.get("node", layout.NODE.name)["metadata"]["labels"]
    print(f"Accelerator: {labels['sunaba.dev/accelerator']}")
    (BUILD / "bench.json").write_text(json.dumps(figures, indent=2) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="hack/bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=40, help="samples of each figure")
    rounds = parser.parse_args().rounds
    if rounds < 2:
        parser.error("--rounds must be at least 2")

    was_running = lifecycle.is_running()
    try:
        run_all(rounds)
    finally:
        if not was_running:
            subprocess.run([HACK / "cluster", "down"])


run_main("bench", main)
