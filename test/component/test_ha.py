"""Several replicas of the controller on the private control plane, and nodes played by hand."""

import contextlib
import secrets
import signal
import time

import pytest

from devtools.plane import node as played
from devtools.plane.api import STRATEGIC_PATCH
from devtools.plane.plane import ADDRESS
from harness import eventually, manifests
from harness.link import AUDIENCE, ReplicaLink

HOST = "api.example.test"
LEASE = "sunaba-controller"
# No test waits this long, so whatever happens under it did not wait for a Lease to run out.
FOR_EVER = "--lease-seconds=3600"
BRIEF = "--lease-seconds=4"


def leads(replica):
    return replica.log.count(": leading") > replica.log.count("no longer leading")


def start_leader(plane, *flags, **options):
    replica = plane.start_controller(*flags, **options)
    eventually(lambda: leads(replica), "a leader")
    return replica


def holder(plane):
    return plane.system.get("lease", LEASE)["spec"]["holderIdentity"]


def hosts(plan):
    return [host for rule in plan["egress"]["rules"] for host in rule["hosts"]]


def makes_pods(ns):
    name = f"box-{secrets.token_hex(3)}"
    ns.apply(manifests.sandbox(name))
    return eventually(lambda: ns.get("pod", name), "the Sandbox's pod")


class Node:
    def __init__(self, plane, stack):
        self.plane, self.stack, self.name = plane, stack, f"played-{secrets.token_hex(3)}"
        played.register(plane, self.name)
        stack.callback(plane.delete, "node", self.name)
        bound = {"apiVersion": "v1", "kind": "Node", "name": self.name}
        self.token = plane.token(
            plane.system.name, "sunaba-node", audiences=[AUDIENCE], boundObjectRef=bound
        )

    def dial(self, replica):
        return self.stack.enter_context(contextlib.closing(ReplicaLink(self.plane, replica)))

    def join(self, replica, view=None):
        link = self.dial(replica)
        link.send("hello", id=1, token=self.token, resumes=True)
        assert link.until("reply").get("node") == self.name
        link.send("resume", view=view)
        return link

    def pod(self, name="box"):
        spec = {"nodeName": self.name, "runtimeClassName": "kata-sunaba"}
        return manifests.pod(name, spec=spec | {"terminationGracePeriodSeconds": 0})


@pytest.fixture
def node(bare_plane):
    with contextlib.ExitStack() as stack:
        yield Node(bare_plane, stack)


# ---- The election ----


def test_two_start_with_no_ca_and_one_hands_over_as_it_stops(bare_plane, plane_ns):
    plane = bare_plane
    # A fresh plane's first replica may have been stopped before it published this.
    plane.system.delete("configmap", "sunaba-link-ca", "--ignore-not-found")
    plane.system.delete("secret", "sunaba-gateway-identity", "--ignore-not-found")
    for name in ("sunaba-link-ca", "sunaba-egress-ca"):
        plane.system.delete("secret", name)
    since = plane.mark()
    replicas = [plane.start_controller(FOR_EVER, wait=False) for _ in range(2)]
    for replica in replicas:
        replica.wait_until_ready()
    follower, leader = sorted(replicas, key=leads)
    assert not leads(follower)
    makes_pods(plane_ns)
    for replica in replicas:
        ReplicaLink(plane, replica).close()
    assert [each.status for each in plane.system.writes(since)] == [201] * 4
    assert [each.status for each in plane_ns.writes(since) if each.resource == "pods"] == [201]

    assert leader.stop() == 0
    makes_pods(plane_ns)
    assert holder(plane).endswith(f"-{follower.pid}")
    assert follower.stop() == 0
    assert holder(plane) == ""


def test_a_replica_takes_back_its_own_lease(bare_plane, plane_ns):
    replica = start_leader(bare_plane, FOR_EVER, "--replica-name=one")
    replica.kill()
    replica.start()
    makes_pods(plane_ns)


@pytest.mark.slow
@pytest.mark.parametrize("end", ["deleted", "failed"])
def test_a_holder_whose_pod_has_ended_is_not_waited_for(bare_plane, end):
    plane = bare_plane
    plane.system.apply(manifests.pod("old"), manifests.pod("new"))
    try:
        old = start_leader(plane, FOR_EVER, "--replica-name=old")
        new = plane.start_controller(BRIEF, "--replica-name=new")
        old.kill()
        time.sleep(2)
        assert holder(plane) == "old"
        if end == "deleted":
            plane.system.delete("pod", "old")
        else:
            path = f"/api/v1/namespaces/{plane.system.name}/pods/old/status"
            plane.api.call("PATCH", path, {"status": {"phase": "Failed"}}, STRATEGIC_PATCH)
        eventually(lambda: leads(new), "the new pod to lead")
    finally:
        for name in ("old", "new"):
            plane.system.delete("pod", name, "--ignore-not-found")


@pytest.mark.slow
def test_a_frozen_leader_is_replaced_and_then_follows(bare_plane, plane_ns):
    first = start_leader(bare_plane, BRIEF)
    second = bare_plane.start_controller(BRIEF)
    first.signal(signal.SIGSTOP)
    makes_pods(plane_ns)
    first.signal(signal.SIGCONT)
    eventually(lambda: not leads(first) and first.answers(), "the first to follow")
    assert second.stop() == 0
    makes_pods(plane_ns)


@pytest.mark.slow
def test_deleting_the_lease_changes_no_leader(bare_plane):
    start_leader(bare_plane, "--replica-name=first")
    second = bare_plane.start_controller()
    bare_plane.system.delete("lease", LEASE)
    eventually(lambda: bare_plane.system.get("lease", LEASE), "a new Lease")
    assert holder(bare_plane) == "first"
    assert not leads(second)


@pytest.mark.slow
def test_a_new_leader_sees_what_the_last_one_wrote(bare_plane, plane_ns):
    relay = bare_plane.relay()
    first = start_leader(bare_plane, FOR_EVER)
    second = bare_plane.start_controller(FOR_EVER, api_port=relay.port)
    relay.hold("sandboxes")
    plane_ns.apply(manifests.template("pool"), manifests.pool("pool", 3))
    eventually(lambda: len(plane_ns.list("pods")) == 3, "the members")
    since = plane_ns.mark()
    first.stop()
    eventually(lambda: leads(second), "the second to lead")
    time.sleep(1)
    assert [each for each in plane_ns.writes(since) if each.verb == "create"] == []


# ---- Nodes ----


def test_a_follower_names_the_leader_and_serves_without_it(bare_plane, plane_ns, node):
    leader = start_leader(bare_plane, FOR_EVER)
    follower = bare_plane.start_controller(FOR_EVER)
    plane_ns.apply(manifests.egress_policy("box", {"hosts": [HOST]}), node.pod())
    link = node.join(follower)
    assert link.until("move") == {"type": "move", "address": ADDRESS, "port": leader.link_port}
    while hosts(link.plan()) != [HOST]:
        pass

    leader.kill()
    since = plane_ns.mark()
    plane_ns.delete("egresspolicy", "box")
    assert hosts(link.plan()) == []
    plane_ns.apply(node.pod("late"), manifests.sandbox("waits"))
    assert link.plan()["name"] == "late"
    assert not plane_ns.get("pod", "waits")
    assert [each for each in plane_ns.writes(since) if each.verb == "create"] == []


def test_a_lagging_replica_does_not_undo_a_revocation(bare_plane, plane_ns, node):
    plane_ns.apply(manifests.egress_policy("box", {"hosts": [HOST]}), node.pod())
    relay = bare_plane.relay()
    link = node.join(start_leader(bare_plane, FOR_EVER))
    lagging = bare_plane.start_controller(FOR_EVER, api_port=relay.port)
    assert hosts(link.plan()) == [HOST]
    relay.hold("egresspolicies")
    plane_ns.delete("egresspolicy", "box")
    revocation = link.until("plan")
    assert hosts(revocation["plan"]) == []

    assert hosts(node.join(lagging).plan()) == [HOST]  # A node that has no view cannot tell.
    assert hosts(node.join(lagging, revocation["view"]).plan()) == []
    # As after a restore of etcd.
    node.join(lagging, {"pods": 2**62, "secrets": 2**62, "nodes": "nonsense"}).until("synced")


@pytest.mark.slow
def test_a_replica_that_is_cut_off_sends_its_nodes_away(bare_plane, plane_ns, node):
    relay = bare_plane.relay()
    replica = start_leader(bare_plane, BRIEF, api_port=relay.port)
    link = node.join(replica)
    link.until("synced")
    relay.cut()
    assert link.until("move") == {"type": "move"}
    assert not leads(replica)
    assert (replica.answers("/healthz"), replica.answers("/readyz")) == (True, False)
    assert "out of touch" in node.dial(replica).hello(node.token)["error"]

    relay.mend()
    link.until("stay")
    replica.wait_until_ready()
    makes_pods(plane_ns)


@pytest.mark.slow
def test_status_is_steady_over_a_change_of_leader_and_then_truthful(bare_plane, plane_ns, node):
    first = start_leader(bare_plane, FOR_EVER)
    second = bare_plane.start_controller(FOR_EVER)
    plane_ns.apply(manifests.egress_policy("box", {"hosts": [HOST]}), node.pod())

    def report(replica, ready):
        link = node.join(replica)
        link.send("status", ready=ready, accelerator="kvm")
        while hosts(plan := link.plan()) != [HOST]:
            pass
        link.acknowledge(plan)
        link.send("ping", id=2)
        link.until("reply")
        return link

    # What the node once told the second replica is no longer true.
    report(second, ready=False).close()
    report(first, ready=True)
    plane_ns.wait_for("egresspolicy", "box", "Enforced")
    bare_plane.wait_for("node", node.name, "SunabaReady")
    since = bare_plane.mark()
    first.stop()
    eventually(lambda: leads(second), "the second to lead")
    time.sleep(1)
    report(second, ready=True)
    time.sleep(1)
    assert [each for each in bare_plane.writes(since) if each.name in ("box", node.name)] == []

    bare_plane.start_controller(FOR_EVER)
    second.stop()
    plane_ns.wait_for("egresspolicy", "box", "Enforced", "False", "Pending")


@pytest.mark.slow
def test_a_follower_mints_only_for_its_own_nodes(bare_plane, plane_ns, node):
    account = manifests.credential("default", "", HOST)["metadata"]
    plane_ns.patch("serviceaccount", "default", {"metadata": account})
    credential = {"workloadIdentity": {"audience": HOST}}
    policy = manifests.egress_policy("box", {"hosts": [HOST], "credential": credential})
    plane_ns.apply(policy, node.pod())

    def minted():
        return sum(each.resource == "serviceaccounts/token" for each in plane_ns.writes())

    link = node.join(start_leader(bare_plane, FOR_EVER))
    link.until("synced")
    eventually(minted, "the leader's token")
    follower = bare_plane.start_controller(FOR_EVER)
    time.sleep(1)
    assert minted() == 1
    plan = node.join(follower, link.first("plan")["view"]).plan()
    assert plan["egress"]["rules"][0]["credential"]["secret"]
    eventually(lambda: minted() == 2, "the follower's token")


@pytest.mark.parametrize(
    "flag", ["--lease-seconds=1", "--link-address=example.test", "--sandbox-api=none"]
)
def test_a_bad_flag_is_named(plane, flag):
    replica = plane.start_controller(flag, wait=False)
    eventually(lambda: replica.status, "it to fail")
    assert f"{flag.partition('=')[0]} must be" in replica.log
