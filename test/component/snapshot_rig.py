"""Plays the scheduler, kubelet and the nodes' daemons around snapshots, a step at a time."""

import contextlib
import secrets

from devtools.plane.api import STRATEGIC_PATCH, Refusal
from harness import eventually, manifests
from harness.kubectl import condition

CPU = "cpu-a"
KIND = "sandboxsnapshot"
RESTORE_FROM = "sunaba.dev/restore-from"
RESTORE_MODE = "sunaba.dev/restore-mode"
RESUME_FROM = "sunaba.dev/resume-from"
MIB = 1 << 20


def soon(check, what, timeout=20):
    __tracebackhide__ = True
    return eventually(check, what, timeout, pause=0.02)


def uid(item):
    return item["metadata"]["uid"]


def name_of(item):
    return item["metadata"]["name"]


def snapshot(name, **spec):
    kind = {"apiVersion": "sunaba.dev/v1beta1", "kind": "SandboxSnapshot"}
    return kind | {"metadata": {"name": name}, "spec": spec}


def annotated(item, annotations):
    """On the pod template of a Sandbox or template, or on a pod."""
    item["spec"].get("podTemplate", item)["metadata"]["annotations"] = annotations
    return item


def fork(name, source="snap", mode=None, **options):
    annotations = {RESTORE_FROM: source} | ({RESTORE_MODE: mode} if mode else {})
    return annotated(manifests.sandbox(name, **options), annotations)


class Rig:
    def __init__(self, plane, ns, stack):
        self.plane, self.ns, self._stack = plane, ns, stack
        stack.callback(self._clear)

    def _clear(self):
        """No kubelet or node is left to let these go, and other tests share the control plane."""
        self.ns.remove()
        for kind in "pod", KIND:
            for each in self.ns.list(kind):
                path = self.ns.path(kind, name_of(each))
                with contextlib.suppress(Refusal):
                    self.plane.api.call("DELETE", path, {"gracePeriodSeconds": 0})
                    self.ns.patch(kind, name_of(each), {"metadata": {"finalizers": None}})

    def node(self, cpu=CPU, bucket=False):
        name = f"played-{secrets.token_hex(3)}"
        self._stack.callback(self.plane.delete, "node", name, "--ignore-not-found")
        node = self._stack.enter_context(self.plane.node(name, cpu=cpu, bucket=bucket))
        soon(lambda: self.plane.list("node", f"--selector=sunaba.dev/cpu={cpu}"), "the label")
        soon(lambda: condition(self.plane.get("node", name), "SunabaReady"), "its report")
        return node

    def remove(self, node):
        node.close()
        self.plane.delete("node", node.name)

    def says(self, kind, name, condition_type, reason, text=""):
        """Waits for the condition, and returns the object."""
        __tracebackhide__ = True

        def check():
            item = self.ns.get(kind, name)
            found = condition(item or {}, condition_type)
            assert found.get("reason") == reason and text in found["message"], found
            return item

        return soon(check, f"{kind}/{name} to have {condition_type} for {reason}")

    def event(self, name, reason):
        __tracebackhide__ = True
        return soon(lambda: self.events(name, reason), f"the Event {reason}")[0]

    def events(self, name, reason):
        return [each for each in self.ns.events(name) if each["reason"] == reason]

    def pod(self, name, other_than=None):
        __tracebackhide__ = True

        def check():
            pod = self.ns.get("pod", name)
            return pod and (not other_than or uid(pod) != uid(other_than)) and pod

        return soon(check, f"the pod {name}")

    def bind(self, name, node):
        pod = self.pod(name)
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": node.name}}
        self.plane.api.call("POST", self.ns.path("pod", f"{name}/binding"), binding)
        return pod

    def set_status(self, name, **status):
        path = self.ns.path("pod", f"{name}/status")
        return self.plane.api.call("PATCH", path, {"status": status}, STRATEGIC_PATCH)

    def start(self, name):
        ready = [{"type": "Ready", "status": "True"}]
        return self.set_status(name, phase="Running", conditions=ready, podIPs=[{"ip": "10.9.0.2"}])

    def run(self, node, sandbox):
        """Returns its pod."""
        self.ns.apply(sandbox)
        self.bind(name_of(sandbox), node)
        pod = self.start(name_of(sandbox))
        self.says("sandbox", name_of(sandbox), "Ready", "DependenciesReady")
        return pod

    def is_ending(self, name):
        return "deletionTimestamp" in self.ns.get("pod", name)["metadata"]

    def finish(self, name):
        """Waits until the pod is being deleted, and lets it go."""
        __tracebackhide__ = True
        soon(lambda: self.is_ending(name), f"the deletion of the pod {name}")
        self.plane.api.call("DELETE", self.ns.path("pod", name), {"gracePeriodSeconds": 0})

    def plan(self, node, pod, holds=bool):
        __tracebackhide__ = True

        def check():
            plan = node.plans.get(uid(pod))
            assert plan and holds(plan), plan
            return plan

        return soon(check, "the plan")

    def restore(self, node, pod, field):
        __tracebackhide__ = True
        return self.plan(node, pod, lambda plan: field in plan.get("restore", {}))["restore"]

    def orders(self, node, action):
        mine = {"namespace": self.ns.name, "action": action}.items()
        return {key: each for key, each in node.orders.items() if mine <= each.items()}

    def order(self, node, action, name=None):
        """Waits for such an order, and returns its id and the order."""
        __tracebackhide__ = True

        def check():
            found = self.orders(node, action).items()
            return next((each for each in found if name in (None, each[1]["name"])), None)

        return soon(check, f"an order to {action}")

    def store(self, node, key, **fields):
        facts = {
            "digest": f"sha256:{key.replace('-', '')}",
            "sizeBytes": 100 * MIB,
            "takenAt": 1798186704123,
            "pauseMs": 12,
            "captureMs": 340,
            "forkable": True,
            "runtime": "root-1",
            "accelerator": "kvm",
            "cpu": CPU,
            "vm": {"cpus": 1, "memoryMiB": 512, "diskMiB": 10240},
            "local": True,
            "durable": False,
        }
        node.report(key, "Stored", **facts | fields)

    def take(self, node, name="snap", sandbox="parent", **fields):
        self.ns.apply(snapshot(name, sandboxName=sandbox))
        self.store(node, self.order(node, "capture", name)[0], **fields)
        return self.says(KIND, name, "Ready", "Stored")

    def discard(self, node, name):
        self.ns.delete(KIND, name, "--wait=false")
        self.carry_out_deletion(node, name)

    def carry_out_deletion(self, node, name):
        node.report(self.order(node, "delete", name)[0], "Deleted")
        soon(lambda: not self.ns.get(KIND, name), f"{name} to be gone")

    def settle(self):
        """Returns once the controller has had a turn at all that came before."""
        name = f"probe-{secrets.token_hex(3)}"
        self.ns.apply(snapshot(name, sandboxName=name))
        self.says(KIND, name, "Ready", "SandboxNotFound")
        self.ns.delete(KIND, name)
