"""Bad snapshots, a dead server, kills and upgrades, with a bucket."""

import json
import secrets
import shutil
import uuid

import pytest

from devtools.cluster import layout, lifecycle
from devtools.paths import BUILD
from harness import eventually
from harness.bucket import new_key
from harness.faults import (
    SHELF,
    Subject,
    assert_refused,
    count,
    node_settings,
    shelved,
    strike,
)
from harness.snapshots import snapshot, take

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("bucket")]

VICTIMS = ("process", "sunaba-node", "sunaba-controller")
DISKS = "sunaba.dev/restore-mode: Disks"


@pytest.fixture(scope="module")
def parent(cluster, module_ns, bucket):
    return Subject(cluster, module_ns, "parent")


@pytest.fixture
def name():
    return f"s{secrets.token_hex(3)}"


def durable(subject, name):
    take(subject.ns, name, subject.name)
    subject.ns.wait_for("sandboxsnapshot", name, "Durable")
    return subject.ns.get("sandboxsnapshot", name)["status"]


def only_in_the_bucket(subject, name):
    status = durable(subject, name)
    shutil.rmtree(lifecycle.inside(f"{SHELF}/{status['id']}"))
    return status


def imported(name, identity):
    return snapshot(name, "") | {"spec": {"import": {"id": identity}}}


# ---- Bad input ----

DAMAGE = {
    "missing": lambda bucket, part, data: bucket.delete(part),
    "truncated": lambda bucket, part, data: bucket.write(part, data[:-100]),
    "altered": lambda bucket, part, data: bucket.write(part, data[:-1] + bytes([data[-1] ^ 1])),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_part_is_refused(bucket, parent, name, cause):
    status = only_in_the_bucket(parent, name)
    part = bucket.parts(parent.ns.name, status["id"])[0]
    DAMAGE[cause](bucket, part, bucket.read(part))
    assert_refused(parent.ns, parent.fork(name, name), cause)
    assert "" not in shelved(status["id"])


def test_a_damaged_copy_is_replaced_from_the_bucket(parent, name):
    memory = lifecycle.inside(f"{SHELF}/{durable(parent, name)['id']}/memory")
    memory.write_bytes(b"")
    assert parent.count_of_fork(name) == parent.last + 1
    assert memory.stat().st_size > 0


def test_a_snapshot_under_another_key_is_refused_until_the_key_is_back(bucket, parent, name):
    only_in_the_bucket(parent, name)
    with bucket.configured(keys=[new_key()]):
        assert_refused(parent.ns, parent.fork(name, name), "key")
    assert parent.count_of_fork(name) == parent.last + 1


def test_another_namespace_can_neither_import_it_nor_delete_it(bucket, parent, ns, name):
    identity = durable(parent, name)["id"]
    folder = f"snapshots/{parent.ns.name}/{identity}/"
    ns.apply(imported("same", identity))
    ns.wait_for("sandboxsnapshot", "same", "Ready", "False", "DuplicateID", timeout=20)

    alias = str(uuid.uuid4())
    for each in bucket.names(folder):
        bucket.write(f"snapshots/{ns.name}/{alias}/{each.removeprefix(folder)}", bucket.read(each))
    ns.apply(imported("moved", alias))
    refusal = ns.wait_for("sandboxsnapshot", "moved", "Ready", "False", "Failed", timeout=20)
    assert "another namespace" in refusal["message"]
    ns.delete("sandboxsnapshot", "same", "moved")
    assert bucket.names(folder) and shelved(identity) == [""]
    assert parent.count_of_fork(name) == parent.last + 1


def test_a_snapshot_of_another_cpu_gives_only_its_disks(cluster, parent, name):
    """The import finds a copy on the node, whose manifest names that CPU."""
    identity, other = durable(parent, name)["id"], str(uuid.uuid4())
    copy = lifecycle.inside(f"{SHELF}/{other}")
    cluster.run("cp", "-a", "--sparse=always", f"{SHELF}/{identity}", f"{SHELF}/{other}")
    manifest = json.loads((copy / "snapshot.json").read_text())
    (copy / "snapshot.json").write_text(json.dumps(manifest | {"id": other, "cpu": "0" * 16}))
    parent.ns.apply(imported("foreign", other))
    parent.ns.wait_for("sandboxsnapshot", "foreign", "Ready")
    assert_refused(parent.ns, parent.fork(name, "foreign"), "CPU", "0" * 16)
    cold = parent.ns.start(parent.fork(name, "foreign", mode="Disks"))
    assert cold.sh("ls /in").stdout == "/in\n"


# ---- A dead bucket ----


def test_a_dead_bucket_stops_no_sandbox_and_loses_nothing(cluster, bucket, module_ns, name):
    subject = Subject(cluster, module_ns, name)
    away, doomed = only_in_the_bucket(subject, "away"), durable(subject, "doomed")
    with bucket.stopped():
        take(module_ns, "local", name)
        assert subject.count_of_fork("local") == subject.last + 1
        module_ns.wait_for("sandboxsnapshot", "local", "Durable", "False")
        assert_refused(module_ns, subject.fork("early", "away"), away["id"], "connect")
        module_ns.delete("sandboxsnapshot", "doomed", "--wait=false")
        subject.begin_save()
        assert "upload to the bucket" in subject.save_fails()
        subject.runs_on()
        assert module_ns.get("sandboxsnapshot", "doomed") and shelved(doomed["id"]) == []
    module_ns.wait_for("sandboxsnapshot", "local", "Durable")
    module_ns.wait_until_gone("sandboxsnapshot", "doomed")
    assert bucket.names(f"snapshots/{module_ns.name}/{doomed['id']}/") == []
    assert subject.count_of_fork("away") == subject.last


# ---- Kills ----


@pytest.mark.parametrize("victim", VICTIMS)
def test_a_kill_during_an_upload_and_a_download(cluster, parent, name, victim):
    with parent.catching("upload") as caught:
        parent.begin_snapshot(name)
        strike(cluster.node, victim, caught())
    only_in_the_bucket(parent, name)
    cluster.node.wait_for_daemons()
    with parent.catching("fetch") as caught:
        parent.ns.apply(parent.fork(name, name))
        strike(cluster.node, victim, caught())
    assert count(parent.ns.start(parent.fork(name, name))) == parent.last + 1
    cluster.node.wait_for_daemons()
    parent.ns.delete("sandbox", name, "--wait=false")
    parent.runs_on()


@pytest.mark.parametrize("victim", VICTIMS)
def test_a_kill_during_the_upload_of_a_save(cluster, module_ns, name, victim):
    subject = Subject(cluster, module_ns, name)
    with subject.catching("upload") as caught:
        subject.begin_save()
        uploader = caught()
        assert shelved(json.loads(uploader.argv[3])["id"]) == [".unsent"]
        strike(cluster.node, victim, uploader)
    subject.suspends_and_resumes()
    cluster.node.wait_for_daemons()
    module_ns.delete("sandbox", name, "--wait=false")


@pytest.mark.parametrize("victim", VICTIMS)
def test_a_kill_during_a_deletion(cluster, bucket, parent, name, victim):
    identity = durable(parent, name)["id"]
    with parent.catching("erase") as caught:
        parent.ns.delete("sandboxsnapshot", name, "--wait=false")
        strike(cluster.node, victim, caught())
    parent.ns.wait_until_gone("sandboxsnapshot", name)
    assert bucket.names(f"snapshots/{parent.ns.name}/{identity}/") == shelved(identity) == []
    cluster.node.wait_for_daemons()


# ---- Upgrades ----


def test_a_snapshot_outlives_its_release_until_its_runtime_is_retired(cluster, ns, request):
    old = secrets.token_hex(32)
    source, root = "/var/lib/sunaba/earlier-release", f"/var/lib/sunaba/runtimes/{old}"
    cluster.run("cp", "-a", BUILD / "runtime-root", source)
    request.addfinalizer(lambda: cluster.run("rm", "-r", source))
    lifecycle.inside(f"{source}/id").write_text(old)
    with node_settings(cluster, runtime_source=source):
        subject = Subject(cluster, ns, "box")
        subject.pod.sh("echo kept >/file")
        assert durable(subject, "old")["runtime"] == old
        ns.delete("sandbox", "box", "--cascade=foreground")

    newcomer = request.getfixturevalue("second_node")
    assert not lifecycle.inside(root, newcomer).exists()
    for node in (newcomer, layout.NODE):
        assert subject.count_of_fork("old", node) == 2
        assert lifecycle.inside(root, node).exists()

    with node_settings(cluster, retired_runtimes=old[:12]):
        assert_refused(ns, subject.fork("memory", "old"), "retired", DISKS)
        eventually(lambda: not lifecycle.inside(root).exists(), "the root to go", pause=1)
        cold = ns.start(subject.fork("disks", "old", mode="Disks"))
        assert (cold.sh("cat /file").stdout, count(cold)) == ("kept\n", 1)
