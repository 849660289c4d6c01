"""How far a ratio of two medians can be trusted."""

import random
from statistics import median, quantiles

from devtools.bench import Comparison

RESAMPLES = 2000
# With fewer, even the least and the greatest sample enclose the true median less than 95% of runs.
ENOUGH_SAMPLES = 6


def _resample(samples: list[float], by_phase: bool, chance: random.Random) -> list[float]:
    """Another run, as it could have been. It too would have had every phase."""
    if by_phase:
        return [chance.choice(samples[at : at + 2]) for at in range(0, len(samples), 2)]
    return chance.choices(samples, k=len(samples))


def interval(result: Comparison) -> tuple[float, float] | None:
    """The 95% confidence interval of the ratio, by the bootstrap."""
    if min(len(result.ours), len(result.baseline)) < ENOUGH_SAMPLES:
        return None
    chance = random.Random(0)

    def middle(samples: list[float]) -> float:
        return median(_resample(samples, result.by_phase, chance))

    ratios = [middle(result.ours) / middle(result.baseline) for _ in range(RESAMPLES)]
    low, *_, high = quantiles(ratios, n=40)
    return low, high


def extremes(result: Comparison) -> tuple[float, float]:
    """The least and the greatest ratio of any two samples."""
    return min(result.ours) / max(result.baseline), max(result.ours) / min(result.baseline)
