"""SandboxSnapshots, from the API server to a played node's orders and back."""

import uuid

import pytest

from component.snapshot_rig import CPU, KIND, MIB, fork, snapshot, soon, uid
from harness import health, manifests
from harness.kubectl import condition

slow = pytest.mark.slow
AN_ID = "0b0c6d2e-1111-2222-3333-444455556666"
SMALL = {"container": {"resources": {"limits": {"ephemeral-storage": "256Mi"}}}}
# Its memory, its disk, and the allowance for the VM's state.
SMALL_MIB = 512 + 256 + 64


def importing(name, key):
    return snapshot(name, **{"import": {"id": key}})


def test_the_schema_refuses(plane_ns):
    cases = [
        ({}, "either sandboxName or import"),
        ({"sandboxName": "a", "import": {"id": AN_ID}}, "either sandboxName or import"),
        ({"import": {"id": "../x"}}, "spec.import.id"),
        ({"sandboxName": "a", "ttl": "0s"}, "from 1s to 87600h"),
    ]
    for spec, cause in cases:
        assert cause in plane_ns.apply(snapshot("bad", **spec), check=False).stderr
    plane_ns.apply(snapshot("s", sandboxName="a"))
    plane_ns.apply(snapshot("s", sandboxName="a", ttl="1h"))
    for changed in snapshot("s", sandboxName="b"), importing("s", AN_ID):
        assert "only ttl can change" in plane_ns.apply(changed, check=False).stderr


def test_a_snapshot_is_taken_uploaded_and_deleted(rig):
    ns, node = rig.ns, rig.node(bucket=True)
    key = uid(ns.create(snapshot("snap", sandboxName="parent")))
    health.assert_is(rig.says(KIND, "snap", "Ready", "SandboxNotFound"), "Progressing")
    ns.apply(manifests.sandbox("parent"))
    pod = rig.bind("parent", node)
    rig.says(KIND, "snap", "Ready", "SandboxNotRunning")
    rig.start("parent")

    _, order = rig.order(node, "capture")
    status = ns.get(KIND, "snap")["status"]
    assert (order["pod"], order["final"]) == (uid(pod), False)
    assert (status["podUID"], status["fingerprint"]) == (uid(pod), order["about"])

    rig.store(node, key)
    taken = rig.says(KIND, "snap", "Durable", "Uploading")
    health.assert_is(taken, "Healthy")
    assert condition(taken, "Forkable")["status"] == "True"
    expected = {"id": key, "node": node.name, "sizeBytes": 100 * MIB, "pauseMs": 12, "cpu": CPU}
    assert expected.items() <= taken["status"].items()
    assert rig.order(node, "keep")[1]["durable"] is False

    rig.store(node, key, uploadError="the bucket is down")
    rig.says(KIND, "snap", "Durable", "UploadFailed", "the bucket is down")
    rig.store(node, key, durable=True, uploadMs=77)
    assert rig.says(KIND, "snap", "Durable", "Uploaded")["status"]["uploadMs"] == 77
    for reason in "Stored", "UploadFailed", "Uploaded":
        rig.event("snap", reason)

    ns.delete(KIND, "snap", "--wait=false")
    node.report(rig.order(node, "delete")[0], "Deleting", message="access denied")
    rig.says(KIND, "snap", "Ready", "DeleteFailed", "access denied")
    rig.carry_out_deletion(node, "snap")
    soon(lambda: node.orders == {}, "the order to be withdrawn")


def test_a_node_speaks_only_of_its_own(rig):
    node, other = rig.node(), rig.node()
    pod = rig.run(node, manifests.sandbox("parent"))
    key = uid(rig.ns.create(snapshot("snap", sandboxName="parent")))
    rig.order(node, "capture")
    rig.store(other, key)
    other.notice(uid(pod), reason="Forged", message="no")
    own = rig.run(other, manifests.sandbox("own"))
    other.notice(uid(own), reason="Slept", message="It was idle")
    assert rig.event("own", "Slept")["type"] == "Normal"

    node.notice(uid(pod), reason="StartedCold", message="again", warning=True)
    assert rig.event("parent", "StartedCold")["type"] == "Warning"
    node.report(key, "Failed", message="the disk is full")
    health.assert_is(rig.says(KIND, "snap", "Ready", "Failed", "the disk is full"), "Degraded")
    assert rig.events("parent", "Forged") == [] and other.past_orders == []
    soon(lambda: node.orders == {}, "the order to be withdrawn")


@slow
def test_a_replaced_pod_is_not_captured_in_its_place(rig):
    node = rig.node()
    first = rig.run(node, manifests.sandbox("parent"))
    rig.ns.apply(snapshot("snap", sandboxName="parent"), snapshot("next", sandboxName="parent"))
    _, order = rig.order(node, "capture")
    waiting = ({"snap", "next"} - {order["name"]}).pop()
    rig.says(KIND, waiting, "Ready", "Queued", "Another snapshot of the pod")
    rig.ns.delete("pod", "parent", "--wait=false")
    rig.finish("parent")
    second = rig.pod("parent", other_than=first)
    rig.run(node, manifests.sandbox("parent"))
    assert rig.order(node, "capture", waiting)[1]["pod"] == uid(second)
    assert rig.order(node, "capture", order["name"])[1]["pod"] == uid(first)


@slow
def test_what_was_only_on_a_node_is_lost_with_it(rig):
    node = rig.node()
    rig.run(node, manifests.sandbox("parent"))
    lost, gone = rig.take(node, "lost"), rig.take(node, "gone")
    rig.take(node, "safe", durable=True)
    rig.ns.apply(snapshot("late", sandboxName="parent"))
    rig.order(node, "capture")
    assert condition(gone, "Durable")["reason"] == "NoBucket"

    node.report(uid(lost), "Failed", message="no such snapshot")
    rig.says(KIND, "lost", "Ready", "Lost", "no such snapshot")
    rig.store(node, uid(lost), digest="sha256:another")
    rig.settle()
    rig.says(KIND, "lost", "Ready", "Lost")
    rig.ns.apply(fork("child", "lost"))
    rig.says("sandbox", "child", "Ready", "RestoreRefused", "has lost it")

    rig.remove(node)
    rig.says(KIND, "gone", "Ready", "Lost", "is gone")
    rig.says(KIND, "late", "Ready", "Failed", "was removed")
    soon(lambda: rig.ns.get(KIND, "safe")["status"]["local"] is False, "its copy to be gone")
    rig.says(KIND, "safe", "Ready", "Stored")

    for name in "lost", "gone", "late":
        rig.ns.delete(KIND, name)
    rig.ns.delete(KIND, "safe", "--wait=false")
    rig.says(KIND, "safe", "Ready", "Deleting", "No connected node has a bucket")
    rig.carry_out_deletion(rig.node(bucket=True), "safe")


@slow
def test_a_node_that_has_lost_its_bucket_cannot_delete_from_it(rig):
    node = rig.node()
    rig.run(node, manifests.sandbox("parent"))
    rig.take(node, "left", durable=True)
    rig.take(node, durable=True)
    rig.discard(node, "left")
    assert rig.event("left", "LeftInBucket")["type"] == "Warning"

    other = rig.node(bucket=True)
    rig.ns.delete(KIND, "snap", "--wait=false")
    node.report(rig.order(node, "delete", "snap")[0], "Deleted")
    rig.carry_out_deletion(other, "snap")
    assert rig.events("snap", "LeftInBucket") == []


@slow
def test_a_namespace_does_not_wait_for_a_removed_node(rig):
    node = rig.node()
    rig.run(node, manifests.sandbox("parent"))
    rig.take(node)
    rig.remove(node)
    rig.ns.delete("pod", "parent", "--wait=false")
    rig.finish("parent")
    rig.ns.remove()
    rig.plane.wait_until_gone("namespace", rig.ns.name)


@slow
def test_a_deletion_gives_up_on_a_node_that_stays_away(rig):
    node = rig.node()
    rig.run(node, manifests.sandbox("parent"))
    rig.take(node)
    node.close()
    rig.ns.delete(KIND, "snap", "--wait=false")
    rig.says(KIND, "snap", "Ready", "Deleting", node.name)
    rig.ns.wait_until_gone(KIND, "snap", timeout=180)


@slow
def test_an_import_recovers_a_snapshot_once(rig):
    ns, key = rig.ns, str(uuid.uuid4())
    source = rig.node()
    rig.run(source, manifests.sandbox("parent"))
    taken = rig.take(source)
    ns.apply(importing("twin", uid(taken)), importing("a", key), importing("b", key))
    rig.says(KIND, "twin", "Ready", "DuplicateID", "snap has this id")
    rig.says(KIND, "a", "Ready", "NoBucket")

    node = rig.node(bucket=True)
    winner = rig.order(node, "import")[1]["name"]
    loser = ({"a", "b"} - {winner}).pop()
    rig.says(KIND, loser, "Ready", "DuplicateID")
    rig.store(node, key, durable=True, local=False, about=taken["status"]["fingerprint"])
    assert rig.says(KIND, winner, "Forkable", "Forkable")["status"]["id"] == key
    ns.apply(fork("child", winner))
    assert rig.restore(node, rig.bind("child", node), "id")["id"] == key

    stranger = rig.plane.create_namespace(f"{ns.name[:50]}-other")
    stranger.apply(importing("theft", key))
    refusal = stranger.wait_for(KIND, "theft", "Ready", "False", "DuplicateID")
    assert winner not in refusal["message"].split()
    stranger.delete(KIND, "theft")
    stranger.remove()
    ns.apply(importing("unread", str(uuid.uuid4())))
    rig.order(node, "import")
    for name in "twin", loser, "unread":
        ns.delete(KIND, name)
    assert [
        each for _, each in node.past_orders + source.past_orders if each["action"] == "delete"
    ] == []


@slow
def test_time_to_live(rig):
    node = rig.node()
    rig.run(node, manifests.sandbox("parent"))
    rig.take(node)
    rig.take(node, "lasting")
    rig.ns.patch(KIND, "lasting", {"spec": {"ttl": "1h"}})
    rig.ns.patch(KIND, "snap", {"spec": {"ttl": "3s"}})
    rig.carry_out_deletion(node, "snap")
    assert "deletionTimestamp" not in rig.ns.get(KIND, "lasting")["metadata"]


@slow
def test_concurrent_captures_stay_within_the_bound(bare_plane, rig):
    bound = 2 * SMALL_MIB + 100
    relay = bare_plane.relay()
    bare_plane.start_controller(f"--max-snapshot-mib={bound}", api_port=relay.port)
    node, names = rig.node(), "abcde"
    for name in names:
        rig.run(node, manifests.sandbox(name, **SMALL))
    # One reservation is made, and the controller neither hears the answer nor sees it at once.
    relay.delay(0.5, "sandboxsnapshots")
    relay.lose_answer("PATCH .*/sandboxsnapshots/./status")
    rig.ns.apply(*(snapshot(name, sandboxName=name) for name in names))

    def reasons():
        return sorted(condition(each, "Ready").get("reason", "") for each in rig.ns.list(KIND))

    soon(lambda: reasons() == ["Capturing"] * 2 + ["Queued"] * 3, "two to be under way")
    soon(lambda: len(rig.orders(node, "capture")) == 2, "their orders")
    for key, order in rig.orders(node, "capture").items():
        rig.store(node, key, sizeBytes=order["maxBytes"])
    soon(lambda: reasons() == ["Capturing", "Queued", "Queued", "Stored", "Stored"], "a third")
    key, order = soon(lambda: next(iter(rig.orders(node, "capture").items()), None), "its order")
    assert order["maxBytes"] == 100 * MIB
    rig.store(node, key, sizeBytes=100 * MIB)
    soon(lambda: reasons() == ["QuotaExceeded"] * 2 + ["Stored"] * 3, "the rest to fail")
    assert relay.lost

    rig.discard(node, order["name"])
    rig.ns.apply(snapshot("again", sandboxName="a"))
    rig.order(node, "capture", "again")
    relay.close()


@slow
def test_a_follower_gives_orders_and_its_reports_count_once_it_leads(bare_plane, rig):
    leader = bare_plane.start_controller("--lease-seconds=4")
    node = rig.node()
    rig.run(node, manifests.sandbox("parent"))
    rig.ns.apply(snapshot("snap", sandboxName="parent"))
    key, order = rig.order(node, "capture")
    follower = bare_plane.start_controller("--lease-seconds=4")
    leader.kill()
    soon(lambda: node.port == follower.link_port, "the node to move")
    assert node.orders == {key: order}
    rig.store(node, key)
    assert not follower.has_led()
    rig.says(KIND, "snap", "Ready", "Stored")


@slow
def test_it_works_beside_another_controller(bare_plane, rig):
    ns = rig.ns
    bare_plane.start_controller("--sandbox-api=external")
    node, other = rig.node(), rig.node()
    spec = {"runtimeClassName": "kata-sunaba", "nodeName": node.name}
    parent = ns.create(manifests.sandbox("parent"))
    pod = manifests.pod("parent-x7", spec=spec)
    owner = {key: parent[key] for key in ("apiVersion", "kind")} | {"name": "parent"}
    pod["metadata"]["ownerReferences"] = [owner | {"uid": uid(parent), "controller": True}]
    ns.create(pod)
    save = {"reason": "Suspend", "attempt": 1, "sandboxUID": uid(parent)}
    save["podUID"] = uid(rig.start("parent-x7"))
    ns.apply(snapshot("forged", sandboxName="parent", save=save))
    rig.says(KIND, "forged", "Ready", "NotRequested")
    taken = rig.take(node)

    def child(name, place):
        pod = manifests.pod(name, spec=spec | {"nodeName": place.name})
        pod["metadata"]["annotations"] = {"sunaba.dev/restore-from": "snap"}
        return ns.create(pod)

    assert rig.restore(node, child("near", node), "id")["id"] == uid(taken)
    assert "only on the node" in rig.restore(other, child("far", other), "refusal")["refusal"]
    rig.discard(node, "snap")
