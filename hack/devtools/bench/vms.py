"""The node's processes, and which of them make up each pod."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from devtools.bench.pods import Pods
from devtools.bench.starts import LOG
from devtools.cluster import lifecycle
from devtools.process import wait_for

BUNDLES = "/run/containerd/io.containerd.runtime.v2.task/k8s.io"
SHIM, VMM = "containerd-shim-", "qemu-system-"


def field(file: Path, name: str) -> int:
    """Of a file such as /proc/PID/status."""
    return int(file.read_text().split(f"\n{name}:")[1].split()[0])


@dataclass(frozen=True)
class Process:
    proc: Path
    argv: list[str]
    parent: int

    @property
    def pid(self) -> int:
        return int(self.proc.name)

    def runs(self, program: str) -> bool:
        """Whether its program's name starts so."""
        return os.path.basename(self.argv[0]).startswith(program)


def pss_kib(processes: Iterable[Process]) -> float:
    return sum(field(each.proc / "smaps_rollup", "Pss") for each in processes)


def own_kib(processes: Iterable[Process]) -> float:
    """What the node can neither share nor reclaim: anonymous memory and page tables."""
    names = ("RssAnon", "VmPTE")
    return sum(field(each.proc / "status", name) for each in processes for name in names)


def processes() -> list[Process]:
    found = []
    for proc in lifecycle.inside("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if argv := (proc / "cmdline").read_text(errors="replace").split("\0")[:-1]:
                found.append(Process(proc, argv, field(proc / "status", "PPid")))
    return found


@dataclass(frozen=True)
class Runtime:
    """What runs a pod, or waits to."""

    shim: Process
    vmm: Process | None
    """None under runc, and while the VM sleeps."""

    @property
    def processes(self) -> list[Process]:
        return [self.shim, self.vmm] if self.vmm else [self.shim]


def _pod_of(shim: Process) -> tuple[str, str] | None:
    """Its namespace and name."""
    with suppress(OSError, ValueError, KeyError):
        bundle = lifecycle.inside(BUNDLES) / shim.argv[shim.argv.index("-id") + 1]
        annotations = json.loads((bundle / "config.json").read_text())["annotations"]
        prefix = "io.kubernetes.cri.sandbox"
        return annotations[f"{prefix}-namespace"], annotations[f"{prefix}-name"]
    return None


def _runtimes() -> list[tuple[tuple[str, str] | None, Runtime]]:
    everyone = processes()
    vmms = {each.parent: each for each in everyone if each.runs(VMM)}
    shims = [each for each in everyone if each.runs(SHIM)]
    return [(_pod_of(shim), Runtime(shim, vmms.get(shim.pid))) for shim in shims]


def of(pods: Pods) -> dict[str, Runtime]:
    """By the name of the pod."""
    return {pod[1]: each for pod, each in _runtimes() if pod and pod[0] == pods.namespace}


def spares() -> list[Runtime]:
    """The node's, the oldest first."""

    def birth(spare: Runtime) -> int:
        return int((spare.shim.proc / "stat").read_text().rpartition(")")[2].split()[19])

    return sorted((each for pod, each in _runtimes() if each.vmm and not pod), key=birth)


def vmm_command(pods: Pods, name: str) -> list[str]:
    """Empty while the VM sleeps."""
    vmm = of(pods)[name].vmm
    return vmm.argv if vmm else []


def answer_times(pods: Pods, name: str, count: int) -> list[float]:
    """The milliseconds from each start of a VMM on saved state until the guest answered."""
    line = rf"shim {pods.namespace}/{name}: the guest answered ([\d.]+) ms after the VMM's start"

    def logged() -> list[str]:
        return re.findall(line, LOG.read_text(errors="replace"))

    wait_for(f"the shim of {name} to log its times", lambda: len(logged()) >= count, timeout=10)
    return [float(each) for each in logged()[-count:]]
