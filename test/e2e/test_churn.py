"""Pods are made and deleted while everything that runs them is killed at random."""

import contextlib
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Pod, eventually, manifests
from harness.kubectl import condition
from harness.leaks import Baseline, remove_unused_namespaces
from harness.node import DAEMONS
from harness.scenes import CUE, PORTS, cue, is_ready, manifest, running
from harness.twins import ending
from harness.vm import Vm, shims_of, vmm_of

CYCLES = int(os.environ.get("SUNABA_CHURN_CYCLES", "200"))
SEED = int(os.environ.get("SUNABA_CHURN_SEED", "1"))
AT_ONCE = 4
CYCLES_PER_CRASH = 5
# A cycle may span several restarts, each of which kubelet answers with a longer wait.
PATIENCE = 300

VARIANTS = {
    "plain": {},
    "ports": {"container": {"ports": [*PORTS, {"containerPort": 5353, "protocol": "UDP"}]}},
    "claim": {
        "spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]},
        "container": {"volumeMounts": [{"name": "data", "mountPath": "/data"}], "ports": PORTS},
    },
}
CLAIM = {
    "apiVersion": "v1",
    "kind": "PersistentVolumeClaim",
    "metadata": {"name": "data"},
    "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
}
LABELS = {"app": "churn"}


def pod_manifest(name, variant):
    script = f"trap 'exit 0' TERM; {CUE} & wait; exit 42"
    return manifest(name, script, labels=LABELS, **VARIANTS[variant])


def has_started(pod):
    """Or never will: kubelet gives a pod that has a container no second sandbox."""
    item = pod.get()
    has_container = any("containerID" in c for c in item["status"].get("containerStatuses", []))
    has_no_sandbox = condition(item, "PodReadyToStartContainers").get("status") == "False"
    return item["status"]["phase"] != "Pending" or (has_container and has_no_sandbox)


class Churn:
    def __init__(self, node, namespace):
        self.node = node
        self.namespace = namespace
        self.one_crash = threading.Lock()

    def cycle(self, number, calm):
        """In a calm one no daemon dies, and the pod uses its network."""
        dice = random.Random(f"{SEED}/{number}")
        variant = dice.choice(list(VARIANTS))
        victim = dice.choice([None, "shim", "vmm"])
        moment = dice.choice(["start", "run", "stop"])
        delay = dice.random()
        daemon = None if calm or number % CYCLES_PER_CRASH else self.next_daemon(number)
        print(f"cycle {number}: {variant}, {victim} and {daemon} die at its {moment}")

        def strike(now):
            if now == moment:
                time.sleep(delay * (1.5 if now == "start" else 0.3))
                self.kill(uid, victim)
                if daemon:
                    with self.one_crash:
                        self.node.crash(daemon)

        if daemon:
            # Or containerd could die while it starts one of their pods, and leak runc's shim.
            self.node.wait_for_daemons()
        body = pod_manifest(f"churn-{number}", variant)
        self.namespace.apply(body)
        pod = Pod(self.namespace, body["metadata"]["name"])
        uid = pod.uid
        strike("start")
        # Some are deleted in the middle of their start.
        if moment != "start" or dice.random() < 0.5:
            eventually(lambda: has_started(pod), f"{pod.name} to start", PATIENCE, pause=0.5)
            if calm and moment != "start":
                pod.sh("wget -qO- http://churn.example.test/bytes/100")
        # It may have failed to start, for the crash of another cycle.
        spared = not victim and moment == "run" and variant != "plain"
        spared = spared and pod.get()["status"]["phase"] == "Running"
        strike("run")
        if spared:
            self.finish(pod)
        self.namespace.delete("pod", pod.name, "--wait=false")
        strike("stop")
        wait = ("wait", "--for=delete", f"pod/{pod.name}", f"--timeout={PATIENCE}s")
        self.namespace.kubectl(*wait, timeout=PATIENCE + 30)

    @staticmethod
    def finish(pod):
        """Tells it to exit, by a way that needs none of the daemons."""
        eventually(lambda: cue(pod.ip), f"{pod.name} to answer")
        assert ending(pod, timeout=PATIENCE)["exitCode"] == 42

    @staticmethod
    def next_daemon(number):
        """Each dies once in every four crashes, so that a short run has them all."""
        turn, place = divmod(number // CYCLES_PER_CRASH, len(DAEMONS))
        return random.Random(f"{SEED}/daemons/{turn}").sample(DAEMONS, len(DAEMONS))[place]

    def kill(self, uid, victim):
        """It may not exist yet, or any more."""
        for shim in shims_of(self.node, uid) if victim else []:
            if process := shim if victim == "shim" else vmm_of(self.node, shim):
                with contextlib.suppress(ProcessLookupError, FileNotFoundError):
                    process.send()

    def run(self, numbers, calm):
        with ThreadPoolExecutor(AT_ONCE) as pool:
            list(pool.map(lambda number: self.cycle(number, calm), numbers))


@pytest.mark.slow
def test_churn_with_random_kills_leaves_nothing(cluster, ns):
    rules = (
        {"hosts": ["churn.example.test"]},
        {"cidrs": ["203.0.113.0/24"], "ports": [{"port": 7}]},
    )
    ns.apply(CLAIM, manifests.egress_policy("churn", *rules, labels=LABELS))
    # The templates and the image that these leave are caches, and part of the baseline.
    with running(ns, *(pod_manifest("first", variant) for variant in VARIANTS)) as first:
        vms = [Vm(cluster.node, pod) for pod in first]
    for vm in vms:
        vm.wait_until_gone()

    with running(ns, pod_manifest("bystander", "ports")) as (bystander,):
        vm = Vm(cluster.node, bystander)
        baseline = Baseline(cluster.node)
        churn = Churn(cluster.node, ns)
        # A daemon's death would hide what it has leaked, so none dies during the last cycles.
        stormy = CYCLES * 4 // 5
        churn.run(range(stormy), calm=False)
        cluster.node.wait_for_daemons()
        churn.run(range(stormy, CYCLES), calm=True)

        remove_unused_namespaces(cluster.node)
        baseline.wait_until_restored()
        assert is_ready(bystander)
        assert Vm(cluster.node, bystander).vmm == vm.vmm
        churn.finish(bystander)
