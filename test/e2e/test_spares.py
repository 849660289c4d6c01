"""Spare VMs: which pods they serve, and that such a pod is like any other."""

import os
import shutil
import time

import pytest

from harness import manifests, spares
from harness.commands import eventually, run
from harness.snapshots import fork_of, take
from harness.vm import SHIM, Vm

SERVED = "a spare VM served this start"
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
SPINNER = ("sh", "-c", "while :; do :; done")


@pytest.fixture
def node(cluster):
    spares.end_all(cluster.node)
    return cluster.node


def spare_after(node, pod):
    shim = eventually(lambda: spares.left_by(node, pod.uid), "a shim to stand by")
    return shim, spares.wait_until_stopped(node, shim)


def logged(node, ns, name):
    lines = (node.logs / "containerd.log").read_text(errors="replace").splitlines()
    return "\n".join(line for line in lines if f"shim {ns.name}/{name}:" in line)


def cgroups(process):
    return (process.proc / "cgroup").read_text()


def mapped_memory(vmm):
    """The inode of the file that its guest's memory is a private copy of."""
    lines = (vmm.proc / "maps").read_text().splitlines()
    return next(line.split()[4] for line in lines if "/vm/memory" in line)


def test_the_next_pod_takes_the_spare_and_is_a_pod_like_any_other(node, shared_ns):
    first = shared_ns.sandbox("model")
    shim, vmm = spare_after(node, first)
    assert "/sunaba-spares" in cgroups(vmm)
    assert (vmm.proc / "oom_score_adj").read_text() == "1000\n"

    shared_ns.allow("heir", {"hosts": ["allowed.example.test"]})
    second = shared_ns.sandbox("heir")
    vm = Vm(node, second)
    assert (vm.shim.pid, vm.vmm) == (shim.pid, vmm)
    assert SERVED in logged(node, shared_ns, "heir")
    assert cgroups(vmm).count(second.uid) == cgroups(Vm(node, first).vmm).count(first.uid) > 0
    assert (vm.directory / "disk").exists()

    name, address, now = second.sh("hostname; hostname -i; date +%s").stdout.split()
    assert (name, address) == ("heir", second.ip) and abs(int(now) - time.time()) < 30
    noise = "head -c 16 /dev/urandom | od -An -tx1"
    assert first.sh(noise).stdout != second.sh(noise).stdout
    fetch = "wget -qO- -T 20 http://{}.example.test/"
    assert "allowed.example.test" in second.sh(fetch.format("allowed")).stdout
    assert second.sh(fetch.format("other"), check=False).status != 0

    for kind, name in (("sandbox", "model"), ("sandbox", "heir"), ("egresspolicy", "heir")):
        shared_ns.delete(kind, name, "--wait=false")
    vm.wait_until_gone()


@pytest.mark.slow
def test_another_namespace_never_gets_it(node, shared_ns, ns):
    ours = shared_ns.sandbox("tenant")
    shim, vmm = spare_after(node, ours)
    origin, tenants = shim.argv[2], mapped_memory(vmm)
    theirs = ns.sandbox("stranger")
    assert Vm(node, theirs).shim.pid != shim.pid

    # Not even if the node is misled into giving it one.
    spares.end_all(node)
    argv = (f"/var/lib/sunaba/bin/{SHIM}", theirs.uid, origin, "template", " " * 255, "standby")
    run("sh", "-c", '"$@" </dev/null >/dev/null 2>&1', "sh", *argv)
    shim, vmm = spare_after(node, theirs)
    assert mapped_memory(vmm) == tenants
    vm = Vm(node, ns.sandbox("misled"))
    assert vm.shim.pid == shim.pid and vm.vmm != vmm
    assert mapped_memory(vm.vmm) == mapped_memory(Vm(node, theirs).vmm) != tenants
    shared_ns.delete("sandbox", "tenant", "--wait=false")


@pytest.mark.slow
def test_it_does_not_serve_once_its_directory_has_been_replaced(node, ns):
    """As a damaged snapshot's is, by the bucket's copy."""
    shim, vmm = spare_after(node, ns.sandbox("first"))
    origin = node.path(shim.argv[2])
    copy = shutil.copytree(origin, f"{origin}.copy", copy_function=os.link)
    node.kill(shim.pid, "STOP")  # it leaves if it sees the name missing
    origin.rename(f"{origin}.old.draft")
    os.rename(copy, origin)
    node.kill(shim.pid, "CONT")

    vm = Vm(node, ns.sandbox("second"))
    assert vm.shim.pid == shim.pid and vm.vmm != vmm


@pytest.mark.slow
def test_a_snapshots_spare_runs_nothing_and_goes_with_the_snapshot(node, ns):
    manifest = manifests.sandbox("parent", command=SPINNER)
    ns.start(manifest).sh("echo kept >/file")
    take(ns, "point", "parent")
    ns.delete("sandbox", "parent")
    first = ns.start(fork_of(manifest, "first", "point"))
    _, vmm = spare_after(node, first)
    # A guest that had run would have copied pages of its memory.
    mapping = (vmm.proc / "smaps").read_text().partition("/vm/memory")[2]
    assert int(mapping.partition("Anonymous:")[2].split()[0]) < 256

    second = ns.start(fork_of(manifest, "second", "point"))
    assert Vm(node, second).vmm == vmm
    assert second.sh("cat /file; hostname").stdout.split() == ["kept", "second"]

    shim, _ = spare_after(node, second)
    ns.delete("sandboxsnapshot", "point")
    eventually(lambda: shim not in spares.standbys(node), "the spare to end", timeout=120)


@pytest.mark.slow
def test_a_pod_with_a_claim_takes_one_with_its_file_server(node, ns):
    def with_claim(name):
        mounts = {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
        manifest = manifests.sandbox(name, container=mounts)
        manifest["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": CLAIM}]
        return ns.start(manifest)

    first = with_claim("first")
    first.sh("touch /data/first")
    _, vmm = spare_after(node, first)
    second = with_claim("second")
    assert Vm(node, second).vmm == vmm
    assert second.sh("touch /data/second; ls /data").stdout == "second\n"
    assert sum(second.uid in cgroups(each) for each in node.processes("virtiofsd")) == 1


@pytest.mark.slow
def test_a_spare_ends_with_its_vmm_or_the_node_daemon_and_leaves_nothing(node, ns):
    def gone():
        return not spares.standbys(node) and not list(node.path("/var/lib/sunaba/pods").glob("sp*"))

    _, vmm = spare_after(node, ns.sandbox("first"))
    vmm.send()
    eventually(gone, "the spare to end with its VMM")

    spare_after(node, ns.sandbox("second"))
    assert SERVED not in logged(node, ns, "second")
    node.crash("sunaba-node")
    eventually(gone, "the spare to end with the daemon")
    node.wait_for_daemons()
