"""From the create request to Ready: a Sandbox, beside a runc pod with the same spec and image."""

import random
import secrets
import time
from typing import Any

from devtools.bench import Comparison
from devtools.bench.api import Api, connect
from devtools.cluster import client, layout
from devtools.process import Failure, run, wait_for
from devtools.progress import step

# kubelet notices a started container at its next relist, and relists this often.
RELIST_SECONDS = 1.0
# For the work that the last pod's removal leaves to the kernel and to kubelet.
SETTLE_SECONDS = 0.5

POD_SPEC = {
    "automountServiceAccountToken": False,
    "terminationGracePeriodSeconds": 0,
    "containers": [{"name": "main", "image": layout.TOOLS_IMAGE, "command": ["sleep", "1000"]}],
}


def _time_to_ready(api: Api, collection: str, manifest: dict[str, Any], name: str) -> float:
    time.sleep(SETTLE_SECONDS + random.uniform(0, RELIST_SECONDS))
    with api.watch(collection, name) as changes:
        started = time.monotonic()
        api.call("POST", collection, manifest | {"metadata": {"name": name}})
        if not any(client.has_condition(item, "Ready") for item in changes):
            raise Failure(f"the watch ended before {name} was Ready")
        return (time.monotonic() - started) * 1000


def _tasks() -> set[str]:
    return set(run(*client.CTR, "tasks", "list", "--quiet").split())


def _sample(api: Api, collection: str, manifest: dict[str, Any], name: str) -> float:
    before = _tasks()
    milliseconds = _time_to_ready(api, collection, manifest, name)
    api.call("DELETE", f"{collection}/{name}")
    wait_for(f"the end of {name}", lambda: _tasks() <= before, timeout=120)
    return milliseconds


def measure(rounds: int) -> Comparison:
    namespace = f"bench-{secrets.token_hex(3)}"
    pods = f"/api/v1/namespaces/{namespace}/pods"
    pod = {"apiVersion": "v1", "kind": "Pod", "spec": POD_SPEC}
    sandboxes = f"/apis/agents.x-k8s.io/v1beta1/namespaces/{namespace}/sandboxes"
    sandbox = {
        "apiVersion": "agents.x-k8s.io/v1beta1",
        "kind": "Sandbox",
        "spec": {"podTemplate": {"spec": POD_SPEC}},
    }
    ours, baseline = [], []

    client.kubectl("create", "namespace", namespace)
    try:
        account = ("--namespace", namespace, "serviceaccount", "default")
        wait_for("a service account", lambda: client.get(*account), timeout=60)
        with connect() as api, step(f"Starting {rounds} Sandboxes and {rounds} runc pods, in turn"):
            # Round 0 fills the node's caches: the namespace's template, and the image as EROFS.
            for number in range(rounds + 1):
                ours.append(_sample(api, sandboxes, sandbox, f"sandbox-{number}"))
                baseline.append(_sample(api, pods, pod, f"runc-{number}"))
    finally:
        client.kubectl("delete", "namespace", namespace, "--wait=false")
    print(f"cold_start, the first Sandbox of the namespace (not counted): {ours[0]:.0f} ms")
    return Comparison(ours[1:], baseline[1:], "ms", "runc")
