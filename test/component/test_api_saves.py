"""Suspend, eviction and expiry with a profile that asks for the pod to be saved."""

import time

import pytest

from component.snapshot_rig import (
    KIND,
    RESTORE_FROM,
    RESUME_FROM,
    annotated,
    fork,
    snapshot,
    soon,
    uid,
)
from harness import manifests
from harness.kubectl import condition

slow = pytest.mark.slow
PAST = "2020-01-01T00:00:00Z"
CLAIMED = {"spec": {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "v"}}]}}
SHARING = {"forkable": False, "vm": {"cpus": 1, "memoryMiB": 512, "diskMiB": 10240, "shares": True}}


def saving(rig, node, when, sandbox=None, **terms):
    """Runs the Sandbox `box` under a profile that saves it, and returns its pod."""
    rig.ns.apply(manifests.profile("box", labels={}, save={when: True}, **terms))
    rig.ns.wait_for("sandboxprofile", "box", "Ready")
    return rig.run(node, sandbox or manifests.sandbox("box"))


def set_mode(rig, mode):
    rig.ns.patch("sandbox", "box", {"spec": {"operatingMode": mode}})


def suspend(rig, node, **facts):
    """Returns the save's id and name."""
    set_mode(rig, "Suspended")
    key, order = rig.order(node, "capture")
    rig.store(node, key, **facts)
    rig.finish("box")
    rig.says("sandbox", "box", "Suspended", "PodTerminated")
    return key, order["name"]


def evict(rig, name="box"):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    rig.plane.api.call("POST", rig.ns.path("pod", f"{name}/eviction"), eviction)


def cycle(rig, node, between=lambda action: action()):
    """Suspends and resumes. `between` is given each move of the user, kubelet or the node."""
    first = saving(rig, node, "onSuspend", manifests.sandbox("box", **CLAIMED))
    between(lambda: set_mode(rig, "Suspended"))
    key, order = rig.order(node, "capture")
    assert (order["pod"], order["final"]) == (uid(first), True)
    rig.says("sandbox", "box", "Suspended", "Saving", order["name"])
    assert not rig.is_ending("box")

    between(lambda: rig.store(node, key, durable=True, **SHARING))
    soon(lambda: rig.is_ending("box"), "the pod's deletion")
    between(lambda: rig.finish("box"))
    rig.says("sandbox", "box", "Suspended", "PodTerminated")
    assert rig.order(node, "keep")[1]["final"] is True

    between(lambda: set_mode(rig, "Running"))
    second = rig.pod("box")
    between(lambda: rig.bind("box", node))
    restore = rig.restore(node, second, "once")
    assert restore["id"] == key and "confirmed" not in restore
    between(lambda: node.restored(uid(second), key))
    rig.restore(node, second, "confirmed")
    save = rig.ns.get(KIND, order["name"])
    assert save["status"]["resumedBy"] == uid(second)
    assert "deletionTimestamp" not in save["metadata"]

    between(lambda: rig.start("box"))
    rig.order(node, "delete")
    between(lambda: node.report(key, "Deleted"))
    soon(lambda: rig.ns.list(KIND) == [], "the used save to go")
    rig.says("sandbox", "box", "Ready", "DependenciesReady")
    assert uid(rig.pod("box")) == uid(second)
    assert {each for each, _ in node.past_orders} == {key}


def test_suspend_and_resume(rig):
    cycle(rig, rig.node(bucket=True))
    rig.event("box", "Saved")
    assert rig.events("box", "Suspending") == rig.events("box", "SaveDiscarded") == []


@slow
def test_the_controller_is_killed_at_each_stage(bare_plane, rig):
    controller = bare_plane.start_controller("--replica-name=only")
    node = rig.node(bucket=True)

    def while_it_is_dead(action):
        controller.kill()
        soon(lambda: node.port is None, "the link to end")
        action()
        controller.start()
        soon(lambda: node.port, "the link")

    cycle(rig, node, while_it_is_dead)


@slow
def test_each_write_loses_its_answer_while_the_watches_lag(bare_plane, rig):
    relay = bare_plane.relay()
    bare_plane.start_controller(api_port=relay.port)
    node = rig.node(bucket=True)
    relay.delay(0.3, "sandboxsnapshots", "pods")
    writes = ["POST .*snapshots$", "DELETE .*/pods/", "DELETE .*snapshots/", "PATCH .*-1$"]
    for pattern in writes + ["PATCH .*snapshots/.*/status"] * 4:
        relay.lose_answer(pattern)
    cycle(rig, node)
    assert len(relay.lost) == 8
    relay.close()


@slow
def test_without_a_profile_only_claims_are_kept(rig):
    node = rig.node()
    rig.run(node, manifests.sandbox("box"))
    set_mode(rig, "Suspended")
    rig.finish("box")
    assert "Only PersistentVolumeClaims" in rig.event("box", "Suspending")["message"]
    assert [each for each in rig.ns.writes() if KIND in each.resource] == []


@slow
def test_a_failed_save_keeps_the_pod_and_is_tried_again(rig):
    node = rig.node()
    saving(rig, node, "onSuspend")
    set_mode(rig, "Suspended")
    key, first = rig.order(node, "capture")
    node.report(key, "Failed", message="the bucket is down")
    rig.says("sandbox", "box", "Suspended", "SaveFailed", "the bucket is down")
    rig.event("box", "SaveFailed")
    assert len(rig.ns.list(KIND)) == 1

    key, second = rig.order(node, "capture", first["name"][:-1] + "2")
    rig.carry_out_deletion(node, first["name"])
    node.report(key, "Failed", message="still down")
    rig.says("sandbox", "box", "Suspended", "SaveFailed", "still down")
    set_mode(rig, "Running")
    rig.carry_out_deletion(node, second["name"])
    rig.says("sandbox", "box", "Ready", "DependenciesReady")
    assert not rig.is_ending("box")


@slow
def test_running_again_in_the_middle_of_a_save(rig):
    node = rig.node()
    first = saving(rig, node, "onSuspend")
    set_mode(rig, "Suspended")
    key, order = rig.order(node, "capture")
    set_mode(rig, "Running")
    rig.says("sandbox", "box", "Ready", "DependenciesNotReady", "is being saved")
    assert node.orders == {key: order} and not rig.is_ending("box")
    rig.store(node, key)
    rig.finish("box")
    second = rig.pod("box", other_than=first)
    rig.bind("box", node)
    assert rig.restore(node, second, "once")["id"] == key


@slow
def test_suspending_in_the_middle_of_a_resume(rig):
    node = rig.node()
    saving(rig, node, "onSuspend")
    key, name = suspend(rig, node)
    set_mode(rig, "Running")
    unconfirmed = rig.bind("box", node)
    rig.restore(node, unconfirmed, "once")
    set_mode(rig, "Suspended")
    soon(lambda: rig.is_ending("box"), "the pod's deletion")
    node.restored(uid(unconfirmed), key)
    rig.settle()
    rig.finish("box")
    assert "resumedBy" not in rig.ns.get(KIND, name)["status"]

    set_mode(rig, "Running")
    confirmed = rig.bind("box", node)
    rig.restore(node, confirmed, "once")
    node.restored(uid(confirmed), key)
    rig.restore(node, confirmed, "confirmed")
    set_mode(rig, "Suspended")
    rig.says("sandbox", "box", "Suspended", "Saving", "once its containers")
    rig.start("box")
    assert rig.order(node, "capture")[1]["pod"] == uid(confirmed)


@slow
def test_no_other_pod_runs_a_save(rig):
    ns, node, other = rig.ns, rig.node(), rig.node()
    saving(rig, node, "onSuspend")
    key, name = suspend(rig, node)
    rig.says(KIND, name, "Forkable", "Reserved")
    spec = {"nodeName": node.name, "runtimeClassName": "kata-sunaba"}
    spec["automountServiceAccountToken"] = False
    for annotation, cause in (RESUME_FROM, "not a save of this"), (RESTORE_FROM, "not Forkable"):
        thief = manifests.pod(annotation.partition("/")[2], spec=spec)
        pod = ns.create(annotated(thief, {annotation: name}))
        assert cause in rig.restore(node, pod, "refusal")["refusal"]

    set_mode(rig, "Running")
    heir = rig.bind("box", node)
    rig.restore(node, heir, "once")
    other.restored(uid(heir), key)
    node.restored(uid(heir), "0123")
    rig.settle()
    assert "resumedBy" not in ns.get(KIND, name)["status"]
    node.restored(uid(heir), key)
    rig.restore(node, heir, "confirmed")

    ns.delete("pod", "box", "--wait=false")
    rig.finish("box")
    late = rig.pod("box", other_than=heir)
    rig.bind("box", node)
    assert "has run since" in rig.restore(node, late, "refusal")["refusal"]
    rig.says("sandbox", "box", "Ready", "RestoreRefused", "has run since")
    ns.patch("sandbox", "box", {"metadata": {"annotations": {"sunaba.dev/resume-disks-of": name}}})
    rig.finish("box")
    restore = rig.restore(node, rig.bind("box", node), "disksOnly")
    assert "once" not in restore
    rig.start("box")
    rig.carry_out_deletion(node, name)


@slow
def test_a_user_cannot_stop_a_pod_with_a_save_of_their_own(rig):
    node = rig.node()
    pod = saving(rig, node, "onSuspend")
    save = {"reason": "Suspend", "podUID": uid(pod), "attempt": 1}
    save["sandboxUID"] = uid(rig.ns.get("sandbox", "box"))
    rig.ns.create(snapshot("forged", sandboxName="box", save=save))
    rig.ns.wait_until_gone(KIND, "forged")
    assert node.past_orders == [] and not rig.is_ending("box")


@slow
def test_a_refused_resume_keeps_the_save_until_it_is_given_up(rig):
    node = rig.node()
    saving(rig, node, "onSuspend")
    _, name = suspend(rig, node)
    changed = manifests.sandbox("box", image="other:1")["spec"] | {"operatingMode": "Running"}
    rig.ns.patch("sandbox", "box", {"spec": changed})
    refused = rig.bind("box", node)
    box = rig.says("sandbox", "box", "Ready", "RestoreRefused", "differs in its image")
    assert "delete that SandboxSnapshot" in condition(box, "Ready")["message"]
    rig.says(KIND, name, "Ready", "Stored")

    rig.discard(node, name)
    rig.event("box", "SaveDiscarded")
    rig.finish("box")
    assert RESUME_FROM not in rig.pod("box", other_than=refused)["metadata"]["annotations"]


@slow
def test_a_pod_that_fails_to_restore_does_not_spend_the_save(rig):
    node = rig.node()
    saving(rig, node, "onSuspend")
    _, name = suspend(rig, node)
    set_mode(rig, "Running")
    rig.bind("box", node)
    # As kubelet reports containers that could not be started.
    rig.set_status("box", phase="Running")
    rig.says("sandbox", "box", "Ready", "DependenciesNotReady", "Running but not Ready")
    set_mode(rig, "Suspended")
    rig.finish("box")
    [save] = rig.ns.list(KIND)
    assert save["metadata"]["name"] == name and "resumedBy" not in save["status"]


def confirm_too_late(rig, node):
    """The shim has given up, and kubelet has yet to try again. Returns the save's name."""
    saving(rig, node, "onSuspend")
    key, name = suspend(rig, node)
    set_mode(rig, "Running")
    pod = rig.bind("box", node)
    rig.restore(node, pod, "once")
    set_container(rig, terminated={"exitCode": 128, "reason": "StartError"})
    node.restored(uid(pod), key)
    rig.restore(node, pod, "confirmed")
    rig.settle()
    assert "deletionTimestamp" not in rig.ns.get(KIND, name)["metadata"]
    return name


def set_container(rig, **state):
    status = {"name": "main", "image": "i", "imageID": "", "state": state}
    patch = {"status": {"phase": "Running", "containerStatuses": [status]}}
    rig.ns.patch("pod", "box", patch, "status")


@slow
def test_a_save_is_kept_until_its_containers_run(rig):
    node = rig.node()
    name = confirm_too_late(rig, node)
    set_container(rig, running={})
    rig.carry_out_deletion(node, name)


@slow
def test_a_later_save_replaces_one_that_was_kept(rig):
    node = rig.node()
    name = confirm_too_late(rig, node)
    key, _ = suspend(rig, node)
    rig.carry_out_deletion(node, name)
    set_mode(rig, "Running")
    assert rig.restore(node, rig.bind("box", node), "once")["id"] == key


@slow
def test_a_suspended_fork_resumes_its_own_save(rig):
    node = rig.node()
    rig.run(node, manifests.sandbox("parent"))
    rig.take(node)
    saving(rig, node, "onSuspend", fork("box"))
    rig.discard(node, "snap")
    key, name = suspend(rig, node)
    set_mode(rig, "Running")
    assert rig.restore(node, rig.bind("box", node), "once")["id"] == key
    rig.ns.delete("sandbox", "box")
    rig.carry_out_deletion(node, name)


@slow
def test_an_evicted_pod_is_saved_and_a_deleted_one_is_not(rig):
    node, other = rig.node(bucket=True), rig.node(bucket=True)
    first = saving(rig, node, "onEviction")
    assert "ending" not in rig.plan(node, first, lambda plan: plan.get("saveOnEviction"))
    evict(rig)
    rig.plan(node, first, lambda plan: plan.get("ending") == "save")
    key, order = rig.order(node, "capture")
    assert order["final"] is True

    # Its grace period ends while the upload goes on.
    rig.finish("box")
    rig.says("sandbox", "box", "Ready", "DependenciesNotReady", "To give it up")
    assert rig.ns.get("pod", "box") is None
    rig.store(node, key, durable=True)
    second = rig.bind("box", other)
    assert rig.restore(other, second, "once")["id"] == key
    other.restored(uid(second), key)
    rig.start("box")
    rig.carry_out_deletion(node, order["name"])

    rig.ns.delete("pod", "box", "--wait=false")
    rig.plan(other, second, lambda plan: plan.get("ending") == "stop")
    rig.finish("box")
    assert RESUME_FROM not in rig.pod("box", other_than=second)["metadata"]["annotations"]
    assert other.past_orders == []


@slow
def test_a_failed_save_of_an_evicted_pod_is_not_kept_quiet(rig):
    node = rig.node()
    first = saving(rig, node, "onEviction")
    evict(rig)
    key, order = rig.order(node, "capture")
    rig.finish("box")
    node.report(key, "Failed", message="the pod has ended")
    assert RESUME_FROM not in rig.pod("box", other_than=first)["metadata"]["annotations"]
    assert rig.event("box", "SaveFailed")["type"] == "Warning"
    rig.carry_out_deletion(node, order["name"])


def assert_survives(rig, name):
    rig.ns.wait_until_gone("sandbox", "box")
    save = rig.says(KIND, name, "Forkable", "Forkable")
    assert not save["metadata"].keys() & {"ownerReferences", "deletionTimestamp"}


@slow
def test_a_save_before_expiry_outlives_the_sandbox(rig):
    node = rig.node()
    box = manifests.sandbox("box")
    box["spec"]["shutdownPolicy"] = "Delete"
    pod = saving(rig, node, "beforeExpiry", box, lifetime={"max": "4s"})
    lifetime = rig.plan(node, pod, lambda plan: "limits" in plan)["limits"]["lifetime"]
    assert lifetime["deadline"] - lifetime["expires"] == 310_000
    key, order = rig.order(node, "capture")
    rig.says("sandbox", "box", "Ready", "SandboxExpired")
    rig.settle()
    assert not rig.is_ending("box") and rig.ns.get("sandbox", "box")
    rig.store(node, key)
    assert_survives(rig, order["name"])


@slow
def test_a_suspended_sandbox_leaves_its_save_when_it_expires(rig):
    node = rig.node()
    rig.ns.apply(manifests.profile("too", labels={}, save={"beforeExpiry": True}))
    saving(rig, node, "onSuspend")
    _, name = suspend(rig, node)
    rig.ns.patch("sandbox", "box", {"spec": {"shutdownTime": PAST, "shutdownPolicy": "Delete"}})
    assert_survives(rig, name)


@slow
def test_an_expired_sandbox_that_is_given_more_time_resumes(rig):
    node = rig.node()
    saving(rig, node, "beforeExpiry")
    rig.ns.patch("sandbox", "box", {"spec": {"shutdownTime": PAST}})
    key, _ = rig.order(node, "capture")
    rig.store(node, key)
    rig.finish("box")
    rig.ns.patch("sandbox", "box", {"spec": {"shutdownTime": None}})
    assert rig.restore(node, rig.bind("box", node), "once")["id"] == key


@slow
def test_an_expired_claim_waits_for_the_save(rig):
    ns, node = rig.ns, rig.node()
    ns.apply(manifests.profile("all", labels={}, save={"beforeExpiry": True}))
    ns.apply(manifests.template("t"), manifests.pool("t", 0), manifests.claim("box", "t"))
    rig.bind("box", node)
    rig.start("box")
    rig.says("sandboxclaim", "box", "Ready", "DependenciesReady")
    lifecycle = {"shutdownTime": PAST, "shutdownPolicy": "Delete"}
    ns.patch("sandboxclaim", "box", {"spec": {"lifecycle": lifecycle}})
    key, order = rig.order(node, "capture")
    # It looks again every second.
    time.sleep(1.5)
    assert ns.get("sandboxclaim", "box") and not rig.is_ending("box")
    rig.store(node, key)
    ns.wait_until_gone("sandboxclaim", "box")
    assert_survives(rig, order["name"])


@slow
def test_a_failing_save_on_suspension_does_not_outlast_the_claim(rig):
    ns, node = rig.ns, rig.node()
    ns.apply(manifests.profile("all", labels={}, save={"onSuspend": True}))
    ns.apply(manifests.template("t"), manifests.pool("t", 0), manifests.claim("box", "t"))
    rig.bind("box", node)
    rig.start("box")
    rig.says("sandboxclaim", "box", "Ready", "DependenciesReady")
    set_mode(rig, "Suspended")
    node.report(rig.order(node, "capture")[0], "Failed", message="the bucket is down")
    lifecycle = {"shutdownTime": PAST, "shutdownPolicy": "Delete"}
    ns.patch("sandboxclaim", "box", {"spec": {"lifecycle": lifecycle}})
    soon(lambda: not ns.get("sandboxclaim", "box"), "the claim to be gone")
