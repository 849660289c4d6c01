"""Benchmarks. Each gives a figure for Sunaba and, if there is one, a baseline from the same run."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from devtools.process import Failure


@dataclass(frozen=True)
class Comparison:
    ours: list[float]
    baseline: list[float]
    """Empty where nothing else does the same job."""
    unit: str
    baseline_name: str
    notes: Sequence[str] = ()
    by_phase: bool = False
    """The samples are in the order of evenly spread phases, so neighbours are alike."""


def scaled(size: int) -> int:
    """SUNABA_BENCH_SCALE=0.1 makes a quick trial."""
    text = os.environ.get("SUNABA_BENCH_SCALE") or "1"
    try:
        return max(2, round(size * float(text)))
    except (ValueError, OverflowError):
        raise Failure(f"SUNABA_BENCH_SCALE is {text!r}, but must be a number") from None
