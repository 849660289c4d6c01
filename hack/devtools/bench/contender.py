"""A controller under measurement, ours or upstream's, alone on a new control plane."""

import os
from contextlib import ExitStack, closing
from pathlib import Path

from devtools.plane import load, node
from devtools.plane.kubelet import Kubelet
from devtools.plane.plane import Plane
from devtools.process import Failure

NAMESPACE = "bench"
UPSTREAM = "agent-sandbox"
# Longer than either controller puts off a write.
QUIET_SECONDS = 2.0


def _path(variable: str) -> Path | None:
    if not (value := os.environ.get(variable)):
        return None
    if not Path(value).exists():
        raise Failure(f"{variable} names {value}, which does not exist")
    return Path(value)


def upstream_program() -> Path | None:
    return _path("SUNABA_UPSTREAM_CONTROLLER")


def upstream_crds() -> Path | None:
    return _path("SUNABA_UPSTREAM_CRDS")


def describe_setup() -> str:
    crds = "upstream's" if upstream_crds() else "Sunaba's"
    if upstream_program():
        return f"Pod status is simulated. Both controllers have {crds} CRDs."
    return (
        f"Pod status is simulated, and the CRDs are {crds}. Sunaba is measured alone, since "
        "SUNABA_UPSTREAM_CONTROLLER does not name upstream's controller."
    )


class Contender:
    def __init__(self, stack: ExitStack, upstream: Path | None) -> None:
        self.plane = Plane(stack, upstream_crds())
        self.api = self.plane.api
        self.plane.create_namespace(NAMESPACE)
        node.register(self.plane)
        stack.enter_context(closing(Kubelet(self.api, node.NAME)))
        self.node: node.Node | None = None
        if upstream:
            self.controller = self.plane.start_upstream(upstream, "--kube-api-qps=-1")
        else:
            self.controller = self.plane.start_controller()
            self.link()

    def link(self) -> None:
        """Plays the node, and returns once that has all its plans."""
        played = self.node = self.plane.stack.enter_context(closing(node.Node(self.plane)))
        self.controller.wait_until("the node's link", lambda: played.port, pause=0.01)

    def arrivals(self, kind: str) -> load.Arrivals:
        return self.plane.stack.enter_context(closing(load.Arrivals(self.api, NAMESPACE, kind)))

    def settle(self) -> None:
        load.wait_until_quiet(self.plane, QUIET_SECONDS)
