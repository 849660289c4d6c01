"""SandboxProfiles and the operator's ceilings, from the API server to the plan."""

from datetime import datetime

import pytest

from harness import eventually, manifests

CEILINGS = (
    "--max-lifetime=2h",
    "--max-command-timeout=10m",
    "--max-pids=500",
    "--max-disk-mib=2048",
    "--profile-ports=3000-3005",
)
# The schema bounds each list of a selector, and only the controller their sum.
OVERSIZED = [{"key": "app", "operator": "NotIn", "values": [f"v{i}" for i in range(200)]}] * 3


def placed(node):
    spec = {"nodeName": node.name, "runtimeClassName": "kata-sunaba"}
    return {"spec": spec | {"terminationGracePeriodSeconds": 0}}


def plan_where(node, ns, name, holds):
    def check():
        plan = node.plan(ns.name, name)
        assert plan and holds(plan), plan
        return plan

    return eventually(check, f"the plan of {name}")


def created_ms(item):
    return int(datetime.fromisoformat(item["metadata"]["creationTimestamp"]).timestamp()) * 1000


def expires(plan):
    return plan.get("limits", {}).get("lifetime", {}).get("expires")


def oversized(profile):
    profile["spec"]["podSelector"]["matchExpressions"] = OVERSIZED
    return profile


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"lifetime": {"max": "1d"}}, "spec.lifetime.max"),
        ({"lifetime": {"max": "0s"}}, "from 1s to 87600h"),
        ({"lifetime": {"warning": "87601h"}}, "from 1s to 87600h"),
        ({"commandTimeout": ""}, "from 1s to 87600h"),
        ({"commandTimeout": "1.5s"}, "spec.commandTimeout"),
        ({"quotas": {"pids": 0}}, "spec.quotas.pids"),
        ({"quotas": {"disk": "1Mi"}}, "from 64Mi to 1Ti"),
        ({"quotas": {"disk": "lots"}}, "from 64Mi to 1Ti"),
        ({"inbound": {"ports": [{"port": 9, "endPort": 8}]}}, "endPort must not be below port"),
        ({"inbound": {"ports": [{"port": 9, "protocol": "SCTP"}]}}, "protocol"),
        ({"lifetime": {"maximum": "1h"}}, "maximum"),
        ({"sleep": {"after": "0s"}}, "from 1s to 87600h"),
        ({"afterRestore": {"command": []}}, "spec.afterRestore.command"),
        ({"diskImages": {"volumes": ["../home"]}}, "spec.diskImages.volumes[0]"),
    ],
)
def test_the_schema_refuses(plane_ns, spec, cause):
    assert cause in plane_ns.apply(manifests.profile("bad", **spec), check=False).stderr


def test_a_profile_changes_only_the_plans_that_it_selects(plane, plane_ns):
    ns = plane_ns
    with plane.node() as node:
        ns.apply(manifests.pod("box", **placed(node)), manifests.pod("other", **placed(node)))
        before, other = (plan_where(node, ns, name, bool) for name in ("box", "other"))
        assert "limits" not in before

        ns.apply(manifests.profile("box", lifetime={"max": "1h"}))
        end = created_ms(ns.get("pod", "box")) + 3600_000
        assert plan_where(node, ns, "box", expires)["limits"]["lifetime"] == {
            "warns": end - 300_000,
            "expires": end,
            "deadline": end,
            "source": "SandboxProfile/box",
        }
        ns.wait_for("sandboxprofile", "box", "Ready", reason="Accepted")
        ns.delete("sandboxprofile", "box")
        plan_where(
            node, ns, "box", lambda plan: plan | {"generation": 0} == before | {"generation": 0}
        )
        assert node.plan(ns.name, "other") == other


def test_only_a_sandboxs_pod_waits_to_be_saved(plane, plane_ns):
    ns = plane_ns
    terms = {"save": {"onEviction": True}, "sleep": {"after": "2m"}}
    with plane.node() as node:
        ns.apply(manifests.profile("box", **terms), manifests.profile("plain", **terms))
        ns.apply(manifests.sandbox("box", **placed(node)), manifests.pod("plain", **placed(node)))
        plan_where(node, ns, "box", lambda plan: plan.get("saveOnEviction"))
        plain = plan_where(node, ns, "plain", lambda plan: "sleep" in plan)
        assert plain["sleep"] == {"afterSeconds": 120}
        assert "saveOnEviction" not in plain


def test_ceilings_hold_with_and_without_a_profile(bare_plane, plane_ns):
    ns = plane_ns
    bare_plane.start_controller(*CEILINGS)
    with bare_plane.node() as node:
        ns.apply(manifests.sandbox("box", **placed(node)))
        end = created_ms(ns.get("sandbox", "box")) + 7200_000
        plan = plan_where(node, ns, "box", lambda plan: expires(plan) == end)
        assert plan["limits"]["lifetime"]["deadline"] == end + 10_000
        assert plan["limits"]["commands"]["timeoutSeconds"] == 600
        assert (plan["limits"]["pids"], plan["vm"]["diskMiB"]) == (500, 2048)

        greedy = {
            "lifetime": {"max": "8h"},
            "inbound": {"ports": [{"port": 2999, "endPort": 3001}]},
        }
        ns.apply(manifests.profile("box", quotas={"pids": 100}, **greedy))
        plan = plan_where(node, ns, "box", lambda plan: plan["limits"]["pids"] == 100)
        assert (expires(plan), plan["inbound"]["tcp"]) == (end, [[3000, 3001]])
        said = ns.wait_for("sandboxprofile", "box", "Ready", reason="AboveCeiling")["message"]
        assert "spec.lifetime.max is cut down to the cluster's 2h" in said
        assert "TCP port 2999 closed" in said
        assert [each["message"] for each in eventually(lambda: ns.events("box"), "the Event")] == [
            said
        ]
        assert [each.resource for each in ns.writes()].count("sandboxprofiles/status") == 1


@pytest.mark.slow
def test_an_invalid_profile_lifts_no_limit(bare_plane, plane_ns):
    ns = plane_ns
    bare_plane.start_controller()
    with bare_plane.node() as node:
        ns.apply(manifests.profile("box", quotas={"pids": 100}))
        ns.wait_for("sandboxprofile", "box", "Ready")
        ns.apply(oversized(manifests.profile("box")))
        said = ns.wait_for("sandboxprofile", "box", "Ready", "False", "Invalid")["message"]
        assert "the limit is 512. Generation 1 stays in force" in said

        bare_plane.stop_controllers()
        bare_plane.start_controller()
        ns.apply(manifests.pod("box", **placed(node)))
        assert plan_where(node, ns, "box", bool)["limits"] == {"pids": 100}

        ns.apply(oversized(manifests.profile("never-valid")))
        plan = plan_where(node, ns, "box", lambda plan: "refusal" in plan)
        assert "SandboxProfile/never-valid is invalid" in plan["refusal"]
        ns.apply(manifests.profile("never-valid", labels={}))
        plan_where(node, ns, "box", lambda plan: "refusal" not in plan)


@pytest.mark.slow
def test_a_member_ages_only_from_its_claim_however_late_that_is_seen(bare_plane, plane_ns):
    ns = plane_ns
    relay = bare_plane.relay()
    bare_plane.start_controller("--max-lifetime=1h", api_port=relay.port)
    with bare_plane.node() as node:
        ns.apply(manifests.template("warm", **placed(node)), manifests.pool("warm"))
        name = eventually(lambda: ns.list("pods"), "a member")[0]["metadata"]["name"]
        assert "limits" not in plan_where(node, ns, name, bool)

        relay.hold("sandboxclaims")
        claim = ns.create(manifests.claim("mine", "warm"))
        owner = {key: claim[key] for key in ("apiVersion", "kind")}
        owner |= {"name": "mine", "uid": claim["metadata"]["uid"], "controller": True}
        ns.patch("sandbox", name, {"metadata": {"ownerReferences": [owner]}})
        end = created_ms(claim) + 3600_000
        assert expires(plan_where(node, ns, name, expires)) > end
        relay.release()
        plan_where(node, ns, name, lambda plan: expires(plan) == end)


def replanned(node, ns, name, pids):
    """The pod's plan after a change that has nothing to do with its lifetime."""
    ns.apply(manifests.profile("pids", labels={}, quotas={"pids": pids}))
    return plan_where(node, ns, name, lambda plan: plan.get("limits", {}).get("pids") == pids)


def test_a_pod_that_outlives_its_claim_keeps_its_deadline(plane, plane_ns):
    ns = plane_ns
    with plane.node() as node:
        spec = placed(node)["spec"] | {"terminationGracePeriodSeconds": 86400}
        ns.apply(manifests.profile("slow", lifetime={"max": "1h"}))
        ns.apply(manifests.template("slow", spec=spec), manifests.pool("slow", 0))
        end = created_ms(ns.create(manifests.claim("mine", "slow"))) + 3600_000
        before = plan_where(node, ns, "mine", lambda plan: expires(plan) == end)["limits"]
        ns.delete("sandboxclaim", "mine")
        eventually(lambda: "deletionTimestamp" in ns.get("pod", "mine")["metadata"], "its end")
        assert replanned(node, ns, "mine", 100)["limits"]["lifetime"] == before["lifetime"]


def test_naming_a_pool_that_does_not_exist_lifts_no_lifetime(plane, plane_ns):
    ns = plane_ns
    with plane.node() as node:
        # The garbage collector leaves alone an owner whose version it does not know.
        owner = {"apiVersion": "extensions.agents.x-k8s.io/v9", "kind": "SandboxWarmPool"}
        owner |= {"name": "none", "uid": "none", "controller": True}
        box = manifests.sandbox("box", **placed(node))
        box["metadata"]["ownerReferences"] = [owner]
        ns.apply(manifests.profile("box", lifetime={"max": "1h"}))
        ns.wait_for("sandboxprofile", "box", "Ready")
        ns.create(box)
        end = expires(replanned(node, ns, "box", 100))
        assert end
        assert expires(replanned(node, ns, "box", 200)) == end


@pytest.mark.slow
def test_a_member_stops_ageing_once_its_pool_is_seen(bare_plane, plane_ns):
    ns = plane_ns
    relay = bare_plane.relay()
    bare_plane.start_controller("--max-lifetime=1h", api_port=relay.port)
    with bare_plane.node() as node:
        eventually(lambda: node.port, "the controller to have made its lists")
        relay.hold("sandboxwarmpools")
        pool = ns.create(manifests.pool("warm"))
        owner = {key: pool[key] for key in ("apiVersion", "kind")}
        owner |= {"name": "warm", "uid": pool["metadata"]["uid"], "controller": True}
        member = manifests.sandbox("member", **placed(node))
        # The pool may not want it, and must not take its plan away.
        member["metadata"] |= {"ownerReferences": [owner], "finalizers": ["example.test/hold"]}
        ns.create(member)
        plan_where(node, ns, "member", expires)
        relay.release()
        plan_where(node, ns, "member", lambda plan: not expires(plan))
        ns.patch("sandbox", "member", {"metadata": {"finalizers": None}})
