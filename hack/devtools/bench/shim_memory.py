"""The proportional set size of a Sandbox's shim, beside that of a runc pod's."""

import time

from devtools.bench import Comparison, vms
from devtools.bench.pods import RUNC, SANDBOX, Pods
from devtools.cluster import client
from devtools.progress import step

PODS = 10
# Long enough for kubelet to have asked each shim for its figures.
IDLE_SECONDS = 15


def measure(pods: Pods, _rounds: int) -> Comparison:
    ours = [f"idle-sandbox-{number}" for number in range(PODS)]
    baseline = [f"idle-runc-{number}" for number in range(PODS)]
    with step(f"Weighing the shims of {PODS} Sandboxes and {PODS} runc pods"):
        pods.start(SANDBOX, *ours)
        pods.start(RUNC, *baseline)
        for name in ours + baseline:
            client.kubectl("exec", f"--namespace={pods.namespace}", name, "--", "true")
        time.sleep(IDLE_SECONDS)
        sizes = {name: vms.pss_kib([each.shim]) for name, each in vms.of(pods).items()}
    return Comparison(
        [sizes[name] for name in ours],
        [sizes[name] for name in baseline],
        "KiB",
        "containerd-shim-runc-v2",
    )
