"""The arithmetic and the bookkeeping of the benchmarks, which no run of them would show wrong."""

import json
import random
from statistics import median, pstdev

import pytest

from devtools.bench import Comparison, spread, starts
from devtools.bench.report import Report
from devtools.process import Failure

ROUNDS, RUNS = 30, 300
OURS, BASELINE, JITTER = 0.45, 0.25, 0.04
TRUE_RATIO = (OURS + 0.5) / (BASELINE + 0.5)


def simulated(phases):
    """Starts that are noticed at the first whole second after their end."""

    def ready(mean):
        return [(phase + random.gauss(mean, JITTER)) // 1 + 1 - phase for phase in sorted(phases)]

    return Comparison(ready(OURS), ready(BASELINE), "s", "runc", by_phase=True)


@pytest.fixture(autouse=True)
def seeded():
    state = random.getstate()
    random.seed(1)
    yield
    random.setstate(state)


def test_even_phases_give_the_same_ratio_with_less_noise():
    def ratios(draw):
        runs = (simulated(draw()) for _ in range(RUNS))
        return [median(each.ours) / median(each.baseline) for each in runs]

    even = ratios(lambda: starts.phases(ROUNDS))
    at_random = ratios(lambda: [random.random() for _ in range(ROUNDS)])
    assert median(even) == pytest.approx(TRUE_RATIO, abs=0.02)
    assert pstdev(even) < pstdev(at_random) / 2


def test_the_interval_holds_the_true_ratio_and_is_narrow(monkeypatch):
    monkeypatch.setattr(spread, "RESAMPLES", 200)
    intervals = [spread.interval(simulated(starts.phases(ROUNDS))) for _ in range(RUNS)]
    assert sum(low <= TRUE_RATIO <= high for low, high in intervals) >= 0.9 * RUNS
    assert median(high - low for low, high in intervals) < 0.35


def test_a_failure_loses_no_figure_and_fails_the_run(tmp_path, capsys):
    report = Report(tmp_path / "bench.json")
    report.add("cold_start", Comparison([3.0], [2.0], "ms", "runc"))
    with report.attempt("exec"):
        raise TimeoutError
    report.add("claim_rate", Comparison([3.0], [2.0], "claims/s", "upstream"))
    report.add("proxy_memory_100", Comparison([7.0], [], "KiB", ""))

    assert json.loads(report.path.read_text()) == {
        "cold_start": {"ours": 3, "baseline": 2, "unit": "ms", "ratio": 1.5},
        "claim_rate": {"ours": 3, "baseline": 2, "unit": "claims/s", "ratio": 1.5},
        "proxy_memory_100": {"ours": 7, "baseline": None, "unit": "KiB", "ratio": None},
    }
    said = capsys.readouterr().out
    assert "cold_start: 1.5x (one sample), goal at most 1.2: MISSED" in said
    assert "claim_rate: 1.5x (one sample), goal at least 1.0: met" in said
    with pytest.raises(Failure, match="these failed: exec"):
        report.finish()
