"""From the create request to Ready: Sandboxes, beside runc pods with the same spec and image."""

import secrets
from dataclasses import replace

from devtools.bench import Comparison, scaled, starts
from devtools.bench.pods import RUNC, SANDBOX, Kind, Pods, runc, sandbox, spec_with
from devtools.cluster import layout
from devtools.process import wait_for
from devtools.progress import step

BURST = 20
CLAIMS = "/api/v1/namespaces/{}/persistentvolumeclaims"


def _fill_caches(pods: Pods, ours: Kind, baseline: Kind) -> str:
    """With the namespace's template, the image as EROFS and a spare VM. Says what that took."""
    first = starts.timed(pods, ours, ["first-sandbox"])
    pods.start(baseline, "first-runc")
    pods.remove_all()
    return f"the first Sandbox (not counted): {first.ready_ms:.0f} ms"


def plain(pods: Pods, rounds: int) -> Comparison:
    with step(f"Starting {rounds} Sandboxes and {rounds} runc pods, in turn"):
        first = _fill_caches(pods, SANDBOX, RUNC)
        result = starts.in_turn(pods, lambda _: (SANDBOX, RUNC), rounds)
    return replace(result, notes=[*result.notes, first])


def _bound_claims(pods: Pods, count: int) -> list[str]:
    names = [f"data-{secrets.token_hex(4)}" for _ in range(count)]
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    # As the scheduler marks a claim for its first pod.
    annotations = {"volume.kubernetes.io/selected-node": layout.NODE.name}
    for name in names:
        metadata = {"name": name, "annotations": annotations}
        pods.api.call("POST", pods.path(CLAIMS), {"metadata": metadata, "spec": spec})

    def are_bound() -> bool:
        return all(each["status"]["phase"] == "Bound" for each in pods.items(CLAIMS))

    wait_for("the claims to be bound", are_bound, timeout=60)
    return names


def with_claim(pods: Pods, rounds: int) -> Comparison:
    """No two pods have a claim at once, since kubelet would have less to do for the second."""
    rounds = 2 * max(1, rounds // 4)
    specs = [
        spec_with(volumeMounts=[{"name": "data", "mountPath": "/data"}])
        | {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}
        for claim in _bound_claims(pods, 2 * starts.BATCH)
    ]

    def kinds(place: int) -> tuple[Kind, Kind]:
        return sandbox(specs[place]), runc(specs[-1 - place])

    with step(f"Starting {rounds} Sandboxes and {rounds} runc pods with a claim, in turn"):
        first = _fill_caches(pods, *kinds(0))
        result = starts.in_turn(pods, kinds, rounds)
    return replace(result, notes=[*result.notes, first])


def burst(pods: Pods, rounds: int) -> Comparison:
    rounds, size = max(2, rounds // 5), scaled(BURST)
    with step(f"Starting {size} Sandboxes at once and {size} runc pods, {rounds} times in turn"):
        _fill_caches(pods, SANDBOX, RUNC)
        return starts.in_turn(pods, lambda _: (SANDBOX, RUNC), rounds, at_once=size)
