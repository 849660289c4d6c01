"""Bad snapshots, full disks and kills, on a node with no bucket."""

import json
import os
import secrets
import shutil
import subprocess

import pytest

from devtools.cluster import lifecycle
from devtools.paths import HACK
from harness import eventually
from harness.faults import (
    COPIER,
    SHELF,
    Subject,
    assert_refused,
    count,
    failure_of,
    node_settings,
    shelved,
    snapshot_id,
    strike,
)
from harness.snapshots import take

pytestmark = pytest.mark.slow

VICTIMS = ("process", "sunaba-node", "sunaba-controller")


@pytest.fixture(scope="module")
def parent(cluster, module_ns):
    return Subject(cluster, module_ns, "parent")


@pytest.fixture
def name():
    return f"s{secrets.token_hex(3)}"


# ---- Bad input ----


def flip_a_bit(path):
    with path.open("r+b") as file:
        offset = os.lseek(file.fileno(), 0, os.SEEK_DATA)
        byte = os.pread(file.fileno(), 1, offset)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), offset)


def rewrite_manifest(directory, **fields):
    path = directory / "snapshot.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


DAMAGE = {
    "memory is altered": lambda directory: flip_a_bit(directory / "memory"),
    "disk is altered": lambda directory: flip_a_bit(directory / "disk"),
    "state is truncated": lambda directory: os.truncate(directory / "state", 100),
    "vm.json is missing": lambda directory: (directory / "vm.json").unlink(),
    "manifest is truncated": lambda directory: os.truncate(directory / "snapshot.json", 100),
    "its digest is not": lambda directory: rewrite_manifest(directory, pauseMs=0),
    "another namespace": lambda directory: rewrite_manifest(directory, namespace="other"),
    "missing from": lambda directory: directory.rename(directory.with_suffix(".draft")),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_snapshot_is_refused(cluster, parent, name, cause):
    status = take(parent.ns, name, parent.name)
    DAMAGE[cause](cluster.node.path(f"{SHELF}/{status['id']}"))
    assert_refused(parent.ns, parent.fork(name, name), cause)
    parent.runs_on()


def test_a_snapshot_is_unknown_to_other_namespaces(parent, ns, name):
    take(parent.ns, name, parent.name)
    assert_refused(ns, parent.fork("thief", name), "does not exist in this namespace")


def test_a_snapshot_that_its_node_has_lost_says_so(cluster, parent, name):
    directory = cluster.node.path(f"{SHELF}/{take(parent.ns, name, parent.name)['id']}")
    directory.rename(directory.with_suffix(".draft"))
    cluster.node.crash("sunaba-node")
    lost = parent.ns.wait_for("sandboxsnapshot", name, "Ready", "False")
    assert "missing" in lost["message"]
    assert not directory.exists(), "it was taken again"
    cluster.node.wait_for_daemons()


# ---- Kills ----


@pytest.mark.parametrize("victim", VICTIMS)
@pytest.mark.parametrize("stage", [COPIER, "seal"])
def test_a_kill_during_a_snapshot(cluster, parent, name, stage, victim):
    with parent.catching(stage) as caught:
        parent.begin_snapshot(name)
        strike(cluster.node, victim, caught())
    if victim == "process":
        assert ("killed" if stage == COPIER else "cut short") in failure_of(parent.ns, name)
        assert shelved(snapshot_id(parent.ns, name)) == [".failed"]
    else:
        parent.ns.wait_for("sandboxsnapshot", name, "Ready")
        cluster.node.wait_for_daemons()
        assert parent.count_of_fork(name) == parent.last + 1
    parent.runs_on()


@pytest.mark.parametrize("victim", VICTIMS)
@pytest.mark.parametrize("stage", [COPIER, "seal"])
def test_a_kill_during_a_save(cluster, module_ns, name, stage, victim):
    subject = Subject(cluster, module_ns, name)
    with subject.catching(stage) as caught:
        subject.begin_save()
        strike(cluster.node, victim, caught())
    if victim == "process":
        subject.save_fails()
        subject.runs_on()
    else:
        subject.suspends_and_resumes()
    cluster.node.wait_for_daemons()
    module_ns.delete("sandbox", name, "--wait=false")


def test_a_deletion_during_a_capture_leaves_nothing(parent, name):
    with parent.catching(COPIER) as caught:
        parent.begin_snapshot(name)
        caught()
        identity = snapshot_id(parent.ns, name)
        assert shelved(identity)
        parent.ns.delete("sandboxsnapshot", name, "--wait=false")
    parent.ns.wait_until_gone("sandboxsnapshot", name)
    assert shelved(identity) == []
    parent.runs_on()


def test_the_draft_of_a_daemon_that_died_is_collected(cluster, parent, name):
    with parent.catching("seal") as caught:
        parent.begin_snapshot(name)
        caught()
        identity = snapshot_id(parent.ns, name)
        (draft,) = shelved(identity)
        cluster.node.crash("sunaba-node")
    parent.ns.wait_for("sandboxsnapshot", name, "Ready")
    assert draft.endswith(".draft")
    eventually(lambda: shelved(identity) == [""], "the draft to go", pause=1)


@pytest.mark.parametrize("victim", VICTIMS)
def test_a_kill_while_a_fork_is_verified(cluster, parent, name, victim):
    status = take(parent.ns, name, parent.name)
    cluster.node.path(f"{SHELF}/{status['id']}/memory").touch()
    with parent.catching("fetch") as caught:
        parent.ns.apply(parent.fork(name, name))
        strike(cluster.node, victim, caught())
    assert count(parent.ns.start(parent.fork(name, name))) == parent.last + 1
    cluster.node.wait_for_daemons()
    parent.ns.delete("sandbox", name, "--wait=false")


# ---- A full disk ----


def test_the_reserve_stops_snapshots_and_saves(cluster, module_ns, name):
    subject = Subject(cluster, module_ns, name)
    with node_settings(cluster, snapshot_reserve_mib=1 << 31):
        subject.begin_snapshot(name)
        assert "too full" in failure_of(module_ns, name)
        subject.begin_save()
        assert "too full" in subject.save_fails()
    subject.runs_on()


def test_a_disk_that_really_fills_up(cluster, ns, second_node):
    """The second node gets a small filesystem, and leaves with it at the end of the module."""
    state = "/var/lib/sunaba"

    def mount(*args):
        command = [HACK / "cluster", "run", f"--node={second_node.name}", "mount", "--no-mtab"]
        subprocess.run([*command, *args, state], check=True)

    def leave_free(size):
        used = shutil.disk_usage(lifecycle.inside(state, second_node)).used
        mount("-o", f"remount,size={used + size}")

    mount("-t", "tmpfs", "-o", "size=1g", "tmpfs")
    with node_settings(cluster, snapshot_reserve_mib=0):
        subject = Subject(cluster, ns, "box", second_node)
        subject.pod.sh("yes | head -c 48000000 >/dev/shm/ballast; sync")
        leave_free(24 << 20)  # enough to begin
        subject.begin_snapshot("full")
        assert "No space left" in failure_of(ns, "full")
        assert shelved(snapshot_id(ns, "full"), second_node) == [".failed"]
        subject.runs_on()
        subject.begin_save()
        assert "No space left" in subject.save_fails()
        subject.runs_on()

        leave_free(1 << 30)
        take(ns, "roomy", "box")
        assert subject.count_of_fork("roomy") == subject.last + 1
