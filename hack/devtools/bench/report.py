"""Prints each figure beside its goal as it comes, and keeps them all in a file."""

import json
import statistics
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from devtools.bench import Comparison, spread
from devtools.process import Failure

AT_MOST = {
    "cold_start": 1.2,
    "cold_start_pvc": 1.5,
    "burst": 3.0,
    "fork_ready": 1.2,
    "first_command": 0.6,
    "exec": 1.5,
    "idle_memory": 0.25,
    "shim_memory": 0.3,
    "fork": 0.03,
    "snapshot_pause": 0.15,
    "warm_claim": 0.7,
    "claim_cpu": 0.33,
    "controller_memory": 0.25,
}
AT_LEAST = {
    "proxy_requests": 1.0,
    "proxy_handshakes": 1.0,
    "proxy_passthrough": 1.0,
    "claim_rate": 1.0,
}


def _number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _describe(samples: list[float], unit: str) -> str:
    median = f"{_number(statistics.median(samples))} {unit}"
    if len(samples) == 1:
        return median
    low, *_, high = statistics.quantiles(samples, n=10, method="inclusive")
    percentiles = f"10th to 90th percentile: {_number(low)} to {_number(high)}"
    return f"{median} (median of {len(samples)}; {percentiles})"


def _spread(result: Comparison) -> str:
    if bounds := spread.interval(result):
        return "95% interval {:.3g} to {:.3g}".format(*bounds)
    if len(result.ours) == len(result.baseline) == 1:
        return "one sample"
    return "extremes {:.3g} to {:.3g}".format(*spread.extremes(result))


def _verdict(name: str, ratio: float) -> str:
    if goal := AT_MOST.get(name):
        return f", goal at most {goal}: {'met' if ratio <= goal else 'MISSED'}"
    if goal := AT_LEAST.get(name):
        return f", goal at least {goal}: {'met' if ratio >= goal else 'MISSED'}"
    return ""


class Report:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.failed: list[str] = []
        self._figures: dict[str, dict[str, float | str | None]] = {}
        self._headlines: dict[str, str] = {}
        self._started = time.monotonic()
        self._write()

    def _write(self) -> None:
        partial = self.path.with_suffix(".partial")
        partial.write_text(json.dumps(self._figures, indent=2) + "\n")
        partial.rename(self.path)

    def add(self, name: str, result: Comparison) -> None:
        ours, baseline, ratio = statistics.median(result.ours), None, None
        headline, details = _describe(result.ours, result.unit), []
        if result.baseline:
            baseline = statistics.median(result.baseline)
            ratio = ours / baseline
            details = [
                f"Sunaba: {headline}",
                f"{result.baseline_name}: {_describe(result.baseline, result.unit)}",
            ]
            headline = f"{ratio:.3g}x ({_spread(result)}){_verdict(name, ratio)}"
        print(f"{name}: {headline}", *details, *result.notes, sep="\n  ", flush=True)
        self._headlines[name] = headline
        self._figures[name] = {
            "ours": round(ours, 2),
            "baseline": baseline and round(baseline, 2),
            "unit": result.unit,
            "ratio": ratio and round(ratio, 3),
        }
        self._write()

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """An error ends only what is inside."""
        try:
            yield
        except Exception as error:
            cause = error if isinstance(error, Failure) else traceback.format_exc()
            print(f"{name}: FAILED: {cause}", flush=True)
            self.failed.append(name)

    def finish(self) -> None:
        print(f"\nAfter {(time.monotonic() - self._started) / 60:.1f} minutes, {self.path} has:")
        width = max(map(len, self._headlines), default=0)
        for name, headline in self._headlines.items():
            print(f"  {name:{width}}  {headline}")
        if self.failed:
            raise Failure(f"these failed: {', '.join(self.failed)}")
