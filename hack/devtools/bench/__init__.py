"""Benchmarks. Each gives a figure for Sunaba and one for a baseline, from the same run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Comparison:
    ours: list[float]
    baseline: list[float]
    unit: str
    baseline_name: str
