"""Sandboxes that are saved with their memory when they are suspended, evicted or expire."""

import copy
import json
import os
import time

import pytest

from harness import manifests
from harness.commands import eventually
from harness.internet import sha256
from harness.kubectl import condition
from harness.namespace import Pod
from harness.snapshots import (
    ask,
    fork_of,
    keeper,
    reasons,
    resume,
    set_mode,
    start_keeper,
    suspend,
    take,
)
from harness.vm import Vm

pytestmark = pytest.mark.slow

HOST = "api.example.test"
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def saving(ns, **more):
    save = {"onSuspend": True, "onEviction": True, "beforeExpiry": True}
    ns.apply(manifests.profile("all", labels={}, save=save, **more))
    ns.wait_for("sandboxprofile", "all", "Ready")


def assert_continues(pod, before):
    now = ask(pod, container="main")
    for key in ("born", "steps", "journal", "state"):
        assert now[key] == before[key]
    assert abs(now["time"] - time.time()) < 5


def node_of(pod):
    return pod.get()["spec"]["nodeName"]


def preferring(node):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    wish = [{"weight": 100, "preference": term}]
    return {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": wish}}}


def test_processes_come_back_with_their_credentials(cluster, ns, canary):
    saving(ns)
    ns.apply(manifests.credential("model", canary, HOST))
    ns.allow("box", manifests.bearer_rule(HOST, "model"))
    hook = {"exec": {"command": ["sh", "-c", "echo stopping >>/journal"]}}
    box = start_keeper(ns, keeper("box", container={"lifecycle": {"preStop": hook}}))
    for step in ("one", "two"):
        before, vm = ask(box, step), Vm(cluster.node, box)
        suspend(ns, "box")
        vm.wait_until_gone()
        assert_continues(resume(ns, "box"), before)
        sent = box.curl(f"https://{HOST}/digest").json()["authorization_sha256"]
        assert sent == sha256(f"Bearer {canary}")
    eventually(lambda: ns.list("sandboxsnapshots") == [], "the used saves to go")


def test_without_the_profile_only_claims_are_kept(ns):
    box = start_keeper(ns, keeper("box"))
    born = ask(box, "one")["born"]
    suspend(ns, "box")
    assert "Suspending" in reasons(ns, "box")
    assert ns.list("sandboxsnapshots") == []
    resume(ns, "box")
    after = eventually(lambda: ask(box), "the new keeper")
    assert after["born"] != born and after["journal"] == []


def test_a_file_on_a_claim_stays_open(ns):
    """A sidecar starts, and passes its probe, before the container that has the claim exists."""
    saving(ns)
    sidecar = {
        "name": "sidecar",
        "image": manifests.BUSYBOX,
        "command": ["httpd", "-f", "-p", "8080"],
        "restartPolicy": "Always",
        "startupProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "failureThreshold": 60},
    }
    mounts = [{"name": "home", "mountPath": "/home"}]
    mounts += [{"name": "home", "mountPath": "/part", "subPath": "part"}]
    manifest = keeper(
        "box",
        journal="/home/journal",
        container={"volumeMounts": mounts},
        spec={"initContainers": [sidecar]},
    )
    manifest["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "home"}, "spec": CLAIM}]
    box = start_keeper(ns, manifest)
    box.sh("echo there >/part/file")
    before = ask(box, "one")
    suspend(ns, "box")
    assert_continues(resume(ns, "box"), before)
    ask(box, "two")
    assert box.sh("cat /home/journal /part/file").stdout.split() == ["one", "two", "there"]
    assert "404" in box.sh("wget -O- 127.0.0.1:8080", container="sidecar", check=False).stderr

    take(ns, "point", "box")
    assert condition(ns.get("sandboxsnapshot", "point"), "Forkable")["status"] == "False"
    ns.apply(fork_of(manifest, "child", "point"))
    ns.wait_for("sandbox", "child", "Ready", status="False", reason="RestoreRefused")
    assert ask(box, "three")["journal"] == ["one", "two", "three"]


def test_a_resumed_sandbox_whose_vmm_dies_starts_cold(cluster, ns):
    saving(ns)
    box = start_keeper(ns, keeper("box"))
    born = ask(box, "one")["born"]
    suspend(ns, "box")
    Vm(cluster.node, resume(ns, "box")).vmm.send()
    eventually(lambda: ask(box)["born"] != born, "a new keeper")
    eventually(lambda: "StartedCold" in reasons(ns, "box"), "the Event")


def test_it_is_saved_before_it_expires(ns):
    saving(ns)
    manifest = keeper("box")
    doomed = copy.deepcopy(manifest)
    doomed["spec"]["shutdownPolicy"] = "Delete"
    before = ask(start_keeper(ns, doomed), "one")
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    ns.patch("sandbox", "box", {"spec": {"shutdownTime": now}})
    ns.wait_until_gone("sandbox", "box")
    (left,) = ns.list("sandboxsnapshots")
    assert_continues(ns.start(fork_of(manifest, "heir", left["metadata"]["name"])), before)


def test_a_plain_deletion_saves_nothing(ns):
    saving(ns)
    script = "trap 'exit 0' TERM; sleep infinity & wait"
    spec = {"terminationGracePeriodSeconds": 600}
    uid = ns.sandbox("box", command=("sh", "-c", script), spec=spec).uid
    ns.delete("pod", "box")
    ns.wait_for("sandbox", "box", "Ready")
    assert Pod(ns, "box").uid != uid
    assert ns.list("sandboxsnapshots") == []


def test_a_failed_save_keeps_the_pod_and_its_processes(ns, bucket):
    saving(ns)
    box = start_keeper(ns, keeper("box"))
    before, uid = ask(box, "one"), box.uid
    with bucket.stopped():
        set_mode(ns, "box", "Suspended")
        ns.wait_for("sandbox", "box", "Suspended", status="False", reason="SaveFailed", timeout=300)
        set_mode(ns, "box", "Running")
        eventually(lambda: ask(box), "it to run again", timeout=300)
        assert_continues(box, before)
    assert box.uid == uid and "deletionTimestamp" not in box.get()["metadata"]
    assert box.get()["status"]["containerStatuses"][0]["restartCount"] == 0


def test_an_eviction_with_the_bucket_away_saves_to_the_node(ns, bucket):
    saving(ns)
    box = start_keeper(ns, keeper("box"))
    before, uid = ask(box, "one"), box.uid
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "box"}}
    path = f"/api/v1/namespaces/{ns.name}/pods/box/eviction"
    with bucket.stopped():
        ns.kubectl("create", "--raw", path, "--filename=-", stdin=json.dumps(eviction))
        eventually(lambda: ns.get("pod", "box") and box.uid != uid, "the next pod", timeout=400)
        ns.wait_for("pod", "box", "Ready")
        assert_continues(box, before)


def test_a_drain_loses_no_work(cluster, ns, bucket, second_node):
    saving(ns)
    spec = preferring(second_node.name) | {"terminationGracePeriodSeconds": 1}
    box = start_keeper(ns, keeper("box", spec=spec))
    assert node_of(box) == second_node.name
    before = ask(box, "one")
    try:
        flags = ("--ignore-daemonsets", "--force", "--pod-selector=app=box")
        cluster.kubectl("drain", second_node.name, *flags, timeout=300)
        eventually(lambda: ns.get("pod", "box") and node_of(box) == cluster.node.name, "the move")
        ns.wait_for("pod", "box", "Ready")
    finally:
        cluster.kubectl("uncordon", second_node.name)
    assert_continues(box, before)


def test_it_outlives_its_node_and_is_unreadable_in_the_bucket(
    cluster, ns, bucket, second_node, canary
):
    saving(ns)
    ns.apply(manifests.credential("model", canary, HOST))
    ns.allow("box", manifests.bearer_rule(HOST, "model"))
    box = start_keeper(ns, keeper("box", mib=100, spec=preferring(second_node.name)))
    assert node_of(box) == second_node.name
    box.curl(f"https://{HOST}/digest")
    secret = os.urandom(24).hex()
    before = ask(box, secret)
    suspend(ns, "box")

    cluster.remove_node()
    try:
        names = bucket.names()
        assert any(name.startswith(f"snapshots/{ns.name}/") for name in names)
        for name in names:
            stored = bucket.read(name)
            assert secret[:16].encode() not in stored and canary.encode() not in stored, name
        assert_continues(resume(ns, "box"), before)
        assert node_of(box) == cluster.node.name
        # The pod's links keep what was fetched, decrypted, so this searches the snapshot itself.
        assert cluster.node.files_containing(secret) != []
        assert cluster.node.files_containing(canary) == []
    finally:
        cluster.add_node()


def test_a_sidecar_that_had_crashed_keeps_nothing_from_coming_back(ns):
    """It restarts before the container that has the claim, and before that has the new files."""
    saving(ns)

    def secret(text):
        data = {"stringData": {text: text}}
        return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": text}} | data

    mounts = [{"name": "secret", "mountPath": "/secret"}]
    sidecar = {
        "name": "sidecar",
        "image": manifests.BUSYBOX,
        "command": [
            "sh",
            "-c",
            "until [ -e /dev/shm/crash ] && [ -e /secret/old ]; do sleep 1; done",
        ],
        "restartPolicy": "Always",
        "volumeMounts": mounts,
    }
    manifest = keeper(
        "box",
        container={"volumeMounts": [*mounts, {"name": "home", "mountPath": "/home"}]},
        spec={
            "initContainers": [sidecar],
            "volumes": [{"name": "secret", "secret": {"secretName": "old"}}],
        },
    )
    manifest["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "home"}, "spec": CLAIM}]
    ns.apply(secret("old"), secret("new"))
    box = start_keeper(ns, manifest)
    before = ask(box, "one")
    box.sh("touch /dev/shm/crash")

    def backs_off():
        status = box.get()["status"]["initContainerStatuses"][0]
        return status["restartCount"] > 0 and "running" not in status["state"]

    eventually(backs_off, "the sidecar to back off")
    suspend(ns, "box")
    volume = {"name": "secret", "secret": {"secretName": "new"}}
    ns.patch("sandbox", "box", {"spec": {"podTemplate": {"spec": {"volumes": [volume]}}}})
    assert_continues(resume(ns, "box"), before)
    assert box.sh("find /secret -type f -exec cat {} +").stdout == "new"
    assert box.ip in box.sh("cat /etc/hosts").stdout
    eventually(
        lambda: box.sh("cat /secret/new", container="sidecar").stdout == "new", "the sidecar"
    )
