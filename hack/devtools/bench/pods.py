"""The pods that the benchmarks compare: one spec, as a Sandbox and under runc."""

import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from devtools.bench.api import changes_to
from devtools.cluster import client, layout
from devtools.plane.api import Api
from devtools.process import Failure, run, wait_for

SPEC: dict[str, Any] = {
    "automountServiceAccountToken": False,
    "terminationGracePeriodSeconds": 0,
    "containers": [{"name": "main", "image": layout.TOOLS_IMAGE, "command": ["sleep", "1000"]}],
}


@dataclass(frozen=True)
class Kind:
    """`collection` has a place for the namespace."""

    collection: str
    manifest: dict[str, Any]


SANDBOX = Kind(
    "/apis/agents.x-k8s.io/v1beta1/namespaces/{}/sandboxes",
    {
        "apiVersion": "agents.x-k8s.io/v1beta1",
        "kind": "Sandbox",
        "spec": {"podTemplate": {"spec": SPEC}},
    },
)
RUNC = Kind("/api/v1/namespaces/{}/pods", {"apiVersion": "v1", "kind": "Pod", "spec": SPEC})


class Pods:
    def __init__(self, api: Api, namespace: str) -> None:
        self.api = api
        self.namespace = namespace

    @contextmanager
    def watching(self, kind: Kind, name: str) -> Iterator[Iterator[Any]]:
        with changes_to(self.api, kind.collection.format(self.namespace), name) as changes:
            yield changes

    def create(self, kind: Kind, name: str, changes: Iterator[Any]) -> None:
        """Returns once the changes show it Ready."""
        manifest = kind.manifest | {"metadata": {"name": name}}
        self.api.call("POST", kind.collection.format(self.namespace), manifest)
        if not any(client.has_condition(item, "Ready") for item in changes):
            raise Failure(f"the watch ended before {name} was Ready")

    def start(self, kind: Kind, name: str) -> None:
        with self.watching(kind, name) as changes:
            self.create(kind, name, changes)

    def ids(self, name: str, cri_kind: str) -> list[str]:
        """containerd's, for the pod's "sandbox" or for each "container" of it."""
        labels = {
            "io.kubernetes.pod.namespace": self.namespace,
            "io.kubernetes.pod.name": name,
            "io.cri-containerd.kind": cri_kind,
        }
        selector = ",".join(f'labels."{key}"=={value}' for key, value in labels.items())
        return run(*client.CTR, "containers", "list", "--quiet", selector).split()

    def remove(self, kind: Kind, name: str) -> None:
        """Returns once the node runs nothing of it."""
        containers, sandboxes = self.ids(name, "container"), self.ids(name, "sandbox")
        pods = RUNC.collection.format(self.namespace)
        self.api.call("DELETE", f"{kind.collection.format(self.namespace)}/{name}")
        selected = f"{pods}?fieldSelector=metadata.name={name}"
        wait_for(f"{name} to go", lambda: not self.api.call("GET", selected)["items"], 60, 0.05)
        # kubelet gives a container two seconds at the least, and `sleep` as process 1 uses them.
        for container in containers:
            kill = [*client.CTR, "tasks", "kill", "--signal=KILL", container]
            subprocess.run(kill, capture_output=True)

        def ended() -> bool:
            return set(run(*client.CTR, "tasks", "list", "--quiet").split()).isdisjoint(sandboxes)

        wait_for(f"the end of {name}", ended, timeout=120, pause=0.05)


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
