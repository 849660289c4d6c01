"""The faults. Daemons die one after another, while the API server and the bucket come and go."""

import random
import time
from contextlib import contextmanager, suppress
from functools import partial

from devtools.cluster import bucket, install
from devtools.cluster.client import has_condition
from soak.stage import Objects, Setback

NODE_DAEMON = "sunaba-node"
# The mean seconds from a recovery to the next fault.
DAEMON_GAP, OUTAGE_GAP = 8, 50


class System:
    """Sunaba's own pods."""

    def __init__(self, stage):
        self.stage, self.objects = stage, Objects(stage, install.NAMESPACE)

    def pods(self):
        """Waits until each workload has all of its pods and no more, and those are Ready."""

        def ready():
            pods = self.objects.list("pods")
            states = {
                pod["metadata"]["name"]: has_condition(pod, "Ready")
                and "deletionTimestamp" not in pod["metadata"]
                for pod in pods
            }
            if list(states.values()) != [True] * (len(self.stage.nodes) + 2):
                raise Setback(states)
            return pods

        return self.stage.insist(ready, "Sunaba's pods to be Ready", pause=1)

    def find(self, program, node=None):
        """The pod of a daemon, and its node."""
        return next(
            (pod["metadata"]["name"], each)
            for pod in self.pods()
            for each in ([node] if node else self.stage.nodes)
            if pod["metadata"]["name"].startswith(program) and pod["spec"]["nodeName"] == each.name
        )

    def replace(self, program, node=None, signal=None):
        """Without a signal, the daemon ends in order, and LeakSanitizer has its turn."""
        pod, node = self.find(program, node)
        if signal:
            node.daemon(program).send(signal)
        # kubelet would wait twice as long before each restart in the same pod.
        self.objects.delete("pod", pod)
        self.objects.wait_until_gone("pod", pod)

    def replace_all(self):
        pods = [pod["metadata"]["name"] for pod in self.pods()]
        for step in (self.objects.delete, self.objects.wait_until_gone):
            for pod in pods:
                step("pod", pod)
        self.pods()


class Storm:
    def __init__(self, stage, seed):
        self.stage, self.seed, self.system = stage, seed, System(stage)
        self.kills = {}
        for program in install.WORKLOADS:
            for node in stage.nodes if program == NODE_DAEMON else [None]:
                name = f"{program} on {node.name}" if node else program
                self.kills[f"kill {name}"] = partial(self._replace, program, node, "KILL")
            self.kills[f"stop {program}"] = partial(self._replace, program, None, None)
        for node in stage.nodes:
            for program in ("sunaba-proxy", "containerd", "kubelet"):
                self.kills[f"kill {program} on {node.name}"] = partial(self._kill, program, node)
        self.outages = {"API server away": self._lose_api_server, "bucket away": self._lose_bucket}

    def strike_until(self, deadline, faults, gap):
        """Deals them like a deck of cards. A storm lasts until each has happened at least once."""
        dice = random.Random(f"{self.seed}/{gap}")
        gap = min(gap, (deadline - time.monotonic()) / len(faults) / 4)
        unseen = set(faults)
        while True:
            for name in dice.sample(list(faults), len(faults)):
                self.stage.pause(dice.uniform(0, 2 * gap))
                if time.monotonic() > deadline and not unseen:
                    return
                self.stage.note(f"FAULT {name}")
                faults[name](dice)
                self.stage.count(name)
                unseen.discard(name)

    def _replace(self, program, node, signal, dice):
        self.system.replace(program, node or self._any_node(program, dice), signal)
        # Or containerd could die while it starts the new pod, and leak runc's shim.
        self.system.pods()

    def _any_node(self, program, dice):
        return dice.choice(self.stage.nodes) if program == NODE_DAEMON else None

    def _kill(self, program, node, dice):
        """The node daemon or the node's supervisor starts another."""
        victim = dice.choice(self._processes(program, node))
        victim.send()
        self._processes(program, node, but=victim)

    def _processes(self, program, node, but=None):
        def running():
            found = node.processes(program)
            if not found or but in found:
                raise Setback(found)
            return found

        return self.stage.insist(running, f"{program} to run on {node.name}", pause=0.1)

    def _lose_api_server(self, dice):
        """First it is silent, then it is dead, and then its successor is slow to listen."""
        node = self.stage.nodes[0]
        (old,) = self._processes("kube-apiserver", node)
        with _frozen(old):
            self.stage.pause(dice.uniform(0, 8))
            old.send()
        (new,) = self._processes("kube-apiserver", node, but=old)
        with _frozen(new):
            self.stage.pause(dice.uniform(0, 10))
        self.system.pods()

    def _lose_bucket(self, dice):
        bucket.stop()
        try:
            self.stage.pause(dice.uniform(2, 40))
        finally:
            bucket.start()


@contextmanager
def _frozen(process):
    process.send("STOP")
    try:
        yield
    finally:
        with suppress(ProcessLookupError, FileNotFoundError):
            process.send("CONT")
