"""The Sandbox kind against a real API server. No pod runs there, so none turns Ready."""

import os
import time
from pathlib import Path

import pytest
import yaml

from devtools.paths import CHECKOUT
from harness import eventually, manifests
from harness.kubectl import condition
from harness.webhook import mutating

NAME_HASH = "agents.x-k8s.io/sandbox-name-hash"
ADOPTABLE = {"agents.x-k8s.io/adoptable": "true"}
STORAGE = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
CHILDREN = (("pod", "box"), ("service", "box"), ("pvc", "data-box"))
EDIT_RULES = "x-kubernetes-validations"
PAST = "2000-01-01T00:00:00Z"


@pytest.fixture
def ns(plane_ns):
    return plane_ns


def sandbox(name="box", fields=None, **options):
    manifest = manifests.sandbox(name, **options)
    manifest["spec"] |= fields or {}
    return manifest


def with_everything(**options):
    volumes = [{"metadata": {"name": "data", "labels": {"backup": "daily"}}, "spec": STORAGE}]
    return sandbox(fields={"service": True, "volumeClaimTemplates": volumes}, **options)


def core(kind, name, spec, labels=None):
    metadata = {"name": name, "labels": labels or {}}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec}


def found(ns, kind="pod", name="box"):
    return eventually(lambda: ns.get(kind, name), f"{kind}/{name}", pause=0.05)


def uid(item):
    return item["metadata"]["uid"]


def children(ns):
    return [uid(found(ns, kind, name)) for kind, name in CHILDREN]


def says(ns, text, reason="ReconcilerError", name="box"):
    def check():
        assert text in ns.wait_for("sandbox", name, "Ready", "False", reason)["message"]
        return True

    eventually(check, f"{name} to say {text!r}")


def events(ns, reason, name="box"):
    def some():
        return [each for each in ns.events(name) if each["reason"] == reason]

    return eventually(some, f"an Event {reason}")


def settle(ns, name="box"):
    """Returns once the controller has made a further pass."""
    value = str(time.monotonic_ns())
    ns.patch("sandbox", name, {"spec": {"podTemplate": {"metadata": {"labels": {"poke": value}}}}})
    return ns.wait_for("sandbox", name, "Ready", "False")


def test_volumes_last_as_long_as_the_sandbox(ns):
    ns.apply(with_everything(spec={"volumes": [{"name": "data", "emptyDir": {}}]}))
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": "data-box"}}
    assert found(ns)["spec"]["volumes"] == [volume]
    claim = ns.get("pvc", "data-box")
    assert claim["metadata"]["labels"]["backup"] == "daily"
    says(ns, "Service Exists", "DependenciesNotReady")

    ns.patch("sandbox", "box", {"spec": {"operatingMode": "Suspended"}})
    ns.wait_for("sandbox", "box", "Suspended", reason="PodTerminated")
    (event,) = events(ns, "Suspending")
    assert "Only PersistentVolumeClaims are kept" in event["message"]
    assert NAME_HASH in ns.get("sandbox", "box")["status"]["selector"]

    ns.patch("sandbox", "box", {"spec": {"operatingMode": "Running", "shutdownTime": PAST}})
    ns.wait_for("sandbox", "box", "Ready", "False", "SandboxExpired")
    ns.wait_until_gone("service", "box")
    ns.patch("sandbox", "box", {"spec": {"shutdownTime": None}})
    assert children(ns)[2] == uid(claim)

    ns.delete("sandbox", "box")
    ns.wait_until_gone("pvc", "data-box")


def test_resuming_leaves_no_stale_suspended_condition(ns):
    ns.apply(sandbox(fields={"operatingMode": "Suspended"}))
    ns.wait_for("sandbox", "box", "Suspended", reason="PodTerminated")
    resumed = ns.patch("sandbox", "box", {"spec": {"operatingMode": "Running"}})
    now = ns.wait_for("sandbox", "box", "Suspended", "False", "NotSuspended")
    assert now["observedGeneration"] == resumed["metadata"]["generation"] == 2


def test_volume_claim_templates_are_immutable(ns):
    ns.apply(with_everything(), sandbox("bare"))
    bigger, unknown, added = with_everything(), with_everything(), with_everything()
    size = {"resources": {"requests": {"storage": "2Gi"}}}
    bigger["spec"]["volumeClaimTemplates"][0]["spec"] = STORAGE | size
    unknown["spec"]["volumeClaimTemplates"][0]["spec"] = STORAGE | {"novel": 1}
    added["metadata"]["name"] = "bare"
    for edit in (bigger, unknown, added, sandbox()):
        assert "volumeClaimTemplates is immutable" in ns.apply(edit, check=False).stderr
    ns.apply(with_everything(labels={"other": "edit"}))


def test_only_what_is_offered_is_adopted(ns):
    spec = manifests.pod("box")["spec"] | {"runtimeClassName": "kata-sunaba"}
    theirs = [
        core("PersistentVolumeClaim", "data-box", STORAGE),
        core("Pod", "box", spec),
        core("Service", "box", {"clusterIP": "None", "selector": {"some": "other"}}),
    ]
    ns.apply(*theirs)
    before = children(ns)
    ns.apply(with_everything())
    for each in theirs:
        kind, name = each["kind"], each["metadata"]["name"]
        says(ns, f"a {kind} named {name} exists, and this Sandbox does not own it")
        assert not [w for w in ns.writes() if w.resource == f"{kind.lower()}s"]
        ns.patch(kind.lower(), name, {"metadata": {"labels": ADOPTABLE}})
    says(ns, "Service Exists", "DependenciesNotReady")
    assert children(ns) == before
    assert ns.get("service", "box")["spec"]["selector"].items() <= (
        found(ns)["metadata"]["labels"].items()
    )

    # What an earlier Sandbox of the name left behind is taken up again.
    ns.delete("sandbox", "box", "--cascade=orphan")
    ns.apply(with_everything())
    says(ns, "Service Exists", "DependenciesNotReady")
    assert children(ns) == before
    owners = [ns.get(*child)["metadata"]["ownerReferences"][0]["uid"] for child in CHILDREN]
    assert owners == [uid(ns.get("sandbox", "box"))] * 3


def test_an_offer_must_be_fit(ns):
    ns.apply(core("Pod", "box", manifests.pod("box")["spec"], ADOPTABLE))
    ns.apply(core("Service", "web", {"ports": [{"port": 80}]}, ADOPTABLE))
    ns.apply(sandbox(), sandbox("web", {"service": True}))
    says(ns, "its runtime class is not allowed")
    says(ns, "it is not headless", name="web")
    assert "ownerReferences" not in ns.get("pod", "box")["metadata"]


def test_a_pod_is_known_by_its_owner(ns):
    ns.apply(sandbox())
    first = found(ns)
    second = manifests.pod("other", spec={"runtimeClassName": "kata-sunaba"})
    second["metadata"]["ownerReferences"] = first["metadata"]["ownerReferences"]
    ns.apply(second)
    says(ns, "2 pods", "MultiplePods")
    events(ns, "MultiplePods")

    def pod_name_is(name):
        says(ns, "Pending", "DependenciesNotReady")
        annotations = ns.get("sandbox", "box")["metadata"].get("annotations", {})
        assert annotations.get("agents.x-k8s.io/pod-name") == name
        return [each["metadata"]["name"] for each in ns.list("pods")] == [name]

    ns.delete("pod", "box")
    eventually(lambda: pod_name_is("other"), "the remaining pod to count")
    ns.delete("pod", "other")
    eventually(lambda: pod_name_is("box"), "a new pod")


def test_bad_input_is_named_and_retried_ever_less_often(ns):
    hard = {"requests.storage": "100Mi"}
    ns.apply(core("ResourceQuota", "small", {"hard": hard}))
    eventually(lambda: ns.get("resourcequota", "small")["status"].get("used"), "the quota")
    misspelt_volume = [{"metadata": {"name": "data"}, "spec": STORAGE | {"clas": "fast"}}]
    started = time.monotonic()
    ns.apply(
        with_everything(),
        sandbox("misspelt", container={"comand": ["true"]}),
        sandbox("volume", {"volumeClaimTemplates": misspelt_volume}),
        sandbox("dotted.name", {"service": True}),
    )
    says(ns, "exceeded quota: small")
    says(ns, "spec.containers[0].comand", name="misspelt")
    says(ns, "spec.clas", name="volume")
    says(ns, 'Service "dotted.name" is invalid', "InvalidConfiguration", "dotted.name")
    time.sleep(1)
    writes = ns.writes()
    # The waits double from 20 ms, less jitter.
    most = int((time.monotonic() - started) * 100).bit_length() + 4
    for resource, sandboxes in (("persistentvolumeclaims", 2), ("pods", 1), ("services", 1)):
        refused = [w for w in writes if w.resource == resource and w.status >= 400]
        assert 2 <= len(refused) / sandboxes <= most
    assert [each["metadata"]["name"] for each in ns.list("pods")] == ["dotted.name"]
    assert len(events(ns, "ReconcilerError", "misspelt")) == 1

    ns.delete("resourcequota", "small")
    says(ns, "Pending", "DependenciesNotReady")


def test_a_start_takes_one_status_and_then_nothing(ns):
    ns.apply(with_everything())
    says(ns, "Service Exists", "DependenciesNotReady")
    ns.patch("pod", "box", {"metadata": {"annotations": {"theirs": "1"}}})
    ns.apply(sandbox("later"))
    says(ns, "Pending", "DependenciesNotReady", "later")
    assert [(w.verb, w.resource) for w in ns.writes() if w.name.endswith("box")] == [
        ("create", "persistentvolumeclaims"),
        ("create", "pods"),
        ("create", "services"),
        ("patch", "sandboxes/status"),
    ]


@pytest.mark.slow
def test_nothing_is_made_again_in_a_namespace_that_is_going(ns):
    ns.apply(with_everything())
    says(ns, "Service Exists", "DependenciesNotReady")
    mark = ns.mark()
    ns.remove()
    ns.wait_until_gone("sandbox", "box")
    # One try and its report, if the pod's watch was ahead of the namespace's.
    assert len(ns.writes(mark)) <= 3


def test_a_new_image_is_reported_and_replaces_the_pod_only_if_asked(ns):
    ns.apply(sandbox(image="sunaba.test/a"))
    first = uid(found(ns))
    ns.apply(sandbox(image="sunaba.test/b"))
    ns.wait_for("sandbox", "box", "PodOutdated", reason="TemplateChanged")
    settle(ns)
    assert len(events(ns, "TemplateChanged")) == 1
    ns.apply(sandbox(image="sunaba.test/a", container={"resources": {}}))
    settle(ns)
    assert not condition(ns.get("sandbox", "box"), "PodOutdated")
    assert uid(found(ns)) == first

    ns.apply(sandbox(image="sunaba.test/b"))
    ns.apply(manifests.profile("box", replacement={"onTemplateChange": True}))
    eventually(lambda: found(ns)["spec"]["containers"][0]["image"] == "sunaba.test/b", "image b")
    settle(ns)
    assert not condition(ns.get("sandbox", "box"), "PodOutdated")
    assert [w.verb for w in ns.writes() if w.resource == "pods"].count("delete") == 1


@pytest.mark.slow
def test_a_lifetime_warns_once_and_ends_by_the_shutdown_policy(bare_plane, ns):
    bare_plane.start_controller()
    ns.apply(manifests.profile("short", labels={}, lifetime={"max": "10s", "warning": "8s"}))
    ns.apply(with_everything(), sandbox("brief", {"shutdownPolicy": "Delete"}))
    claim = children(ns)[2]
    ns.wait_for("sandbox", "box", "Expiring", reason="MaxLifetimeNear")
    assert "SandboxProfile/short" in events(ns, "MaxLifetimeNear")[0]["message"]
    bare_plane.stop_controllers()
    bare_plane.start_controller()
    generation = settle(ns)["observedGeneration"]

    ns.wait_for("sandbox", "box", "Ready", "False", "SandboxExpired")
    events(ns, "MaxLifetimeReached")
    for gone in (("pod", "box"), ("service", "box"), ("sandbox", "brief")):
        ns.wait_until_gone(*gone)
    assert uid(ns.get("pvc", "data-box")) == claim
    assert ns.get("sandbox", "box")["metadata"]["generation"] == generation
    assert len(events(ns, "MaxLifetimeNear")) == 1


@pytest.mark.slow
def test_a_swap_from_upstreams_controller_keeps_everything(bare_plane, ns):
    program = os.environ.get("SUNABA_UPSTREAM_CONTROLLER")
    if not program:
        pytest.skip("SUNABA_UPSTREAM_CONTROLLER does not name agent-sandbox's controller")
    bare_plane.start_upstream(Path(program))
    confined = {"runtimeClassName": "kata-sunaba"}
    ns.apply(with_everything(spec=confined), sandbox("plain"))
    ns.apply(manifests.template("warm", spec=confined), manifests.pool("warm", 2))
    eventually(lambda: len(ns.list("pods")) == 4, "the pool's pods")
    ns.apply(manifests.claim("mine", "warm"))
    eventually(lambda: len(ns.list("pods")) == 5, "the pool to refill")
    says(ns, "Service Exists", "DependenciesNotReady")

    def everything():
        return {uid(each) for kind in ("sandbox", "pod", "svc", "pvc") for each in ns.list(kind)}

    before = everything()
    bare_plane.stop_controllers()
    bare_plane.start_controller()
    ns.wait_for("sandbox", "plain", "PodOutdated", reason="NotSandboxed")
    for each in ns.list("sandbox"):
        settle(ns, each["metadata"]["name"])
    ns.wait_for("sandboxclaim", "mine", "Ready", "False")
    assert everything() == before
    assert not condition(ns.get("sandbox", "box"), "PodOutdated")
    selector = ns.get("service", "box")["spec"]["selector"]
    assert len(selector) == 2
    assert selector.items() <= found(ns)["metadata"]["labels"].items()

    ns.apply(with_everything(spec=confined, image="sunaba.test/b"))
    ns.wait_for("sandbox", "box", "PodOutdated", reason="TemplateChanged")


@pytest.mark.slow
def test_a_webhook_that_overrides_a_label_holds_nothing_up(ns):
    override = [{"op": "add", "path": "/metadata/labels/app", "value": "theirs"}]
    with mutating(ns, "pods", ["CREATE", "UPDATE"], lambda _: override):
        ns.apply(sandbox(fields={"service": True}))
        says(ns, "Service Exists", "DependenciesNotReady")
        assert found(ns)["metadata"]["labels"]["app"] == "theirs"


def undescribed(schema, path):
    for name, field in schema.get("properties", {}).items():
        if path or name in ("spec", "status"):
            if not field.get("description"):
                yield f"{path}.{name}"
            yield from undescribed(field.get("items", field), f"{path}.{name}")


@pytest.mark.slow
def test_in_a_burst_the_pods_come_before_the_first_statuses(bare_plane, ns):
    count, at_once = 32, 8
    ns.apply(*(sandbox(f"box-{n}") for n in range(count)))
    mark = ns.mark()
    bare_plane.start_controller()
    eventually(lambda: all("status" in each for each in ns.list("sandbox")), "every status")
    written = [each.resource for each in ns.writes(mark)]
    assert written[: written.index("sandboxes/status")].count("pods") > count - at_once


def test_only_a_pod_on_an_emulating_node_says_so(plane, ns):
    key = "sunaba.dev/accelerator"

    def mark(name):
        return eventually(lambda: ns.get("pod", name), "the pod")["metadata"]["annotations"].get(
            key
        )

    def labelled(name):
        return key in plane.get("node", name)["metadata"].get("labels", {})

    for each in plane.list("node"):
        plane.delete("node", each["metadata"]["name"])
    with plane.node("slow", accelerator="emulated"):
        eventually(lambda: labelled("slow"), "the first node's label")
        ns.apply(sandbox("early"))
        assert mark("early") == "emulated"
        assert [each.verb for each in ns.writes() if each.resource == "pods"] == ["create"]
        with plane.node("fast"):
            eventually(lambda: labelled("fast"), "the second node's label")
            binding = {"metadata": {"name": "early"}, "target": {"kind": "Node", "name": "fast"}}
            plane.api.call("POST", ns.path("pod", "early/binding"), binding)
            ns.apply(sandbox("late", spec={"nodeName": "slow"}), sandbox("unplaced"))
            eventually(lambda: (mark("early"), mark("late")) == (None, "emulated"), "the marks")
            assert mark("unplaced") is None
    for name in "slow", "fast":
        plane.delete("node", name)


def schema_of(kind, field):
    """Of a field of the spec, less its descriptions and its rules about edits."""

    def bare(schema):
        kept = {k: v for k, v in schema.items() if k not in ("description", EDIT_RULES)}
        if "properties" in kept:
            kept["properties"] = {name: bare(each) for name, each in kept["properties"].items()}
        return kept | ({"items": bare(kept["items"])} if "items" in kept else {})

    (version,) = yaml.safe_load((CHECKOUT / f"crds/{kind}.yaml").read_text())["spec"]["versions"]
    return bare(version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"][field])


@pytest.mark.parametrize(
    ("kind", "field"),
    [
        ("sandboxtemplate", "podTemplate"),
        ("sandboxtemplate", "volumeClaimTemplates"),
        ("sandboxclaim", "volumeClaimTemplates"),
    ],
)
def test_what_is_copied_into_a_sandbox_has_its_schema(kind, field):
    assert schema_of(kind, field) == schema_of("sandbox", field)


def test_explain_describes_every_field(ns):
    for path in CHECKOUT.glob("crds/sandbox*.yaml"):
        (version,) = yaml.safe_load(path.read_text())["spec"]["versions"]
        assert list(undescribed(version["schema"]["openAPIV3Schema"], "")) == [], path.name
    shown = ns.kubectl("explain", "sandbox.spec.podTemplate.spec.containers.env").stdout
    assert "EgressPolicy" in shown
