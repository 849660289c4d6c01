"""SandboxClaims whose pods really run."""

import json
import subprocess
from datetime import datetime

import pytest

from harness import Pod, eventually, manifests
from harness.claims import members
from harness.history import sandbox_of
from harness.kubectl import condition


def member_names(ns, pool):
    return [each["metadata"]["name"] for each in members(ns, pool)]


@pytest.mark.slow
def test_a_claim_follows_its_pod_through_an_eviction(cluster, shared_ns):
    """kubernetes-sigs/agent-sandbox#275"""
    ns = shared_ns
    ns.apply(manifests.template("evicted"), manifests.pool("evicted"))
    try:
        [member] = eventually(lambda: member_names(ns, "evicted"), "a member")
        ns.wait_for("sandbox", member, "Ready")
        pod = Pod(ns, member)
        before = pod.get()
        ns.apply(manifests.claim("evicted-claim", "evicted"))
        assert (
            ns.wait_for("sandboxclaim", "evicted-claim", "Ready")["reason"] == "DependenciesReady"
        )
        ns.delete("swp", "evicted")
        claim = ns.get("sandboxclaim", "evicted-claim")
        assert claim["status"]["sandbox"] == {"name": member, "podIPs": [before["status"]["podIP"]]}

        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": member}}
        path = f"/api/v1/namespaces/{ns.name}/pods/{member}/eviction"
        ns.kubectl("create", f"--raw={path}", "--filename=-", stdin=json.dumps(eviction))
        query = "watch=true&timeoutSeconds=120&fieldSelector=metadata.name%3Devicted-claim"
        query += f"&resourceVersion={claim['metadata']['resourceVersion']}"
        path = f"/apis/{claim['apiVersion']}/namespaces/{ns.name}/sandboxclaims?{query}"
        seen = []
        with cluster.spawn("kubectl", "get", f"--raw={path}", stdout=subprocess.PIPE) as watch:
            for line in watch.stdout:
                claim = json.loads(line)["object"]
                seen.append(condition(claim, "Ready")["status"])
                if seen[-1] == "True":
                    break
            watch.terminate()

        assert (seen[0], seen[-1]) == ("False", "True")
        assert pod.uid != before["metadata"]["uid"]
        assert claim["status"]["sandbox"] == {"name": member, "podIPs": [pod.ip]}
        assert pod.ip != before["status"]["podIP"]
    finally:
        ns.delete(
            "sandboxclaim/evicted-claim",
            "swp/evicted",
            "sandboxtemplate/evicted",
            "--ignore-not-found",
        )


@pytest.mark.slow
def test_a_finished_claim_lives_for_its_ttl(ns):
    ends = {"command": ("sh", "-c", "exit $CODE"), "spec": {"restartPolicy": "Never"}}
    ns.apply(
        manifests.template("job", {"envVarsInjectionPolicy": "Allowed"}, **ends),
        manifests.pool("job", 0),
    )
    lifecycles = {
        "retained": (0, {"ttlSecondsAfterFinished": 3}),
        "deleted": (0, {"ttlSecondsAfterFinished": 0, "shutdownPolicy": "Delete"}),
        "untimed": (1, {"shutdownPolicy": "Delete"}),
    }
    for name, (code, lifecycle) in lifecycles.items():
        ns.apply(
            manifests.claim(
                name, "job", lifecycle=lifecycle, env=[{"name": "CODE", "value": str(code)}]
            )
        )

    ns.wait_for("sandboxclaim", "untimed", "Finished", reason="PodFailed")
    ns.wait_until_gone("sandboxclaim", "deleted")
    ns.wait_for("sandboxclaim", "retained", "Ready", "False", "ClaimExpired")
    ns.wait_until_gone("sandbox", "retained")
    finished = ns.wait_for("sandboxclaim", "retained", "Finished", reason="PodSucceeded")
    [expired] = [each for each in ns.events("retained") if each["reason"] == "ClaimExpired"]
    began = datetime.fromisoformat(finished["lastTransitionTime"])
    assert (datetime.fromisoformat(expired["firstTimestamp"]) - began).total_seconds() >= 3
    assert sandbox_of(ns.get("sandboxclaim", "untimed")) == "untimed"


@pytest.mark.slow
def test_ready_members_go_first(ns):
    probe = {"readinessProbe": {"exec": {"command": ["test", "-e", "/tmp/ok"]}, "periodSeconds": 1}}
    ns.apply(manifests.template("pool", container=probe), manifests.pool("pool", 2))
    eventually(
        lambda: [each["status"].get("phase") for each in ns.list("pod")] == ["Running"] * 2,
        "two running members",
    )
    unready, ready = member_names(ns, "pool")
    Pod(ns, ready).sh("mkdir -p /tmp; touch /tmp/ok")
    ns.wait_for("sandbox", ready, "Ready")

    ns.apply(manifests.claim("first", "pool"))
    ns.wait_for("sandboxclaim", "first", "Ready")
    assert sandbox_of(ns.get("sandboxclaim", "first")) == ready
    ns.apply(manifests.claim("second", "pool"))
    ns.wait_for("sandboxclaim", "second", "Ready", "False", "DependenciesNotReady")
    assert sandbox_of(ns.get("sandboxclaim", "second")) == unready
