"""Whatever dies on the node, and whenever: pods live on or fail visibly, and nothing is left."""

import os
import re
import shutil
import subprocess

import pytest

from harness import eventually, leaks
from harness.node import DAEMONS
from harness.scenes import (
    CUE,
    PORTS,
    applied,
    cue,
    is_ready,
    manifest,
    new_image,
    running,
    shim_log,
    together,
)
from harness.twins import container_status, ending
from harness.vm import BUNDLES, SHIM, Vm, shims_of

INSTALLED_SHIM = f"/var/lib/sunaba/bin/{SHIM}"


def numbers(last):
    return "".join(f"{number}\n" for number in range(1, last + 1))


def task_id(pod):
    return container_status(pod)["containerID"].removeprefix("containerd://")


def answers(pod):
    eventually(lambda: pod.exec("echo", "here").stdout == "here\n", f"{pod.name} to answer")


# ---- The VM, or its shim ----

DEATHS = {
    "vmm-terminated": lambda pod, vm: vm.vmm.send("TERM"),
    "vmm-killed": lambda pod, vm: vm.vmm.send("KILL"),
    "guest-powered-off": lambda pod, vm: pod.sh("echo o >/proc/sysrq-trigger", check=False),
    "shim-terminated": lambda pod, vm: vm.shim.send("TERM"),
    "shim-killed": lambda pod, vm: vm.shim.send("KILL"),
    "vmm-frozen": lambda pod, vm: vm.vmm.send("STOP"),
}
# What the shim logs, if it lives to. It may see the VMM's exit before its last event.
CAUSES = {
    "vmm-terminated": "the VMM was sent a signal|terminating on signal 15",
    "vmm-killed": "the VMM",
    "guest-powered-off": "the guest stopped",
    "vmm-frozen": "within 20 s of SIGKILL",
}


@pytest.fixture(scope="module")
def deaths(cluster, shared_ns):
    def play(death):
        options = {"container": {"securityContext": {"privileged": True}}}
        with running(shared_ns, manifest(death, **options)) as (pod,):
            vm = Vm(cluster.node, pod)
            DEATHS[death](pod, vm)
            if death != "vmm-frozen":  # test_hostile.py leaves one to the heartbeat
                codes = (255,) if death in CAUSES else (137, 255)
                assert ending(pod, timeout=45)["exitCode"] in codes
                eventually(lambda: pod.get()["status"]["phase"] == "Failed", "the pod to fail")
            # Less than the heartbeat would take to find the frozen one.
            shared_ns.delete("pod", pod.name, "--timeout=50s")
            vm.wait_until_gone()
            assert re.search(CAUSES.get(death, ""), shim_log(cluster.node, pod))

    return together(play, DEATHS)


@pytest.mark.parametrize("death", DEATHS)
@pytest.mark.slow
def test_a_pod_whose_vm_dies_fails_and_leaves_nothing(deaths, death):
    deaths[death].result()


def test_a_task_that_containerd_gives_up_is_ended(cluster, shared_ns):
    with running(shared_ns, manifest("given-up")) as (pod,):
        task = task_id(pod)
        delete = (INSTALLED_SHIM, "-namespace", "k8s.io", "-id", task, "delete")
        cluster.run("env", f"--chdir={BUNDLES}/{task}", *delete)
        assert ending(pod)["exitCode"] == 137


def test_a_container_restarts_after_the_shim_is_replaced(cluster, shared_ns):
    script = "echo run >>/dev/shm/runs; trap 'exit 1' TERM; sleep 1d & wait"
    with running(shared_ns, manifest("upgraded", script, {"restartPolicy": "Always"})) as (pod,):
        vm = Vm(cluster.node, pod)
        installed = cluster.node.path(INSTALLED_SHIM)
        shutil.copy(installed, installed.with_suffix(".new")).rename(installed)
        assert os.readlink(vm.shim.proc / "exe").endswith("(deleted)")

        pod.exec("kill", "1", check=False)
        eventually(lambda: pod.exec("cat", "/dev/shm/runs").stdout == "run\n" * 2, "a second run")
        assert Vm(cluster.node, pod).vmm == vm.vmm


# ---- The daemons ----


@pytest.fixture(scope="module")
def outage(cluster, shared_ns):
    """Pods that were each at some point of their lives when all four daemons died."""
    scripts = {
        # More than the fifo and the agent hold, so it has to wait for a reader.
        "running": f"{CUE}; seq 100000; {CUE}; exit 9",
        "exiting": f"{CUE}; seq 1000; exit 7",
        "hog": f"{CUE}; exec dd if=/dev/zero of=/dev/null bs=200M count=1",
        "stopping": f"trap 'echo stopping; {CUE}; exit 3' TERM; echo up; sleep 1d & wait",
        "orphaned": "sleep 1d",
        "forgotten": "sleep 1d",
    }
    # Port 80 shows whether a container lives, when containerd cannot.
    bodies = {
        name: manifest(name, f"httpd; {script}", container={"ports": PORTS})
        for name, script in scripts.items()
    }
    bodies["hog"]["spec"]["containers"][0]["resources"] = {"limits": {"memory": "64Mi"}}
    bodies["stopping"]["spec"]["terminationGracePeriodSeconds"] = 120
    bodies["stopping"]["metadata"]["finalizers"] = ["sunaba.test/hold"]

    def proceed(name):
        eventually(lambda: cue(addresses[name]), f"{name} to take its cue", timeout=30)
        if name != "running":
            eventually(lambda: not cue(addresses[name], 80), f"{name} to end", timeout=30)

    with running(shared_ns, *bodies.values()) as started:
        pods = dict(zip(bodies, started, strict=True))
        vms = {name: Vm(cluster.node, pod) for name, pod in pods.items()}
        addresses = {name: pod.ip for name, pod in pods.items()}
        forgotten = (task_id(pods["forgotten"]), vms["forgotten"].sandbox_id)
        command = (*shared_ns.command, "exec", pods["running"].name, "--", "sh", "-c")
        exec_ = cluster.spawn(*command, "echo; exec sleep 4321", stdout=subprocess.PIPE)
        try:
            exec_.stdout.readline()
            eventually(lambda: "up" in pods["stopping"].logs(), "the handler to be set")
            shared_ns.delete("pod", pods["stopping"].name, "--wait=false")
            eventually(lambda: "stopping" in pods["stopping"].logs(), "the stop to begin")
            with cluster.node.without_containerd():
                vms["orphaned"].shim.send()
                for task in forgotten:
                    shutil.rmtree(cluster.node.path(f"{BUNDLES}/{task}"))
                for step in together(proceed, ["running", "exiting", "hog", "stopping"]).values():
                    step.result()
                for daemon in DAEMONS[1:]:
                    cluster.node.crash(daemon)
            answers(pods["running"])
            yield pods, vms
        finally:
            exec_.terminate()
            exec_.communicate()
            shared_ns.patch("pod", pods["stopping"].name, {"metadata": {"finalizers": None}})
    cluster.node.wait_for_daemons()
    for vm in vms.values():
        vm.wait_until_gone()


@pytest.mark.slow
def test_a_running_pod_outlives_the_daemons(cluster, outage):
    pods, vms = outage
    pod = pods["running"]
    assert Vm(cluster.node, pod).vmm == vms["running"].vmm
    assert "sleep 4321" in pod.exec("ps").stdout, "as under runc, an exec outlives its client"
    eventually(lambda: cue(pod.ip), "the last line")
    assert ending(pod)["exitCode"] == 9
    assert pod.logs() == numbers(100_000)


def test_an_exit_without_containerd_keeps_its_code_and_its_last_lines(outage):
    pod = outage[0]["exiting"]
    assert ending(pod)["exitCode"] == 7
    assert pod.logs() == numbers(1000)


def test_an_oom_kill_without_containerd_keeps_its_reason(outage):
    assert ending(outage[0]["hog"]) == {"exitCode": 137, "reason": "OOMKilled"}


def test_a_stop_that_containerd_began_is_finished(outage):
    pods, vms = outage
    assert ending(pods["stopping"])["exitCode"] == 3
    vms["stopping"].wait_until_gone()


@pytest.mark.parametrize("name", ["orphaned", "forgotten"])
def test_a_pod_that_the_next_containerd_cannot_find_fails_and_leaves_nothing(outage, name):
    pods, vms = outage
    assert ending(pods[name])["exitCode"] != 0
    pods[name].namespace.delete("pod", pods[name].name)
    vms[name].wait_until_gone()


@pytest.fixture
def image():
    with new_image(ballast_mib=64) as name:  # large enough for its build to be caught
        yield name


def frozen_build(node, kind):
    """Catches the node's next job of that kind, and stops it where it is."""

    def jobs():
        return [each for each in node.processes("sunaba-node") if each.argv[1:3] == ["job", kind]]

    job = eventually(jobs, f"the node to build the {kind}", pause=0.005)[0]
    job.send("STOP")
    return job


def has_container(cluster, pod):
    """Whether containerd has more of the pod than its sandbox."""
    mine = f'labels."io.kubernetes.pod.uid"=={pod.uid}'
    listing = cluster.run("ctr", "-n", "k8s.io", "containers", "list", "--quiet", mine)
    return len(listing.stdout.split()) > 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["template", "image"])
@pytest.mark.parametrize("daemons", [DAEMONS[:1], DAEMONS[1:2], DAEMONS[2:]], ids="+".join)
def test_a_pod_starts_though_a_daemon_dies_during_a_build(cluster, ns, image, daemons, kind):
    node = cluster.node
    body = manifest("first", image=image, spec={"restartPolicy": "Always"})

    def shims_have_left():
        return not any(each.proc.exists() for each in shims)

    with applied(ns, body) as (pod,):
        job = frozen_build(node, kind)  # both begin when the plan comes
        try:
            shims = eventually(lambda: shims_of(node, pod.uid), "a shim to wait for the build")
            if kind == "image":
                eventually(lambda: has_container(cluster, pod), "the shim to need the image")
            for daemon in daemons:
                node.crash(daemon)
            if kind == "template" and "containerd" in daemons:
                # The next one kills the half-made task, and never says Delete or Shutdown.
                eventually(shims_have_left, "the shim to leave", timeout=45)
        finally:
            if "sunaba-node" not in daemons:
                job.send("CONT")

        eventually(lambda: is_ready(pod), "the pod to start")
        assert eventually(lambda: pod.exec("cat", "/name"), "exec").stdout == image
        if "sunaba-node" in daemons:
            assert container_status(pod)["restartCount"] == 0, "its shim asks the next daemon"
        cluster.node.wait_for_daemons()
        ns.delete("pod", pod.name)
        eventually(shims_have_left, "the shims to leave")


# ---- The leak detector, which test_churn.py relies on ----


@pytest.mark.slow
def test_the_census_sees_each_kind_of_thing_that_a_pod_holds(cluster, shared_ns):
    with running(shared_ns, manifest("leak")) as (pod,):
        vm = Vm(cluster.node, pod)
        with_pod = leaks.census(cluster.node)
    vm.wait_until_gone()

    def seen():
        lost = with_pod - leaks.census(cluster.node)
        assert {kind for kind, _ in lost} >= set(leaks.KINDS) - {"BPF object"}
        holders = {entry.partition(":")[0] for kind, entry in lost if kind == "descriptor"}
        assert holders == set(leaks.DESCRIPTOR_HOLDERS)
        return True

    eventually(seen, "the pod's absence to show", timeout=30)
