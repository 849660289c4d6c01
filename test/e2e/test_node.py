"""What a node says of itself, and what it keeps."""

import os
import time

import pytest

from harness import eventually, manifests
from harness.vm import Vm


def labels(cluster):
    return cluster.get("node", cluster.node.name)["metadata"]["labels"]


def restart_node_pod(cluster):
    cluster.system.kubectl("rollout", "restart", "daemonset/sunaba-node")
    cluster.system.kubectl("rollout", "status", "daemonset/sunaba-node")


@pytest.fixture(scope="module")
def box(module_ns):
    return module_ns.sandbox()


def test_emulation_is_shown_on_the_node_and_the_pod(cluster, box):
    vmm = Vm(cluster.node, box).vmm.argv
    emulated = vmm[vmm.index("-accel") + 1].startswith("tcg")
    assert labels(cluster)["sunaba.dev/accelerator"] == ("emulated" if emulated else "kvm")
    annotations = box.get()["metadata"].get("annotations", {})
    assert (annotations.get("sunaba.dev/accelerator") == "emulated") == emulated


def test_what_nobody_holds_is_collected_and_the_rest_is_not(cluster, box):
    state = cluster.node.path("/var/lib/sunaba")
    leftovers = [state / each for each in ("pods/old", "templates/old", "images/a.1.draft")]
    for path in leftovers:
        path.mkdir()
        (path / "file").write_text("content")
    vm = Vm(cluster.node, box)
    memory = vm.vmm.proc / "root/vm/memory"
    (template,) = (p.parent for p in state.glob("templates/*/memory") if p.samefile(memory))
    long_ago = time.time() - 30 * 24 * 3600
    for path in [*leftovers, template, vm.directory]:
        os.utime(path, (long_ago, long_ago))

    restart_node_pod(cluster)  # it collects as it starts
    eventually(lambda: not any(path.exists() for path in leftovers), "the leftovers to go")
    assert template.exists()
    assert vm.directory.exists()
    assert box.exec("echo", "alive").stdout == "alive\n"


def test_a_node_without_kvm_runs_no_sandbox_and_says_so(cluster, module_ns):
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

        module_ns.apply(manifests.sandbox("waiting"))
        module_ns.wait_for("sandbox", "waiting", "PodScheduled", "False", "Unschedulable")
    finally:
        ask_for("emulated")
    module_ns.wait_for("sandbox", "waiting", "Ready")
