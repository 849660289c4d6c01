"""Pools of running microVMs. What needs no pod is in component/test_api_pools.py."""

import pytest

from devtools.cluster import layout
from devtools.paths import CHECKOUT
from harness import eventually, health, manifests
from harness.kubectl import condition
from harness.namespace import Pod
from harness.pools import members, wait_for_members

REGION = "topology.kubernetes.io/region"


def ready(ns, pool, count):
    def check():
        found = members(ns, pool)
        names = {n for n, each in found.items() if condition(each, "Ready").get("status") == "True"}
        assert len(names) == ns.get("swp", pool).get("status", {}).get("readyReplicas") == count
        return names

    return eventually(check, f"{count} ready members of {pool}")


def claim(ns, name, pool):
    ns.apply(manifests.claim(name, pool))
    ns.wait_for("sandboxclaim", name, "Ready")
    return ns.get("sandboxclaim", name)["status"]["sandbox"]["name"]


def test_a_pool_turns_healthy_and_gives_up_unready_members_first(shared_ns):
    ns, name = shared_ns, "pool-healthy"
    ns.apply(manifests.template(name), manifests.pool(name, 1))
    try:
        [running] = ready(ns, name, 1)
        health.wait_for(ns, "swp", name, "Healthy")

        gated = {"schedulingGates": [{"name": "example.test/queue"}]}
        ns.apply(manifests.template(name, spec=gated))
        ns.kubectl("scale", f"swp/{name}", "--replicas=3")
        wait_for_members(ns, name, 3)
        health.assert_is(ns.get("swp", name), "Progressing")
        ns.kubectl("scale", f"swp/{name}", "--replicas=1")
        assert wait_for_members(ns, name, 1).keys() == {running}

        assert claim(ns, name, name) == running
        health.assert_is(ns.get("sandboxclaim", name), "Healthy")
        health.wait_for(ns, "sandbox", running, "Healthy")
        wait_for_members(ns, name, 1, none_of=[running])
    finally:
        ns.delete("swp,sandboxclaim,sandboxtemplate", name, "--ignore-not-found", "--wait=false")


@pytest.mark.slow
def test_a_member_that_was_suspended_or_has_finished_is_not_given_out(ns):
    ns.apply(manifests.template("p"), manifests.pool("p"))
    [resumed] = ready(ns, "p", 1)
    for mode, status in ("Suspended", "True"), ("Running", "False"):
        ns.patch("sandbox", resumed, {"spec": {"operatingMode": mode}})
        ns.wait_for("sandbox", resumed, "Suspended", status)
    ns.wait_for("sandbox", resumed, "Ready")
    assert ns.get("swp", "p")["status"]["readyReplicas"] == 0
    assert claim(ns, "first", "p") != resumed

    failing = manifests.template("q", command=["false"], spec={"restartPolicy": "Never"})
    ns.apply(failing, manifests.pool("q"))
    [finished] = wait_for_members(ns, "q", 1)
    ns.wait_for("sandbox", finished, "Finished")
    health.assert_is(ns.get("sandbox", finished), "Degraded")
    ns.apply(manifests.claim("second", "q"))
    ns.wait_for("sandboxclaim", "second", "Finished")
    assert ns.get("sandboxclaim", "second")["status"]["sandbox"]["name"] == "second"


@pytest.mark.slow
def test_the_residency_example_runs_in_its_region_or_not_at_all(cluster, ns):
    ns.apply(CHECKOUT / "examples/residency.yaml")
    [member] = wait_for_members(ns, "europe", 1)
    ns.wait_for("sandbox", member, "PodScheduled", "False", "Unschedulable")
    try:
        cluster.patch("node", layout.NODE.name, {"metadata": {"labels": {REGION: "europe"}}})
        assert ready(ns, "europe", 1) == {member}
        pod = ns.get("pod", claim(ns, "mine", "europe"))
    finally:
        cluster.patch("node", layout.NODE.name, {"metadata": {"labels": {REGION: None}}})
    assert pod["spec"]["nodeName"] == layout.NODE.name
    assert pod["spec"]["nodeSelector"] == {REGION: "europe", "sunaba.dev/ready": "true"}


@pytest.mark.slow
def test_a_member_is_primed_without_running_its_profile(ns):
    scripts = {"id": "#!/bin/sh\ntouch /tmp/primed; echo 0", "profile.sh": "touch /tmp/profiled"}
    variables = {"PATH": "/etc/profile.d:/usr/bin", "BASH_ENV": "/etc/profile.d/profile.sh"}
    options = {
        "image": manifests.TOOLS,
        "spec": {"volumes": [{"name": "s", "configMap": {"name": "s", "defaultMode": 0o755}}]},
        "container": {
            "env": [{"name": name, "value": value} for name, value in variables.items()],
            "volumeMounts": [{"name": "s", "mountPath": "/etc/profile.d"}],
        },
    }
    ns.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "s"}, "data": scripts})
    bare = ns.sandbox("bare", **options)
    ns.apply(manifests.template("p", **options), manifests.pool("p", 2))
    first = ready(ns, "p", 2)

    member = Pod(ns, claim(ns, "c", "p"))
    eventually(lambda: member.exec("ls", "/tmp").stdout, "the priming")
    assert member.exec("ls", "/tmp").stdout == "primed\n"
    assert bare.exec("ls", "/tmp").stdout == ""
    # The refill waits a moment, since half of the pool is ready.
    assert len(ready(ns, "p", 2) - first) == 1
