"""Times the start of pods.

kubelet notices a started container only at its next relist, once a second. So the time to Ready
depends on where in that second the request falls, by more than a start takes. Requests at random
would need hundreds of rounds to even that out. These are spread evenly over the second, at the
same phases for both sides, which gives the same median with far less noise.
"""

import os
import random
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from statistics import median

from devtools.bench import Comparison, metrics
from devtools.bench.pods import PODS, Kind, Pods, container_ids
from devtools.cluster import layout
from devtools.process import Failure, wait_for

RELIST_SECONDS = 1.0
# The machine is at rest once less than so much of a core has been busy for so long.
REST_CORES, REST_SECONDS = 0.25, 0.2
PATIENCE_SECONDS = 2.0
# Pods are removed together after so many rounds, since that takes longer than starting them.
BATCH = 5
LOG = layout.LOGS / "containerd.log"
SERVED = "a spare VM served this start"


@dataclass(frozen=True)
class Start:
    """Of one pod, or of the last of several."""

    ready_ms: float
    running_ms: float
    """Until containerd had started its container."""
    served: list[str]
    """Those of the pods that a spare VM served."""
    at_rest: bool


def _idle_seconds() -> float:
    idle, waiting = map(int, Path("/proc/stat").read_text().split()[4:6])
    return (idle + waiting) / os.sysconf("SC_CLK_TCK")


def _comes_to_rest() -> bool:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (since := time.monotonic()) < deadline:
        before = _idle_seconds()
        time.sleep(REST_SECONDS)
        idle_cores = (_idle_seconds() - before) / (time.monotonic() - since)
        if idle_cores > (os.cpu_count() or 1) - REST_CORES:
            return True
    return False


def settle(pods: Pods, phase: float | None = None) -> bool:
    """Waits until no spare VM is in preparation, then for rest, then for the phase of the relist.

    Returns whether the machine did come to rest.
    """
    wait_for("the spare VMs", lambda: not metrics.spares(pods.api, "preparing"), 180, 0.1)
    if phase is None:
        return _comes_to_rest()
    # Its clock is ahead of ours by some constant, which shifts all phases alike.
    relisted = metrics.last_relist(pods.api)
    at_rest = _comes_to_rest()
    time.sleep((relisted + phase - time.monotonic()) % RELIST_SECONDS)
    return at_rest


def phases(count: int) -> list[float]:
    """Evenly spread, in a random order."""
    offset = random.random()
    return [(n + offset) / count * RELIST_SECONDS for n in random.sample(range(count), count)]


def _running_at(log: str, container: str) -> float:
    line = rf'time="([^"]+)".*StartContainer for \\"{container}\\" returns successfully'
    if not (found := re.search(line, log)):
        raise Failure(f"{LOG} does not say when {container} started")
    return datetime.fromisoformat(found[1]).timestamp()


def timed(pods: Pods, kind: Kind, names: Sequence[str], phase: float | None = None) -> Start:
    at_rest, offset = settle(pods, phase), LOG.stat().st_size
    requested, ready = pods.start(kind, *names)
    with LOG.open("rb") as file:
        file.seek(offset)
        log = file.read().decode(errors="replace")
    started = [pods.api.call("GET", f"{pods.path(PODS)}/{name}") for name in names]
    running = max(_running_at(log, each) for pod in started for each in container_ids(pod))
    served = [name for name in names if f"shim {pods.namespace}/{name}: {SERVED}" in log]
    return Start((ready - requested) * 1000, (running - requested) * 1000, served, at_rest)


def in_turn(
    pods: Pods,
    kinds: Callable[[int], tuple[Kind, Kind]],
    rounds: int,
    at_once: int = 1,
    keep: str = "",
) -> Comparison:
    """`kinds` gives a round's Sandbox and runc pod, by its place in a batch. All but `keep` go."""
    batch = max(1, BATCH // at_once)
    sides: tuple[dict[float, Start], ...] = ({}, {})
    for number, phase in enumerate(phases(rounds)):
        turns = list(zip(("sandbox", "runc"), kinds(number % batch), sides, strict=True))
        for stem, kind, side in reversed(turns) if number % 2 else turns:
            names = [f"{stem}-{number}-{each}" for each in range(at_once)]
            side[phase] = timed(pods, kind, names, phase)
            if at_once > 1:
                pods.remove_all(but=keep)
        if (number + 1) % batch == 0 or number + 1 == rounds:
            pods.remove_all(but=keep)
    ours, baseline = ([side[phase] for phase in sorted(side)] for side in sides)
    return comparison(ours, baseline, at_once)


def comparison(ours: list[Start], baseline: list[Start], at_once: int = 1) -> Comparison:
    """Of starts in the order of their phases."""
    running = [median(each.running_ms for each in side) for side in (ours, baseline)]
    served = sum(len(each.served) for each in ours)
    notes = [
        "until the container had started: {:.0f} ms, and under runc {:.0f} ms".format(*running),
        f"a spare VM served {served} of {len(ours) * at_once} starts",
    ]
    if busy := sum(not each.at_rest for each in ours + baseline):
        notes.append(f"the machine was busy before {busy} of {len(ours + baseline)} samples")
    ready = [[each.ready_ms for each in side] for side in (ours, baseline)]
    return Comparison(ready[0], ready[1], "ms", "runc", notes, by_phase=True)
