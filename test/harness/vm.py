"""A sandbox as the node's administrator sees it: its shim, its VMM and its files."""

import json
import os
from pathlib import Path

from harness.commands import eventually
from harness.node import link_target

SHIM = "containerd-shim-kata-sunaba-v2"
VMM = "qemu-system-x86_64"
BUNDLES = "/run/containerd/io.containerd.runtime.v2.task/k8s.io"
CHUNK = 16 << 20


def status(process):
    """The fields of /proc/PID/status."""
    lines = (process.proc / "status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def parent(process):
    """The pid of its parent, or None once it has gone."""
    try:
        return int(status(process)["PPid"])
    except OSError:
        return None


def cpu_seconds(process):
    fields = (process.proc / "stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def found_in_memory(process, *texts):
    """Which of the texts are in any mapping of the process. A VMM's include all guest memory."""
    wanted = {text: text.encode() for text in texts}
    overlap = max(map(len, wanted.values()))
    found = set()
    with (process.proc / "mem").open("rb", buffering=0) as memory:
        for line in (process.proc / "maps").read_text().splitlines():
            span, permissions = line.split()[:2]
            if permissions[0] != "r" or "[v" in line:  # the kernel's own, such as [vvar]
                continue
            start, end = (int(address, 16) for address in span.split("-"))
            for offset in range(start, end, CHUNK):
                data = os.pread(memory.fileno(), min(CHUNK + overlap, end - offset), offset)
                found |= {text for text, needle in wanted.items() if needle in data}
    return found


def _sandbox_id(shim):
    """None for one that stands by with a spare VM."""
    return shim.argv[shim.argv.index("-id") + 1] if "-id" in shim.argv else None


def shims_of(node, uid):
    """It goes by the bundles, and so works while containerd is away."""

    def serves_it(shim):
        try:
            config = node.path(f"{BUNDLES}/{_sandbox_id(shim)}/config.json").read_text()
        except OSError:
            return False
        return json.loads(config)["annotations"].get("io.kubernetes.cri.sandbox-uid") == uid

    return [each for each in node.processes(SHIM) if parent(each) == 1 and serves_it(each)]


def vmm_of(node, shim):
    return next((each for each in node.processes(VMM) if parent(each) == shim.pid), None)


class Vm:
    def __init__(self, node, pod):
        self.node = node
        self.uid = pod.uid
        (self.shim,) = shims_of(node, self.uid)
        self.sandbox_id = _sandbox_id(self.shim)
        self.vmm = vmm_of(node, self.shim)
        assert self.vmm, "its shim has no VMM"
        self.directory = node.path(f"/var/lib/sunaba/pods/k8s.io@{self.sandbox_id}")
        self.netns = os.readlink(self.vmm.proc / "ns/net")

    def traces(self):
        """All that the node still has of this pod."""
        ids = (self.uid, self.uid.replace("-", "_"), self.sandbox_id)
        processes = self.node.processes()
        traces = [f"process {p.argv[0]}" for p in processes if p in (self.shim, self.vmm)]
        traces += [f"{p.argv[0]} holds {self.netns}" for p in processes if self._holds_netns(p)]
        mounts = self.node.path("/proc/1/mountinfo").read_text().splitlines()
        traces += [line for line in mounts if any(each in line for each in ids)]
        for top in ("/var/lib/sunaba", "/run/sunaba", "/sys/fs/cgroup"):
            for folder, directories, files in os.walk(self.node.path(top)):
                if folder.endswith("/restores"):
                    continue  # the mark of a restore outlasts its pod, on purpose
                names = (name for name in directories + files if any(i in name for i in ids))
                traces += [str(Path(folder, name)) for name in names]
        return traces

    def wait_until_gone(self):
        def gone():
            assert self.traces() == []
            return True

        eventually(gone, "every trace of the pod to go", timeout=60)

    def _holds_netns(self, process):
        return self.netns in (link_target(process.proc / "ns/net"), *process.descriptors())
