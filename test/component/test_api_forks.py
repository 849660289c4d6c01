"""What a Sandbox that is annotated with a snapshot gets: a pod, its place, a plan or a refusal."""

import pytest

from component.snapshot_rig import (
    RESTORE_FROM,
    annotated,
    fork,
    name_of,
    snapshot,
    soon,
    uid,
)
from harness import health, manifests
from harness.kubectl import condition
from harness.pools import members, wait_for_members

slow = pytest.mark.slow
CLAIMED = {"spec": {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "v"}}]}}


@pytest.fixture
def node(rig):
    """It runs the Sandbox `parent`."""
    node = rig.node()
    rig.run(node, manifests.sandbox("parent"))
    return node


def required(pod):
    affinity = pod["spec"]["affinity"]["nodeAffinity"]
    return affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]


def replace_pod(rig, pod):
    rig.ns.delete("pod", name_of(pod), "--wait=false")
    rig.finish(name_of(pod))


def test_a_fork_waits_for_its_snapshot_and_outlives_it(rig, node):
    ns = rig.ns
    ns.apply(fork("child", container={"env": [{"name": "A", "value": "b"}]}))
    health.assert_is(rig.says("sandbox", "child", "Ready", "RestoreRefused", "exist"), "Degraded")
    ns.apply(snapshot("snap", sandboxName="parent"))
    rig.says("sandbox", "child", "Ready", "DependenciesNotReady", "Waiting for the SandboxSnapshot")
    assert ns.get("pod", "child") is None

    taken = rig.take(node, vm={"cpus": 1, "memoryMiB": 512, "diskMiB": 4096})
    pod = rig.bind("child", node)
    assert required(pod)[0]["matchFields"][0]["values"] == [node.name]
    assert rig.restore(node, pod, "id") == {
        "name": "snap",
        "id": uid(taken),
        "digest": taken["status"]["digest"],
        "containers": ["main"],
    }
    assert node.plans[uid(pod)]["vm"]["diskMiB"] == 4096
    rig.start("child")
    running = rig.says("sandbox", "child", "Forked", "Restored", "snap")
    assert condition(running, "Ready")["status"] == "True"

    rig.discard(node, "snap")
    rig.restore(node, pod, "refusal")
    rig.settle()
    assert ns.get("sandbox", "child") == running and not rig.is_ending("child")


@slow
def test_refusals_name_their_cause(rig, node):
    alien = rig.node(cpu="cpu-b")
    rig.take(node, durable=True)
    rig.take(node, "shared", forkable=False)
    rig.take(node, "exotic", durable=True, cpu="cpu-z")
    rig.ns.apply(snapshot("broken", sandboxName="parent"))
    node.report(rig.order(node, "capture")[0], "Failed", message="the disk is full")

    without_pod = [
        (fork("failed", "broken"), "the disk is full"),
        (fork("unforkable", "shared"), "not Forkable"),
        (fork("mode", mode="disks"), "must be Memory or Disks"),
        (fork("empty", ""), "does not exist"),
    ]
    for sandbox, cause in without_pod:
        rig.ns.apply(sandbox)
        rig.says("sandbox", name_of(sandbox), "Ready", "RestoreRefused", cause)
        assert rig.ns.get("pod", name_of(sandbox)) is None
    rig.event("failed", "RestoreRefused")
    rig.ns.apply(fork("nowhere", "exotic"))
    rig.says("sandbox", "nowhere", "Ready", "RestoreRefused", "cpu-z (kvm), which no node has")

    def limits(**amounts):
        return {"resources": {"limits": amounts}}

    with_pod = [
        (fork("image", image="other:1"), node, '"main" differs in its image'),
        (fork("name", container={"name": "x"}), node, 'lacks its container "main"'),
        (fork("memory", container=limits(memory="1Gi")), node, "1 CPUs and 512 MiB"),
        (fork("disk", container=limits(**{"ephemeral-storage": "1Gi"})), node, "only 1024"),
        (fork("cpu"), alien, "has cpu-b"),
    ]
    for sandbox, place, cause in with_pod:
        rig.ns.apply(sandbox)
        restore = rig.restore(place, rig.bind(name_of(sandbox), place), "refusal")
        assert cause in restore["refusal"] and "id" not in restore
        rig.says("sandbox", name_of(sandbox), "Ready", "RestoreRefused", cause)

    refused = rig.pod("image")
    rig.ns.apply(fork("image"))
    rig.finish("image")
    rig.pod("image", other_than=refused)
    rig.restore(node, rig.bind("image", node), "id")


@slow
def test_what_only_the_node_finds_reaches_the_sandbox(rig, node):
    stranger = rig.node()
    taken = rig.take(node)
    rig.ns.apply(fork("child"))
    pod = rig.bind("child", node)
    rig.restore(node, pod, "id")
    node.notice(uid(pod), reason="RestoreRefused", message="memory is altered", warning=True)
    stranger.notice(uid(pod), reason="RestoreRefused", message="hearsay", warning=True)
    node.notice(uid(pod), reason="CannotSleep", message="another matter", warning=True)
    rig.event("child", "CannotSleep")
    rig.settle()
    rig.says("sandbox", "child", "Ready", "RestoreRefused", "restored: memory is altered")

    # kubelet tries again, and the node has a better copy.
    node.restored(uid(pod), uid(taken))
    rig.says("sandbox", "child", "Ready", "DependenciesNotReady")
    assert not rig.is_ending("child")


@slow
def test_disks_need_only_the_names(rig, node):
    alien = rig.node(cpu="cpu-b")
    rig.take(node, forkable=False, durable=True)
    bigger = {"resources": {"limits": {"memory": "1Gi"}}}
    rig.ns.apply(fork("child", mode="Disks", command=["other"], container=bigger))
    pod = rig.bind("child", alien)
    assert list(pod["spec"]["affinity"]["nodeAffinity"]) == [
        "preferredDuringSchedulingIgnoredDuringExecution"
    ]
    assert rig.restore(alien, pod, "id")["disksOnly"] is True


@slow
def test_the_scheduler_follows_the_affinity(rig, node):
    def make_schedulable(each):
        room = {"pods": "10", "cpu": "8", "memory": "16Gi"}
        rig.plane.patch(
            "node", each.name, {"status": {"capacity": room, "allocatable": room}}, "status"
        )
        rig.plane.patch("node", each.name, {"spec": {"taints": None}})

    twin, alien = rig.node(), rig.node(cpu="cpu-b")
    for each in node, twin, alien:
        make_schedulable(each)
    taken = rig.take(node)
    elsewhere = {"key": "metadata.name", "operator": "NotIn", "values": [node.name]}
    terms = {"nodeSelectorTerms": [{"matchFields": [elsewhere]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}

    def place_of(name):
        return soon(lambda: rig.pod(name)["spec"].get("nodeName"), f"a node for {name}", 60)

    scheduler = rig.plane.start_scheduler()
    try:
        rig.ns.apply(fork("near"), fork("away", spec={"affinity": affinity}))
        assert place_of("near") == node.name
        rig.says("sandbox", "away", "PodScheduled", "Unschedulable")
        rig.store(node, uid(taken), durable=True)
        assert place_of("away") == twin.name
        rig.ns.apply(fork("preferring"))
        assert place_of("preferring") == node.name
    finally:
        scheduler.stop()


@slow
def test_pools_and_claims_of_an_annotated_template(rig, node):
    ns = rig.ns
    rig.take(node)
    rig.take(node, "newer")
    template = manifests.template("t", {"envVarsInjectionPolicy": "Allowed"})
    template["metadata"]["annotations"] = {RESTORE_FROM: "snap"}
    ns.apply(template, manifests.pool("t", strategy="Recreate"))
    wait_for_members(ns, "t", 1)
    [member] = members(ns, "t")
    assert rig.restore(node, rig.bind(member, node), "id")["name"] == "snap"
    rig.start(member)
    rig.says("sandbox", member, "Ready", "DependenciesReady")
    ns.apply(
        manifests.claim("warm", "t"),
        manifests.claim("cold", "t", env=[{"name": "A", "value": "b"}]),
    )
    assert (
        rig.says("sandboxclaim", "warm", "Ready", "DependenciesReady")["status"]["sandbox"]["name"]
        == member
    )
    assert rig.pod("cold")["metadata"]["annotations"][RESTORE_FROM] == "snap"

    wait_for_members(ns, "t", 1, none_of=[member])
    before = members(ns, "t")
    template["metadata"]["annotations"] = {RESTORE_FROM: "newer"}
    ns.apply(template)
    wait_for_members(ns, "t", 1, none_of=before)
    [fresh] = members(ns, "t")
    assert rig.pod(fresh)["metadata"]["annotations"][RESTORE_FROM] == "newer"
    assert rig.pod(member)["metadata"]["annotations"][RESTORE_FROM] == "snap"


@slow
def test_a_later_pod_forks_again_unless_a_volume_has_moved_on(rig, node):
    rig.take(node)
    plain = manifests.sandbox("plain")
    plain["metadata"]["annotations"] = {RESTORE_FROM: "snap"}
    first = rig.run(node, plain)
    replace_pod(rig, first)
    assert rig.pod("plain", other_than=first)["metadata"]["annotations"][RESTORE_FROM] == "snap"

    first = rig.run(node, fork("homely", mode="Disks", **CLAIMED))
    replace_pod(rig, first)
    assert RESTORE_FROM not in rig.pod("homely", other_than=first)["metadata"]["annotations"]
    rig.event("homely", "StartingCold")


@slow
def test_an_annotation_never_reaches_a_pod_that_has_started(rig, node):
    rig.take(node)
    before = rig.pod("parent")
    # Its phase while kubelet runs its init containers a second time.
    ran = {"name": "main", "image": "i", "imageID": "", "containerID": "containerd://1"}
    rig.set_status("parent", phase="Pending", containerStatuses=[ran])
    rig.ns.apply(annotated(manifests.sandbox("parent"), {RESTORE_FROM: "snap", "a": "b"}))
    soon(lambda: "a" in rig.pod("parent")["metadata"]["annotations"], "the other annotation")
    rig.settle()
    after = rig.pod("parent")
    assert uid(after) == uid(before) and not rig.is_ending("parent")
    assert RESTORE_FROM not in after["metadata"]["annotations"]
