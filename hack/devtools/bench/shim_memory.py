"""The proportional set size of a Sandbox's shim, beside that of a runc pod's."""

import time
from pathlib import Path

from devtools.bench import Comparison, vms
from devtools.bench.pods import RUNC, SANDBOX, Pods
from devtools.cluster import client
from devtools.progress import step

PODS = 10
# Long enough for kubelet to have asked each shim for its figures.
IDLE_SECONDS = 15


def _pss_kib(proc: Path) -> float:
    lines = (proc / "smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:"))


def measure(pods: Pods, _rounds: int) -> Comparison:
    ours = [f"idle-sandbox-{number}" for number in range(PODS)]
    baseline = [f"idle-runc-{number}" for number in range(PODS)]
    kinds = dict.fromkeys(ours, SANDBOX) | dict.fromkeys(baseline, RUNC)
    with step(f"Weighing the shims of {PODS} Sandboxes and {PODS} runc pods"):
        for name, kind in kinds.items():
            pods.start(kind, name)
            client.kubectl("exec", f"--namespace={pods.namespace}", name, "--", "true")
        time.sleep(IDLE_SECONDS)
        sizes = {name: _pss_kib(vms.shim_of(pods, name)) for name in kinds}
        for name, kind in kinds.items():
            pods.remove(kind, name)
    return Comparison(
        [sizes[name] for name in ours],
        [sizes[name] for name in baseline],
        "KiB",
        "containerd-shim-runc-v2",
    )
