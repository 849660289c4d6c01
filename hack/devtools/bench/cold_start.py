"""From the create request to Ready: a Sandbox, beside a runc pod with the same spec and image."""

import random
import time

from devtools.bench import Comparison
from devtools.bench.pods import RUNC, SANDBOX, Kind, Pods
from devtools.progress import step

# kubelet notices a started container at its next relist, and relists this often.
RELIST_SECONDS = 1.0
# For the work that the last pod's removal leaves to the kernel and to kubelet.
SETTLE_SECONDS = 0.5


def time_to_ready(pods: Pods, kind: Kind, name: str) -> float:
    time.sleep(SETTLE_SECONDS + random.uniform(0, RELIST_SECONDS))
    with pods.watching(kind, name) as changes:
        started = time.monotonic()
        pods.create(kind, name, changes)
        return (time.monotonic() - started) * 1000


def sample(pods: Pods, kind: Kind, name: str) -> float:
    milliseconds = time_to_ready(pods, kind, name)
    pods.remove(kind, name)
    return milliseconds


def measure(pods: Pods, rounds: int) -> Comparison:
    ours, baseline = [], []
    with step(f"Starting {rounds} Sandboxes and {rounds} runc pods, in turn"):
        # Round 0 fills the node's caches: the namespace's template, and the image as EROFS.
        for number in range(rounds + 1):
            ours.append(sample(pods, SANDBOX, f"sandbox-{number}"))
            baseline.append(sample(pods, RUNC, f"runc-{number}"))
    print(f"cold_start, the first Sandbox of the namespace (not counted): {ours[0]:.0f} ms")
    return Comparison(ours[1:], baseline[1:], "ms", "runc")
