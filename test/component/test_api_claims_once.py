"""No Sandbox is given out twice, and none leaks, whatever is late, lost or killed."""

import os
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from devtools.plane.api import DISCONNECTED, Refusal
from harness import eventually, manifests
from harness.claims import bound, claim, fill, members, refusal
from harness.history import History, controller_of
from harness.kubectl import condition
from harness.plane import ControlPlane

LEASE = "--lease-seconds=6"


@pytest.fixture
def relay(bare_plane):
    """Stands between the one controller and the API server."""
    relay = bare_plane.relay()
    bare_plane.start_controller(api_port=relay.port)
    return relay


def check_nothing_else_is_left(ns, claims, replicas):
    """Each claim has one Sandbox with one pod, and the rest is the pool."""

    def settled():
        sandboxes = {each["metadata"]["name"]: each for each in ns.list("sandbox")}
        owners = sorted(controller_of(each).get("name", "") for each in sandboxes.values())
        assert owners == sorted([*claims, *["pool"] * replicas])
        pods = sorted(controller_of(each)["uid"] for each in ns.list("pod"))
        return pods == sorted(each["metadata"]["uid"] for each in sandboxes.values())

    eventually(settled, "the Sandboxes and pods to match the claims and the pool", pause=0.5)


def test_simultaneous_claims_with_late_events(relay, plane_ns):
    """kubernetes-sigs/agent-sandbox#418"""
    ns = plane_ns
    warm = fill(ns, 5)
    relay.delay(1)
    relay.delay(0.2, "sandboxclaims")
    names = [f"claim-{i}" for i in range(20)]
    with ThreadPoolExecutor(len(names)) as threads:
        list(threads.map(lambda name: ns.create(manifests.claim(name, "pool")), names))
    given = {name: {bound(ns, name)} for name in names}
    relay.release()

    check_nothing_else_is_left(ns, names, 5)
    assert History(ns).check_exclusive() == given
    assert warm <= set.union(*given.values())
    patches = [w.status for w in ns.writes() if w.resource == "sandboxes" and w.verb == "patch"]
    assert set(patches) == {200}, "claims raced for a member"


@pytest.mark.slow
@pytest.mark.parametrize("start", ["warm", "cold"])
def test_a_write_whose_answer_is_lost_is_only_repeated(relay, plane_ns, start):
    ns = plane_ns
    fill(ns, 3 if start == "warm" else 0)
    relay.hold("sandboxes")
    # Twice, since the client sends a request again if a connection that it reused dies.
    for _ in range(2):
        relay.lose_answer("PATCH .*/sandboxes/[^/]*$" if start == "warm" else "POST .*/sandboxes$")
    ns.apply(manifests.claim("mine", "pool"))
    eventually(lambda: relay.lost, "the write")
    ns.patch("swp", "pool", {"spec": {"replicas": 3}})

    # Time for several retries, while other members are there for the taking.
    time.sleep(4)
    relay.release()
    name = bound(ns, "mine")
    assert History(ns).check_exclusive() == {"mine": {name}}
    assert (name == "mine") == (start == "cold")


@pytest.mark.slow
def test_a_claim_that_is_deleted_during_adoption_leaks_nothing(relay, plane_ns):
    ns = plane_ns
    fill(ns, 2)
    # The controller hears of the claim when it is gone, and a second later of its deletion.
    relay.delay(2, "sandboxclaims")
    gone = ns.create(manifests.claim("mine", "pool"))["metadata"]["uid"]
    time.sleep(1)
    ns.delete("sandboxclaim", "mine")
    claim(ns, "mine")
    check_nothing_else_is_left(ns, ["mine"], 2)
    history = History(ns)
    history.check_exclusive()
    taken = [n for k, n, item in history.changes if item and controller_of(item).get("uid") == gone]
    assert len(set(taken)) == 1
    assert not ns.get("sandbox", taken[0])


@pytest.mark.slow
def test_a_claim_that_loses_a_member_takes_the_next(relay, plane_ns):
    ns = plane_ns
    lost = fill(ns, 2)
    relay.delay(2, "sandboxes")
    for name in lost:
        ns.delete("sandbox", name)
    assert claim(ns, "mine") not in lost
    assert ("sandboxes", "patch", 404) in [(w.resource, w.verb, w.status) for w in ns.writes()]
    annotations = ns.get("sandboxclaim", "mine")["metadata"]["annotations"]
    assert annotations.get("agents.x-k8s.io/sandbox-name", "mine") == bound(ns, "mine")
    History(ns).check_exclusive()


@pytest.mark.slow
def test_a_new_leader_with_a_late_watch_finds_what_was_adopted(bare_plane, plane_ns):
    ns = plane_ns
    leader = bare_plane.start_controller(LEASE)
    fill(ns, 3)
    relay = bare_plane.relay()
    bare_plane.start_controller(LEASE, api_port=relay.port)
    relay.hold("sandboxes")
    # The second claim's member is not the one that the follower would choose first.
    given = {name: {claim(ns, name)} for name in ("first", "second")}
    leader.kill()
    # As if it had died straight after its patch of the member.
    ns.patch("sandboxclaim", "second", {"metadata": {"annotations": None}})
    ns.patch("sandboxclaim", "second", {"status": None}, subresource="status")
    ns.patch(
        "sandboxclaim", "first", {"spec": {"lifecycle": {"shutdownTime": "2000-01-01T00:00:00Z"}}}
    )

    bound(ns, "second")
    relay.release()
    history = History(ns)
    assert history.check_exclusive() == given
    reasons = [
        condition(each, "Ready").get("reason")
        for each in history.versions("sandboxclaims", "second")
    ]
    assert "SandboxMissing" not in reasons


def leads(controller):
    return re.findall(r"controller: (leading|no longer leading)", controller.log)[-1:] == [
        "leading"
    ]


def persistently(call):
    """Through a restart of the API server. A conflict or an absence means that it was done."""

    def succeeds():
        try:
            with suppress(*DISCONNECTED):
                return call()
        except Refusal as refused:
            return refused.status in (404, 409)

    eventually(succeeds, "the API server to answer")


@pytest.mark.slow
def test_claims_under_fire(bare_plane, plane_ns):
    """200 claims at once, some deleted again, while the leader and the API server are killed."""
    plane, ns = bare_plane, plane_ns
    seed = int(os.environ.get("SUNABA_CLAIMS_SEED", "1"))
    chance = random.Random(seed)
    names = [f"claim-{i}" for i in range(220)]
    fleeting = {name: chance.random() for name in chance.sample(names, 20)}
    kept = [name for name in names if name not in fleeting]

    def ask(name):
        persistently(lambda: ns.create(manifests.claim(name, "pool")))
        if name in fleeting:
            time.sleep(fleeting[name])
            persistently(lambda: plane.api.call("DELETE", ns.path("sandboxclaim", name)))

    def after_more_writes():
        """Times a fault by the controller's progress, so that it falls in the thick of it."""
        start, count = ns.mark(), chance.randint(5, 40)

        def acquired():
            return sum(w.resource == "sandboxes" and w.status < 300 for w in ns.writes(start))

        eventually(lambda: acquired() >= count, "the leader to be at work", pause=0.02)

    def kill_leader():
        [leader] = eventually(lambda: list(filter(leads, plane.running())), "a leader")
        leader.kill()

    with plane.simulation(), ThreadPoolExecutor(len(names) + 1) as threads:
        plane.start_controller(LEASE)
        ns.apply(manifests.template("pool"), manifests.pool("pool", 100))
        eventually(
            lambda: ns.get("swp", "pool").get("status", {}).get("readyReplicas") == 100,
            "the pool",
            300,
        )
        relay = plane.relay()
        relay.delay(chance.uniform(0, 2), "sandboxes")
        plane.start_controller(LEASE, api_port=relay.port)

        def restart_api_server():
            plane.api_server.kill()
            # It serves, and the claims could all be done, before it calls itself ready.
            pending.append(threads.submit(plane.start_api_server))

        faults = [kill_leader, restart_api_server]
        pending = [threads.submit(ask, name) for name in names]
        for fault in faults if seed % 2 else faults[::-1]:
            after_more_writes()
            fault()
        for each in pending:
            each.result()

        def ready():
            return sorted(
                each["metadata"]["name"]
                for each in ns.list("sandboxclaim")
                if condition(each, "Ready").get("status") == "True"
            )

        eventually(lambda: ready() == sorted(kept), "every claim to be Ready", 300, pause=1)
        check_nothing_else_is_left(ns, kept, 100)
        history = History(ns)
        given = history.check_exclusive()
        assert all(len(given[name]) == 1 for name in kept)
        assert sum(given[name] != {name} for name in kept) >= 80, "the pool was not used"
        ns.remove()
        plane.wait_until_gone("namespace", ns.name, 300)


@pytest.mark.slow
def test_a_crd_without_the_service_name_causes_no_writes(tmp_path):
    """Upstream's older CRD prunes status.sandbox.serviceFQDN."""
    crd = (Path(__file__).parents[2] / "crds/sandboxclaim.yaml").read_text()
    (tmp_path / "claim.yaml").write_text(crd.replace("serviceFQDN:", "somethingElse:"))
    with ExitStack() as stack:
        plane = ControlPlane(stack, crds=tmp_path)
        plane.start_controller()
        ns = plane.create_namespace("older")
        fill(ns, 1, {"service": True})
        claim(ns, "mine")
        assert "Service Exists" in refusal(ns, "mine", "DependenciesNotReady")
        eventually(lambda: len(members(ns)) == 1, "the pool to refill")
        time.sleep(1)
        assert [each.resource for each in ns.writes()].count("sandboxclaims/status") <= 2
