"""Taking a snapshot of a Python process with state, and forking it."""

import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from devtools.bench import Comparison, bare_qemu, cold_start, vms
from devtools.bench.api import changes_to
from devtools.bench.pods import RUNC, SANDBOX, SPEC, Kind, Pods
from devtools.cluster import client, lifecycle
from devtools.process import Failure, wait_for
from devtools.progress import step

SNAPSHOTS = "/apis/sunaba.dev/v1beta1/namespaces/{}/sandboxsnapshots"
STATE_MIB = 100
SIZES = ("512Mi", "5Gi")
DIRTIED_MIB = (0, 100, 300)
# Each number that it is sent has it write that many MiB of its state anew.
HOLDER = """
import mmap, os
state = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE | 0x4000)  # MAP_NORESERVE
os.mkfifo("/tmp/done"), os.mkfifo("/tmp/ask")
while True:
    with open("/tmp/ask") as ask:
        mib = int(ask.read())
    block = os.urandom(1 << 20)
    state.seek(0)
    for _ in range(mib):
        state.write(block)
    open("/tmp/done", "w").close()
"""


def _kinds(memory: str = "", snapshot: str = "") -> tuple[Kind, Kind]:
    """The holder as a Sandbox, and as a runc pod."""
    container: dict[str, Any] = {"name": "main", "image": SPEC["containers"][0]["image"]}
    container["command"] = ["python3", "-Sc", HOLDER]
    if memory:
        container["resources"] = {"requests": {"memory": "128Mi"}, "limits": {"memory": memory}}
    template = {"spec": SPEC | {"containers": [container]}}
    ours = template | {"metadata": {"annotations": {"sunaba.dev/restore-from": snapshot}}}
    sandbox = SANDBOX.manifest | {"spec": {"podTemplate": ours if snapshot else template}}
    return Kind(SANDBOX.collection, sandbox), Kind(RUNC.collection, RUNC.manifest | template)


def _shell(pods: Pods, name: str, script: str) -> str:
    return client.kubectl("exec", f"--namespace={pods.namespace}", name, "--", "sh", "-c", script)


def _dirty(pods: Pods, name: str, mib: int) -> None:
    started = "until [ -p /tmp/ask ]; do sleep 0.1; done"
    _shell(pods, name, f"{started}; echo {mib} >/tmp/ask; cat /tmp/done")


@contextmanager
def _parent(pods: Pods, name: str, memory: str = "") -> Iterator[list[str]]:
    """Gives its VMM's command line."""
    pods.start(_kinds(memory)[0], name)
    yield vms.vmm_command(vms.shim_of(pods, name))
    pods.remove(SANDBOX, name)


def _reason(item: Any, kind: str) -> str:
    conditions = item.get("status", {}).get("conditions", [])
    return next((each["reason"] for each in conditions if each["type"] == kind), "")


def _is_settled(snapshot: Any) -> bool:
    """An upload would compete with whatever is measured next."""
    if _reason(snapshot, "Ready") in ("Failed", "QuotaExceeded"):
        raise Failure(f"a snapshot failed: {snapshot['status']['conditions']}")
    return client.has_condition(snapshot, "Ready") and _reason(snapshot, "Durable") != "Uploading"


@contextmanager
def _snapshot(pods: Pods, name: str) -> Iterator[Any]:
    """Of the Sandbox with the same name. Gives its status."""
    path = SNAPSHOTS.format(pods.namespace)
    manifest = {"apiVersion": "sunaba.dev/v1beta1", "kind": "SandboxSnapshot"}
    with changes_to(pods.api, path, name) as changes:
        fields = {"metadata": {"name": name}, "spec": {"sandboxName": name}}
        pods.api.call("POST", path, manifest | fields)
        status = next(filter(_is_settled, changes))["status"]
    yield status
    pods.api.call("DELETE", f"{path}/{name}")
    selected = f"{path}?fieldSelector=metadata.name={name}"
    wait_for("the snapshot to go", lambda: not pods.api.call("GET", selected)["items"], 60, 0.05)


def pause(pods: Pods, rounds: int) -> Comparison:
    name, rounds = "paused", max(2, rounds // 4)
    ours, baseline, dumps = [], [], []
    with (
        step(f"Taking {rounds} snapshots, and migrating the memory of each"),
        _parent(pods, name) as vmm,
        bare_qemu.scratch_disk() as disk,
    ):
        for _ in range(rounds):
            _dirty(pods, name, STATE_MIB)
            with _snapshot(pods, name) as status:
                memory = lifecycle.inside(f"/var/lib/sunaba/snapshots/{status['id']}/memory")
                ours.append(status["pauseMs"])
                baseline.append(bare_qemu.migration_ms(vmm, memory, disk))
                dumps.append(bare_qemu.dump_ms(vmm, memory, disk))
    print(f"snapshot_pause, a migration to a stream file: {statistics.median(dumps):.0f} ms")
    return Comparison(ours, baseline, "ms", "a full-memory migration")


def pause_by_size(pods: Pods, rounds: int) -> Comparison:
    rounds = max(2, rounds // 8)
    pauses: dict[tuple[str, int], list[float]] = {}
    for size in SIZES:
        name = f"paused-{size.lower()}"
        with step(f"Taking snapshots with a memory limit of {size}"), _parent(pods, name, size):
            for mib in DIRTIED_MIB:
                for _ in range(rounds):
                    _dirty(pods, name, mib)
                    with _snapshot(pods, name) as status:
                        pauses.setdefault((size, mib), []).append(status["pauseMs"])
    for (size, mib), samples in pauses.items():
        print(f"snapshot_pause_size, {size} with {mib} MiB: {statistics.median(samples):.0f} ms")
    small, large = (pauses[size, STATE_MIB] for size in SIZES)
    return Comparison(large, small, "ms", f"the same state in {SIZES[0]}")


def fork(pods: Pods, rounds: int) -> Comparison:
    name, rounds = "forked", max(2, rounds // 5)
    child, _ = _kinds(snapshot=name)
    ours, baseline = [], []
    with (
        step(f"Forking {rounds} times and booting {rounds} times, in turn"),
        _parent(pods, name) as vmm,
        bare_qemu.scratch_disk() as disk,
    ):
        kernel_arguments = _shell(pods, name, "cat /proc/cmdline").strip()
        _dirty(pods, name, STATE_MIB)
        with _snapshot(pods, name):
            for number in range(rounds):
                cold_start.sample(pods, child, f"fork-{number}")
                ours += vms.answer_times(pods, f"fork-{number}", 1)
                baseline.append(bare_qemu.boot_ms(vmm, kernel_arguments, disk))
    return Comparison(ours, baseline, "ms", "a cold boot")


def fork_ready(pods: Pods, rounds: int) -> Comparison:
    name, rounds = "forked-ready", max(2, rounds // 2)
    child, runc = _kinds(snapshot=name)
    ours, baseline = [], []
    with step(f"Starting {rounds} forks and {rounds} runc pods, in turn"), _parent(pods, name):
        _dirty(pods, name, STATE_MIB)
        with _snapshot(pods, name):
            for number in range(rounds):
                ours.append(cold_start.sample(pods, child, f"ready-fork-{number}"))
                baseline.append(cold_start.sample(pods, runc, f"ready-runc-{number}"))
    return Comparison(ours, baseline, "ms", "runc")
