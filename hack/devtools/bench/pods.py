"""The pods that the benchmarks compare: one spec, as a Sandbox and under runc."""

import secrets
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from devtools.bench.api import changes_to
from devtools.cluster import client, layout
from devtools.plane.api import Api
from devtools.process import Failure, wait_for

CONTAINER: dict[str, Any] = {
    "name": "main",
    "image": layout.TOOLS_IMAGE,
    "command": ["sleep", "1000"],
}
SPEC: dict[str, Any] = {
    "automountServiceAccountToken": False,
    "terminationGracePeriodSeconds": 0,
    "containers": [CONTAINER],
}
PODS = "/api/v1/namespaces/{}/pods"
SANDBOXES = "/apis/agents.x-k8s.io/v1beta1/namespaces/{}/sandboxes"
POLICIES = "/apis/sunaba.dev/v1beta1/namespaces/{}/egresspolicies"
PROFILES = "/apis/sunaba.dev/v1beta1/namespaces/{}/sandboxprofiles"
SNAPSHOTS = "/apis/sunaba.dev/v1beta1/namespaces/{}/sandboxsnapshots"
SANDBOX_CLAIMS = "/apis/extensions.agents.x-k8s.io/v1beta1/namespaces/{}/sandboxclaims"
KUBELET_PODS = layout.NODE.disk / "var/lib/kubelet/pods"
KILL = "for id; do ctr --namespace=k8s.io tasks kill --signal=KILL $id; done"


@dataclass(frozen=True)
class Kind:
    """`collection` has a place for the namespace."""

    collection: str
    manifest: dict[str, Any]


def sandbox(spec: dict[str, Any], **metadata: Any) -> Kind:
    """The metadata is its pod's."""
    template = {"spec": spec} | ({"metadata": metadata} if metadata else {})
    header = {"apiVersion": "agents.x-k8s.io/v1beta1", "kind": "Sandbox"}
    return Kind(SANDBOXES, header | {"spec": {"podTemplate": template}})


def runc(spec: dict[str, Any]) -> Kind:
    return Kind(PODS, {"apiVersion": "v1", "kind": "Pod", "spec": spec})


def spec_with(**fields: Any) -> dict[str, Any]:
    """The fields are its container's."""
    return SPEC | {"containers": [CONTAINER | fields]}


def container_ids(pod: Any) -> list[str]:
    statuses = pod["status"].get("containerStatuses", [])
    return [each["containerID"].partition("://")[2] for each in statuses if "containerID" in each]


def is_enforced(policy: Any) -> bool:
    return any(
        (each["type"], each["status"], each.get("observedGeneration"))
        == ("Enforced", "True", policy["metadata"]["generation"])
        for each in policy.get("status", {}).get("conditions", [])
    )


SANDBOX, RUNC = sandbox(SPEC), runc(SPEC)


class Pods:
    def __init__(self, api: Api, namespace: str) -> None:
        self.api = api
        self.namespace = namespace

    def path(self, collection: str) -> str:
        return collection.format(self.namespace)

    def items(self, collection: str) -> list[Any]:
        return list(self.api.call("GET", self.path(collection))["items"])

    def delete(self, collection: str) -> None:
        self.api.call("DELETE", self.path(collection))
        wait_for(f"{self.path(collection)} to go", lambda: not self.items(collection), 120, 0.05)

    def start(self, kind: Kind, *names: str) -> tuple[float, float]:
        """All at once. Gives the times of the first request, and of the last to be Ready."""
        path, waiting = self.path(kind.collection), set(names)
        only = f"fieldSelector=metadata.name={names[0]}" if len(names) == 1 else ""

        def create(name: str) -> None:
            self.api.call("POST", path, kind.manifest | {"metadata": {"name": name}})

        with self.api.watch(path, only) as events, ThreadPoolExecutor(len(names)) as senders:
            requested = time.time()
            list(senders.map(create, names))
            for item in (event["object"] for event in events):
                if client.has_condition(item, "Ready"):
                    waiting.discard(item["metadata"]["name"])
                if not waiting:
                    return requested, time.time()
        raise Failure(f"the watch ended before these were Ready: {', '.join(sorted(waiting))}")

    def shell(self, name: str, script: str) -> str:
        here = f"--namespace={self.namespace}"
        return client.kubectl("exec", here, name, "--", "sh", "-ec", script)

    def allow(self, name: str, rules: Sequence[dict[str, Any]]) -> None:
        """For every Sandbox. Returns once that is enforced."""
        header = {"apiVersion": "sunaba.dev/v1beta1", "kind": "EgressPolicy"}
        fields = {"metadata": {"name": name}, "spec": {"podSelector": {}, "allow": rules}}
        with changes_to(self.api, self.path(POLICIES), name) as changes:
            self.api.call("POST", self.path(POLICIES), header | fields)
            next(filter(is_enforced, changes))

    def remove_all(self, but: str = "") -> None:
        """Returns once kubelet has nothing left of them, which takes it seconds however few."""
        others = f"?fieldSelector=metadata.name!={but}" if but else ""
        pods = self.items(PODS + others)
        self.delete(SANDBOXES + others)
        self.delete(PODS + others)
        # kubelet gives a container two seconds at the least, and `sleep` as process 1 uses them.
        if containers := [each for pod in pods for each in container_ids(pod)]:
            kill = [*client.RUN, "timeout", "2", "sh", "-c", KILL, "kill", *containers]
            subprocess.run(kill, capture_output=True)
        places = [KUBELET_PODS / pod["metadata"]["uid"] for pod in pods]
        wait_for("the pods to end", lambda: not any(each.exists() for each in places), 300, 0.05)

    def clear(self) -> None:
        """Of all that a benchmark leaves, and that would touch the next."""
        for collection in (SANDBOX_CLAIMS, SNAPSHOTS, POLICIES, PROFILES):
            self.delete(collection)
        self.remove_all()


@contextmanager
def in_new_namespace(api: Api) -> Iterator[Pods]:
    namespace = f"bench-{secrets.token_hex(3)}"
    client.kubectl("create", "namespace", namespace)
    try:
        account = ("--namespace", namespace, "serviceaccount", "default")
        wait_for("a service account", lambda: client.get(*account), timeout=60)
        yield Pods(api, namespace)
    finally:
        client.kubectl("delete", "namespace", namespace, "--wait=false")
