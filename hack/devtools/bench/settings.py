"""Runs the installed daemons with other settings for a while."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from devtools.bench import metrics
from devtools.cluster import client, install, layout
from devtools.plane.api import Api
from devtools.process import Failure, wait_for

RUNTIME_CLASS = "/apis/node.k8s.io/v1/runtimeclasses/kata-sunaba"
# In thousandths of a CPU, and in MiB.
UNITS = {"m": 1, "": 1000, "Ki": 1 / 1024, "Mi": 1, "Gi": 1024}
# The rest of a node is left to the requests of the daemons.
SANDBOXES_SHARE = 0.8


@contextmanager
def _overridden(daemon: str, **flags: int) -> Iterator[None]:
    workload = ("--namespace", install.NAMESPACE, install.WORKLOADS[daemon])

    def roll_out(*changes: str) -> None:
        client.kubectl("set", "env", *workload, *changes)
        client.kubectl("rollout", "status", "--timeout=180s", *workload)
        install.wait_for_label(layout.NODE)

    try:
        roll_out(*(f"SUNABA_{name.upper()}={value}" for name, value in flags.items()))
        yield
    finally:
        roll_out(*(f"SUNABA_{name.upper()}-" for name in flags))


@contextmanager
def without_spares(api: Api) -> Iterator[None]:
    with _overridden("sunaba-node", spare_vms=0):
        wait_for("the spare VMs to end", lambda: not metrics.spares(api, "ready"), timeout=60)
        yield


def _amounts(resources: dict[str, str]) -> list[int]:
    """Its CPU and its memory."""

    def amount(quantity: str) -> int:
        found = re.fullmatch(r"(\d+)(\w*)", quantity)
        if not found or found[2] not in UNITS:
            raise Failure(f"cannot read the quantity {quantity}")
        return int(int(found[1]) * UNITS[found[2]])

    return [amount(resources[name]) for name in ("cpu", "memory")]


@contextmanager
def room_for(api: Api, sandboxes: int) -> Iterator[None]:
    """The scheduler sets the RuntimeClass's overhead aside for each, however little it uses.

    Where the node is too small for that, this lowers it. A pod with no limits runs the same.
    """

    def overhead() -> list[int]:
        return _amounts(api.call("GET", RUNTIME_CLASS)["overhead"]["podFixed"])

    node = api.call("GET", f"/api/v1/nodes/{layout.NODE.name}")["status"]["allocatable"]
    shares = [int(each * SANDBOXES_SHARE / sandboxes) for each in _amounts(node)]
    usual = overhead()
    cpu, memory = map(min, usual, shares)
    if [cpu, memory] == usual:
        yield
        return
    print(f"For {sandboxes} sandboxes to fit, the overhead of each is {cpu}m and {memory}Mi.")
    with _overridden("sunaba-controller", overhead_cpu_millis=cpu, overhead_memory_mib=memory):
        wait_for("the lower overhead", lambda: overhead() == [cpu, memory], timeout=60)
        yield
    wait_for("the usual overhead", lambda: overhead() == usual, timeout=60)
