"""Fails the controller's allocations, one at a time.

Whichever fails, no node gets a plan other than the right one, nothing is made twice, and the same
process finishes the work with no further change to wake it.
"""

import contextlib
import itertools
import os
import shlex

import pytest

from component.snapshot_rig import CPU, KIND, Rig, snapshot, soon, uid
from devtools.plane import node as played
from devtools.plane.api import hang_up
from devtools.plane.kubelet import Kubelet
from devtools.plane.plane import CONTROLLER
from harness import manifests
from harness.kubectl import condition
from harness.scarcity import Scarcity

# A path has some ten thousand allocations, and each try takes a good part of a second.
MANY = int(os.environ.get("SUNABA_SCARCITY_SAMPLE", "150"))
SAMPLES = pytest.mark.parametrize("sample", [3, pytest.param(MANY, marks=pytest.mark.slow)])
HOST = "api.example.test"
LABELS = {"app": "box"}
OPTIONS = {
    "labels": LABELS,
    "spec": {
        "nodeName": "scarce",
        "volumes": [{"name": "tmp", "emptyDir": {"medium": "Memory", "sizeLimit": "8Mi"}}],
    },
}
NUMBERS = itertools.count()


def terms(plan):
    """All but what names its pod and its version, and a hint that goes with the pod's owner."""
    others = ("uid", "name", "sandbox", "generation", "prime")
    return {field: value for field, value in plan.items() if field not in others}


class Node(played.Node):
    """Remembers every plan and every set of orders that it was sent."""

    def __init__(self, plane):
        self.all_plans, self.all_orders = [], []
        super().__init__(plane, "scarce", cpu=CPU)

    def _acknowledge(self, plan):
        self.all_plans.append(plan)
        super()._acknowledge(plan)

    def _take_orders(self, orders):
        self.all_orders.append(orders)
        super()._take_orders(orders)

    def hang_up(self):
        self.port = None
        hang_up(self._link.sock)


class Scene(Rig):
    def __init__(self, plane, ns, stack, directory):
        super().__init__(plane, ns, stack)
        self.scarcity = stack.enter_context(Scarcity(CONTROLLER.name))
        program = directory / "controller"
        command = shlex.join([*self.scarcity.wrapper, str(CONTROLLER)])
        program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        program.chmod(0o755)
        self.controller = plane.start_controller(program=program)
        stack.callback(plane.delete, "node", "scarce", "--ignore-not-found")
        self.played = stack.enter_context(contextlib.closing(Node(plane)))

    def restrict(self):
        """Each field here narrows a plan, so the loss of any would widen it."""
        rule = manifests.bearer_rule(HOST, "model", placeholderEnv="KEY")
        rule["http"] = [{"methods": ["GET"], "paths": ["/v1/**"]}]
        policy = manifests.egress_policy("box", rule, {"hosts": ["*.example.test"]})
        policy["spec"] |= {"deny": [{"hosts": ["b.example.test"]}], "limits": {"connections": 9}}
        profile = manifests.profile("box", commandTimeout="10m", quotas={"pids": 64})
        self.ns.apply(manifests.credential("model", "hush", HOST), policy, profile)
        self.ns.wait_for("egresspolicy", "box", "Enforced")
        self.ns.wait_for("sandboxprofile", "box", "Ready")

    def start_box(self, name="box"):
        self.ns.apply(manifests.sandbox(name, **OPTIONS))
        self.pod(name)
        pod = self.start(name)
        self.says("sandbox", name, "Ready", "DependenciesReady")
        return pod

    def sweep(self, attempt, allowed, sample, tidy=lambda: None):
        def check():
            self.controller.check()
            for plan in map(terms, self.played.all_plans):
                is_right = plan["namespace"] != self.ns.name or plan in allowed
                assert is_right, "\n".join(map(str, ["the plan", plan, "is none of", *allowed]))
            tidy()

        self.played.all_plans.clear()
        self.scarcity.sweep(attempt, check, sample=sample)


@pytest.fixture
def scene(bare_plane, plane_ns, tmp_path):
    with contextlib.ExitStack() as stack:
        made = Scene(bare_plane, plane_ns, stack, tmp_path)
        made.restrict()
        yield made


def plan_terms(scene, pod, holds=bool):
    return terms(scene.plan(scene.played, pod, holds))


@pytest.mark.slow
def test_a_sandbox_starts(scene):
    first = scene.start_box()
    wanted = plan_terms(scene, first)
    made = []

    def attempt():
        made.append(name := f"box-{next(NUMBERS)}")
        pod = scene.start_box(name)
        assert pod["spec"] == first["spec"]
        assert pod["metadata"]["labels"].keys() == first["metadata"]["labels"].keys()
        assert pod["metadata"]["ownerReferences"][0]["name"] == name
        scene.plan(scene.played, pod)

    def tidy():
        name = made.pop()
        scene.ns.delete("sandbox", name)
        scene.finish(name)

    scene.sweep(attempt, [wanted], MANY, tidy)


@SAMPLES
def test_a_new_deny_reaches_the_node_and_stays(scene, sample):
    pod = scene.start_box()
    deny = manifests.egress_policy("deny", labels=LABELS)
    deny["spec"]["deny"] = [{"hosts": [HOST], "http": [{"methods": ["POST"]}]}]

    def denies(plan):
        return len(plan["egress"]["deny"])

    def attempt():
        scene.ns.create(deny)
        scene.plan(scene.played, pod, lambda plan: denies(plan) == 2)
        scene.says("egresspolicy", "deny", "Enforced", "Enforced")

    def tidy():
        scene.ns.delete("egresspolicy", "deny")
        return plan_terms(scene, pod, lambda plan: denies(plan) == 1)

    attempt()
    scene.sweep(attempt, [plan_terms(scene, pod), tidy()], sample, tidy)


@pytest.mark.slow
def test_a_ceiling_moves(scene):
    pod = scene.start_box()
    hosts = itertools.cycle(["c.example.test", "d.example.test"])
    ceiling = {"apiVersion": "sunaba.dev/v1beta1", "kind": "ClusterEgressPolicy"}
    ceiling["metadata"] = {"name": scene.ns.name}
    selector = {"matchLabels": {"kubernetes.io/metadata.name": scene.ns.name}}

    def attempt():
        host = next(hosts)
        allow = [{"hosts": [HOST, host], "ports": [{"port": 443}]}]
        scene.plane.apply(
            ceiling | {"spec": {"namespaceSelector": selector, "ceiling": {"allow": allow}}}
        )
        return plan_terms(scene, pod, lambda plan: host in str(plan))

    try:
        scene.sweep(attempt, [attempt(), attempt()], MANY)
    finally:
        scene.plane.delete("clusteregresspolicy", scene.ns.name)


@pytest.mark.slow
def test_a_claim_gets_one_sandbox(scene):
    ns, made = scene.ns, []
    rule = {"hosts": ["c.other.test"], "http": [{"methods": ["GET"]}]}
    policy = manifests.claim_policy("claimed", rule, claimSelector={"matchLabels": LABELS})
    ns.apply(policy, manifests.template("pool", **OPTIONS), manifests.pool("pool"))

    def member():
        found = ns.list("sandbox")
        assert len(found) == 1 and condition(found[0], "Ready").get("status") == "True"
        return ns.get("pod", found[0]["metadata"]["name"])

    def attempt():
        made.append(name := f"claim-{next(NUMBERS)}")
        ns.create(manifests.claim(name, "pool", LABELS))
        claim = scene.says("sandboxclaim", name, "Ready", "DependenciesReady")
        owners = [each["metadata"]["ownerReferences"][0]["uid"] for each in ns.list("sandbox")]
        assert owners.count(uid(claim)) == 1
        pod = ns.get("pod", claim["status"]["sandbox"]["name"])
        return plan_terms(scene, pod, lambda plan: "c.other.test" in str(plan))

    def tidy():
        ns.delete("sandboxclaim", made.pop())
        return plan_terms(scene, soon(member, "the pool to have its one member again"))

    with contextlib.closing(Kubelet(scene.plane.api, "scarce")):
        soon(member, "a member")
        scene.sweep(attempt, [attempt(), tidy()], MANY, tidy)


@pytest.mark.slow
def test_a_snapshot_is_taken(scene):
    node = scene.played
    wanted = plan_terms(scene, scene.start_box())

    def attempt():
        node.all_orders.clear()
        key = uid(scene.ns.create(snapshot("snap", sandboxName="box")))
        order = scene.order(node, "capture")[1]
        scene.store(node, key)
        status = scene.says(KIND, "snap", "Ready", "Stored")["status"]
        assert status["fingerprint"] == order["about"] and len(status["vm"]) == 3
        scene.order(node, "keep")
        given = [key in orders for orders in node.all_orders]
        assert given == sorted(given), "an order was withdrawn"

    scene.sweep(attempt, [wanted], MANY, lambda: scene.discard(node, "snap"))


@SAMPLES
def test_a_node_links_again(scene, sample):
    node, pod = scene.played, scene.start_box()
    key = uid(scene.take(node, sandbox="box"))
    node.all_orders.clear()

    def attempt():
        before = len(node.all_orders)
        node.hang_up()
        soon(lambda: node.port and len(node.all_orders) > before, "the link", timeout=60)
        scene.plan(node, pod)
        assert all(key in orders for orders in node.all_orders)

    scene.sweep(attempt, [plan_terms(scene, pod)], sample)
