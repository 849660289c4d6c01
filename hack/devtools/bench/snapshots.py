"""Taking a snapshot of a Python process with state, and forking it."""

import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from devtools.bench import Comparison, bare_qemu, starts, vms
from devtools.bench.api import changes_to
from devtools.bench.pods import SNAPSHOTS, Kind, Pods, runc, sandbox, spec_with
from devtools.cluster import client, lifecycle
from devtools.process import Failure
from devtools.progress import step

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


def _spec(memory: str = "") -> dict[str, Any]:
    resources = {"requests": {"memory": "128Mi"}, "limits": {"memory": memory}}
    return spec_with(command=["python3", "-Sc", HOLDER], resources=resources if memory else {})


def _fork_of(snapshot: str) -> Kind:
    return sandbox(_spec(), annotations={"sunaba.dev/restore-from": snapshot})


def _dirty(pods: Pods, name: str, mib: int) -> None:
    started = "until [ -p /tmp/ask ]; do sleep 0.1; done"
    pods.shell(name, f"{started}; echo {mib} >/tmp/ask; cat /tmp/done")


@contextmanager
def _parent(pods: Pods, name: str, memory: str = "") -> Iterator[list[str]]:
    """Gives its VMM's command line."""
    pods.start(sandbox(_spec(memory)), name)
    starts.settle(pods)
    yield vms.vmm_command(pods, name)
    pods.remove_all()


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
    path = pods.path(SNAPSHOTS)
    manifest = {"apiVersion": "sunaba.dev/v1beta1", "kind": "SandboxSnapshot"}
    with changes_to(pods.api, path, name) as changes:
        fields = {"metadata": {"name": name}, "spec": {"sandboxName": name}}
        pods.api.call("POST", path, manifest | fields)
        status = next(filter(_is_settled, changes))["status"]
    yield status
    pods.delete(SNAPSHOTS)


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
    notes = [f"a migration to a stream file: {statistics.median(dumps):.0f} ms"]
    return Comparison(ours, baseline, "ms", "a full-memory migration", notes)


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
    notes = [
        f"{size} with {mib} MiB written: {statistics.median(samples):.0f} ms"
        for (size, mib), samples in pauses.items()
    ]
    small, large = (pauses[size, STATE_MIB] for size in SIZES)
    return Comparison(large, small, "ms", f"the same state in {SIZES[0]}", notes)


def fork(pods: Pods, rounds: int) -> Comparison:
    """For a node without spare VMs, so that each fork starts a VMM of its own."""
    name, rounds = "forked", max(2, rounds // 5)
    ours, baseline = [], []
    with (
        step(f"Forking {rounds} times and booting {rounds} times, in turn"),
        _parent(pods, name) as vmm,
        bare_qemu.scratch_disk() as disk,
    ):
        kernel_arguments = pods.shell(name, "cat /proc/cmdline").strip()
        _dirty(pods, name, STATE_MIB)
        with _snapshot(pods, name):
            for number in range(rounds):
                starts.timed(pods, _fork_of(name), [f"fork-{number}"])
                ours += vms.answer_times(pods, f"fork-{number}", 1)
                starts.settle(pods)
                with bare_qemu.booted(vmm, kernel_arguments, disk) as boot:
                    baseline.append(boot.milliseconds)
    return Comparison(ours, baseline, "ms", "a cold boot", ["spare VMs are off"])


def fork_ready(pods: Pods, rounds: int) -> Comparison:
    name, rounds = "forked-ready", max(2, rounds * 2 // 3)
    kinds = _fork_of(name), runc(_spec())
    with step(f"Starting {rounds} forks and {rounds} runc pods, in turn"), _parent(pods, name):
        _dirty(pods, name, STATE_MIB)
        with _snapshot(pods, name):
            return starts.in_turn(pods, lambda _: kinds, rounds, keep=name)
