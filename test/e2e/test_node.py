"""What a node says of itself, and what it keeps."""

import json
import os
import re
import shutil
import socket
import time

import pytest

from harness import eventually, manifests
from harness.scenes import applied, is_ready, manifest, new_image, running
from harness.vm import Vm


def labels(cluster):
    return cluster.get("node", cluster.node.name)["metadata"]["labels"]


def restart_node_pod(cluster):
    cluster.system.kubectl("rollout", "restart", "daemonset/sunaba-node")
    cluster.system.kubectl("rollout", "status", "daemonset/sunaba-node")


@pytest.fixture(scope="module")
def box(shared_ns):
    with running(shared_ns, manifest("box")) as (pod,):
        yield pod


def test_emulation_is_shown_on_the_node_and_the_pod(cluster, box):
    vmm = Vm(cluster.node, box).vmm.argv
    emulated = vmm[vmm.index("-accel") + 1].startswith("tcg")
    assert labels(cluster)["sunaba.dev/accelerator"] == ("emulated" if emulated else "kvm")
    annotations = box.get()["metadata"].get("annotations", {})
    assert (annotations.get("sunaba.dev/accelerator") == "emulated") == emulated


@pytest.mark.slow
def test_an_image_is_built_before_its_pod_has_a_shim(cluster, shared_ns):
    def built():
        images = cluster.node.path("/var/lib/sunaba/images").glob("*/image.erofs")
        small = (path for path in images if path.stat().st_size < 8 << 20)
        return [path.parent for path in small if name.encode() in path.read_bytes()]

    with new_image() as name:
        # kubelet makes no sandbox while a volume is missing.
        volumes = [{"name": "late", "configMap": {"name": "late"}}]
        held_back = manifest("early", image=name, spec={"volumes": volumes})
        held_back["spec"]["containers"][0]["volumeMounts"] = [{"name": "late", "mountPath": "/l"}]
        with applied(shared_ns, held_back) as (pod,):
            eventually(lambda: [path for path in built() if not path.suffix], "the image")
            early = built()
            shared_ns.kubectl("create", "configmap", "late")
            eventually(lambda: is_ready(pod), "the pod to be Ready", pause=0.5)
            assert pod.exec("cat", "/name").stdout == name
            assert built() == early
        shared_ns.delete("configmap", "late")


def age(*paths):
    long_ago = time.time() - 30 * 24 * 3600
    for path in paths:
        os.utime(path, (long_ago, long_ago))


@pytest.mark.slow
def test_what_nobody_holds_is_collected_and_the_rest_is_not(cluster, ns):
    state = cluster.node.path("/var/lib/sunaba")
    sockets = cluster.node.path("/run/sunaba/shims")

    def collect():
        """The job reads its settings from descriptor 3, and writes its outcome there."""
        settings = {
            name: f"/var/lib/sunaba/{name}" for name in ("snapshots", "restores", "runtimes")
        }
        message = json.dumps({"settings": settings | {"retired": ""}, "input": {}})
        script = "f=$(mktemp); cat >$f; sunaba-node job collect {} 3<>$f; cat $f; rm $f"
        assert '"result"' in cluster.run("sh", "-ec", script, stdin=message).stdout

    with new_image() as name, running(ns, manifest("holder", image=name)) as (pod,):
        vm = Vm(cluster.node, pod)
        held = {}
        for target in vm.shim.descriptors():
            if found := re.fullmatch(r".*/sunaba/(templates|images|runtimes)/\w+", target):
                held[found[1]] = state / found[1] / os.path.basename(target)
        assert len(held) == 3
        in_use = [*held.values(), vm.directory, sockets / vm.directory.name]

        # What an upgrade, a reboot, a build that was killed and a shim that was killed leave.
        leftovers = [
            shutil.copytree(source, state / name, symlinks=True, copy_function=os.link)
            for source, name in (
                (held["runtimes"], f"runtimes/{'0' * 64}"),
                (vm.directory, "pods/k8s.io@rebooted"),
                (held["images"], "images/a.1.draft"),
            )
        ]
        leftovers.append(sockets / "k8s.io@killed")
        with socket.socket(socket.AF_UNIX) as dead:
            dead.bind(str(leftovers[-1]))

        age(*in_use, *leftovers)
        collect()
        assert [path for path in leftovers if path.exists()] == []
        assert [path for path in in_use if not path.exists()] == []
        assert pod.exec("cat", "/name").stdout == name
    vm.wait_until_gone()

    caches = [held["templates"], held["images"]]
    for path in caches:
        os.utime(path, (time.time() - 3600,) * 2)
    collect()
    assert all(path.exists() for path in caches), "they were used an hour ago"

    age(*held.values())
    restart_node_pod(cluster)  # it collects as it starts
    eventually(lambda: not any(path.exists() for path in caches), "the caches to go")
    assert held["runtimes"].exists(), "the node daemon holds it"


def test_a_node_without_kvm_runs_no_sandbox_and_says_so(cluster, shared_ns):
    if labels(cluster)["sunaba.dev/accelerator"] == "kvm":
        pytest.skip("KVM works on this machine")

    def ask_for(accelerator):
        cluster.system.patch(
            "configmap", "sunaba-test-cluster", {"data": {"accelerator": accelerator}}
        )
        restart_node_pod(cluster)

    try:
        ask_for("kvm")
        verdict = cluster.wait_for("node", cluster.node.name, "SunabaReady", "False")
        assert "KVM is not usable" in verdict["message"]
        eventually(lambda: "sunaba.dev/ready" not in labels(cluster), "the label to go")

        shared_ns.apply(manifests.sandbox("waiting"))
        shared_ns.wait_for("sandbox", "waiting", "PodScheduled", "False", "Unschedulable")
    finally:
        ask_for("emulated")
    shared_ns.wait_for("sandbox", "waiting", "Ready")
    shared_ns.delete("sandbox", "waiting")
