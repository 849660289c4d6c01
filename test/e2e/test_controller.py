"""The deployed controller. Most tests play a node themselves, so they need no VM."""

import base64
import contextlib
import json
import subprocess
import time

import pytest

from harness import eventually, manifests
from harness.kubectl import condition
from harness.link import Link, PlayedNode

HOST = "api.example.test"
CREDENTIAL_RULE = {
    "hosts": [HOST],
    "credential": {
        "bearer": {"secretKeyRef": {"name": "model", "key": "token"}},
        "placeholderEnv": "MODEL_API_KEY",
    },
}
NOWHERE = {"nodeSelector": {"sunaba.test/nowhere": "true"}}


@pytest.fixture
def play_node(cluster):
    with contextlib.ExitStack() as stack:
        yield lambda: PlayedNode(cluster, stack)


@pytest.fixture
def node(play_node):
    return play_node()


def idle_sandbox(name="box", spec=None, **options):
    """Its pod is never scheduled."""
    return manifests.sandbox(name, spec=NOWHERE | (spec or {}), **options)


def pod_of(ns, name="box"):
    return eventually(lambda: ns.get("pod", name), f"pod {name}")


def set_pod_status(ns, **status):
    patch = json.dumps({"status": status})
    ns.kubectl("patch", "pod", "box", "--subresource=status", "--type=merge", f"--patch={patch}")


def says(ns, kind, name, condition_type, reason, text):
    def check():
        found = ns.wait_for(kind, name, condition_type, "False", reason)
        assert text in found["message"], found
        return found

    return eventually(check, f"{kind}/{name} to say {text!r}")


def has_warning(ns, name, text):
    def check():
        return any(e["type"] == "Warning" and text in e["message"] for e in ns.events(name))

    eventually(check, f"an Event about {name} with {text!r}")


def controller_log(cluster):
    return cluster.system.kubectl("logs", "deployment/sunaba-controller").stdout


def restart_controller(cluster):
    cluster.system.kubectl("delete", "pod", "--selector=app.kubernetes.io/name=sunaba-controller")
    cluster.system.kubectl("rollout", "status", "deployment/sunaba-controller")
    eventually(lambda: "synced" in controller_log(cluster), "the new controller")

    def answers():
        with contextlib.suppress(OSError), contextlib.closing(Link(cluster)):
            return True

    eventually(answers, "the new controller's link")


# ---- Sandboxes ----


def test_sandbox_gets_a_pod_with_safe_defaults(ns):
    ns.apply(idle_sandbox("my-sandbox"))
    pod = pod_of(ns, "my-sandbox")
    assert pod["spec"]["runtimeClassName"] == "kata-sunaba"
    assert pod["spec"]["automountServiceAccountToken"] is False
    assert pod["spec"]["overhead"] == {"cpu": "10m", "memory": "320Mi"}
    assert pod["spec"]["nodeSelector"]["sunaba.dev/ready"] == "true"
    assert pod["metadata"]["labels"]["agents.x-k8s.io/sandbox-name-hash"] == "374de8f5"
    ns.wait_for("sandbox", "my-sandbox", "PodScheduled", "False", "Unschedulable")

    ns.delete("pod", "my-sandbox")
    assert pod_of(ns, "my-sandbox")["metadata"]["uid"] != pod["metadata"]["uid"]


def test_status_follows_the_pod(ns, node):
    ns.apply(node.sandbox())
    says(ns, "sandbox", "box", "Ready", "DependenciesNotReady", "Pod exists with phase: Pending")
    ready = [{"type": "Ready", "status": "True"}]
    set_pod_status(ns, phase="Running", conditions=ready, podIPs=[{"ip": "192.0.2.7"}])
    assert ns.wait_for("sandbox", "box", "Ready")["message"] == "Pod is Ready"
    status = ns.get("sandbox", "box")["status"]
    assert (status["podIPs"], status["nodeName"]) == (["192.0.2.7"], node.name)

    uid = pod_of(ns)["metadata"]["uid"]
    set_pod_status(ns, phase="Failed")
    ns.wait_for("sandbox", "box", "Finished", reason="PodFailed")
    ns.wait_for("sandbox", "box", "Ready", "False", "PodFailed")
    assert pod_of(ns)["metadata"]["uid"] == uid


def test_label_edits_reach_the_pod_and_spare_those_of_others(ns):
    ns.apply(idle_sandbox(labels={"stays": "1", "goes": "1"}))
    pod_of(ns)
    ns.kubectl("label", "pod", "box", "theirs=1")
    metadata = {"labels": {"stays": "2", "goes": None}, "annotations": {"note": "hello"}}
    ns.patch("sandbox", "box", {"spec": {"podTemplate": {"metadata": metadata}}})
    eventually(lambda: pod_of(ns)["metadata"]["annotations"].get("note"), "the annotation")
    labels = pod_of(ns)["metadata"]["labels"]
    assert (labels["stays"], labels["theirs"], labels.get("goes")) == ("2", "1", None)


def test_bad_sandboxes_name_the_field_and_stop_no_other(ns):
    def with_claims(name):
        sandbox = idle_sandbox(name)
        sandbox["spec"]["volumeClaimTemplates"] = [{"spec": {}}]
        return sandbox

    deep = json.loads("[" * 500 + "]" * 500)
    host = {"name": "data", "hostPath": {"path": "/var/lib/volumes/hostile"}}
    block = {"volumeDevices": [{"name": "data", "devicePath": "/dev/data"}]}
    gpu = {"resources": {"limits": {"example.test/gpu": 1}}}
    cases = {
        "comand": idle_sandbox("misspelt", container={"comand": ["true"]}),
        "spec.hostNetwork": idle_sandbox("host", {"hostNetwork": True}),
        "spec.runtimeClassName": idle_sandbox("class", {"runtimeClassName": "runc"}),
        "volumes[0].hostPath.path": idle_sandbox("volume", {"volumes": [host]}),
        "containers[0].volumeDevices": idle_sandbox("block", container=block),
        "limits[example.test/gpu]": idle_sandbox("device", container=gpu),
        "spec.restartPolicy": idle_sandbox("value", {"restartPolicy": "Sometimes"}),
        "spec.volumeClaimTemplates": with_claims("claims"),
        "spec.odd": idle_sandbox("odd", {"odd": ["\0", 1e19, deep]}),
    }
    ns.apply(*cases.values(), idle_sandbox("good"))
    pod_of(ns, "good")
    for field, sandbox in cases.items():
        says(ns, "sandbox", sandbox["metadata"]["name"], "Ready", "ReconcilerError", field)
        has_warning(ns, sandbox["metadata"]["name"], field)
    assert [pod["metadata"]["name"] for pod in ns.list("pods")] == ["good"]

    ns.apply(idle_sandbox("misspelt"))
    ns.wait_for("sandbox", "misspelt", "Ready", "False", "DependenciesNotReady")


def test_objects_of_others_are_left_alone(ns):
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "box"}}
    ns.apply(manifests.pod("box", spec=NOWHERE), service | {"spec": {"clusterIP": "None"}})
    eventually(lambda: condition(pod_of(ns), "PodScheduled"), "the scheduler's verdict")
    before = [ns.get(kind, "box")["metadata"] for kind in ("pod", "service")]

    ns.apply(idle_sandbox())
    says(ns, "sandbox", "box", "Ready", "ReconcilerError", "does not own it")
    ns.patch("sandbox", "box", {"spec": {"operatingMode": "Suspended", "service": False}})
    ns.wait_for("sandbox", "box", "Suspended", "False", "PodNotOwned")
    assert [ns.get(kind, "box")["metadata"] for kind in ("pod", "service")] == before

    ns.patch("sandbox", "box", {"spec": {"operatingMode": "Running"}})
    ns.delete("pod", "box")
    assert pod_of(ns)["metadata"]["ownerReferences"][0]["kind"] == "Sandbox"


def test_service_suspension_and_expiry(ns):
    sandbox = idle_sandbox(container={"ports": [{"containerPort": 8888}]})
    sandbox["spec"]["service"] = True
    ns.apply(sandbox)
    says(ns, "sandbox", "box", "Ready", "DependenciesNotReady", "Service Exists")
    assert ns.get("service", "box")["spec"]["ports"][0]["name"] == "p-8888-tcp"
    assert ns.get("sandbox", "box")["status"]["serviceFQDN"] == f"box.{ns.name}.svc.cluster.local"

    ns.patch("sandbox", "box", {"spec": {"operatingMode": "Suspended"}})
    ns.wait_for("sandbox", "box", "Suspended", reason="PodTerminated")
    assert not ns.get("pod", "box")
    ns.patch("sandbox", "box", {"spec": {"operatingMode": "Running"}})
    ns.wait_for("sandbox", "box", "Suspended", "False", "NotSuspended")

    soon = time.strftime("%Y-%m-%dT%H:%M:%S+02:00", time.gmtime(time.time() + 7200 + 2))
    ns.patch("sandbox", "box", {"spec": {"shutdownTime": soon}})
    ns.wait_for("sandbox", "box", "Ready", "False", "SandboxExpired")
    ns.wait_until_gone("pod", "box")
    ns.wait_until_gone("service", "box")
    assert list(ns.get("sandbox", "box")["status"]) == ["conditions"]

    ns.patch("sandbox", "box", {"spec": {"shutdownTime": "2999-01-01T00:00:00Z"}})
    pod_of(ns)
    ns.patch("sandbox", "box", {"spec": {"shutdownTime": soon, "shutdownPolicy": "Delete"}})
    ns.wait_until_gone("sandbox", "box")


# ---- Policies and plans ----


def test_enforced_waits_for_the_node(ns, node):
    link = node.join()
    ns.apply(node.sandbox(container={"resources": {"limits": {"cpu": 3, "memory": "1Gi"}}}))
    first = link.plan()
    assert first["vm"] == {"cpus": 4, "memoryMiB": 1216, "diskMiB": 10240}
    assert first["egress"] == {"rules": []}

    http = [{"methods": ["GET"], "paths": ["/v1/**"]}]
    by_host = {"hosts": ["*.Example.TEST."], "http": http}
    by_address = {"cidrs": ["203.0.113.0/24"], "ports": [{"port": 5432}]}
    ns.apply(manifests.egress_policy("box", by_host, by_address))
    second = link.plan()
    assert second["egress"]["rules"] == [
        {
            "id": "EgressPolicy/box:allow[0]",
            "hosts": ["*.example.test"],
            "ports": [[80, 80], [443, 443]],
            "http": http,
        },
        {"id": "EgressPolicy/box:allow[1]", "cidrs": ["203.0.113.0/24"], "ports": [[5432, 5432]]},
    ]
    link.acknowledge(first)
    says(ns, "egresspolicy", "box", "Enforced", "Pending", node.name)
    link.acknowledge(second)
    ns.wait_for("egresspolicy", "box", "Enforced")

    ns.delete("egresspolicy", "box")
    assert link.plan()["egress"] == {"rules": []}
    ns.delete("sandbox", "box")
    assert link.until("drop")["uid"] == first["uid"]


def test_credential_goes_only_where_its_owner_says(cluster, ns, node, canary):
    def credential():
        plan = link.plan()
        link.acknowledge(plan)
        placeholders.add(plan["env"]["MODEL_API_KEY"])
        return plan["egress"]["rules"][0]["credential"]

    def is_unavailable(cause):
        found = credential()
        assert "secret" not in found
        assert cause in found["unavailable"]
        says(ns, "egresspolicy", "box", "Enforced", "CredentialUnavailable", cause)
        has_warning(ns, "box", cause)

    placeholders = set()
    link = node.join()
    ns.apply(manifests.egress_policy("box", CREDENTIAL_RULE))
    says(ns, "egresspolicy", "box", "Enforced", "CredentialUnavailable", "spec.allow[0]")
    ns.apply(node.sandbox())
    is_unavailable("does not exist")
    ns.apply(manifests.credential("model", canary, "other.example.test"))
    is_unavailable(f"does not list {HOST}")
    ns.apply(manifests.credential("model", f"{canary}\r\nX-More: 1", HOST))
    is_unavailable("line break")

    ns.apply(manifests.credential("model", f"\ufeff{canary}\n", "*.example.test"))
    assert credential() == {
        "name": "model/token",
        "kind": "header",
        "field": "Authorization",
        "prefix": "Bearer ",
        "secret": canary,
    }
    ns.wait_for("egresspolicy", "box", "Enforced")
    ns.kubectl("label", "secret", "model", "sunaba.dev/credential-")
    is_unavailable("lacks the label")

    assert [each[:19] for each in placeholders] == ["sunaba-placeholder-"]
    shown = json.dumps(ns.list("events,egresspolicies,sandboxes,pods")) + controller_log(cluster)
    assert canary not in shown
    assert base64.b64encode(canary.encode()).decode()[:40] not in shown


@contextlib.contextmanager
def invalid_cluster_policy(cluster, ns):
    """Its last good version denies a host to the namespace."""
    selector = {"matchLabels": {"kubernetes.io/metadata.name": ns.name}}
    head = {"apiVersion": "sunaba.dev/v1beta1", "kind": "ClusterEgressPolicy"}
    try:
        for label, reason in (("denied", "Pending"), ("a" * 64, "Invalid")):
            spec = {"namespaceSelector": selector, "deny": [{"hosts": [f"{label}.example.test"]}]}
            cluster.apply(head | {"metadata": {"name": ns.name}, "spec": spec})
            cluster.wait_for("clusteregresspolicy", ns.name, "Enforced", "False", reason)
        yield
    finally:
        cluster.delete("clusteregresspolicy", ns.name, "--ignore-not-found")


def test_invalid_update_keeps_the_last_good_rules_across_a_restart(cluster, ns, node):
    ns.apply(node.sandbox(), manifests.egress_policy("box", {"hosts": [HOST]}))
    ns.wait_for("egresspolicy", "box", "Enforced", "False", "Pending")
    ns.apply(manifests.egress_policy("box", {"hosts": [f"{'a' * 64}.example.test"]}))
    found = says(ns, "egresspolicy", "box", "Enforced", "Invalid", "spec.allow[0].hosts[0]")
    assert "generation 1 stay in force" in found["message"]
    before = node.join().seen

    with invalid_cluster_policy(cluster, ns):
        restart_controller(cluster)
        after = node.join().seen
    assert after[4]["plan"]["egress"]["deny"][0]["hosts"] == ["denied.example.test"]
    kinds = [each["type"] for each in after]
    assert kinds == ["reply", "authority", "identity", "cluster", "plan", "snapshots", "synced"]
    assert after[1]["root"] == before[1]["root"]
    assert after[4]["plan"]["egress"]["rules"][0]["hosts"] == [HOST]


def test_plan_over_the_limits_fails_closed(ns, node):
    rules = [{"hosts": [f"h{i}.example.test"]} for i in range(64)]
    policies = [manifests.egress_policy(f"p{i}", *rules, labels={}) for i in range(5)]
    ns.apply(node.sandbox(), *policies)
    says(ns, "egresspolicy", "p0", "Enforced", "LimitExceeded", "320 rules")
    link = node.join()
    assert link.first("plan")["plan"]["egress"] == {"rules": []}
    ns.delete("egresspolicy", "p4")
    assert len(link.plan()["egress"]["rules"]) == 256


def test_plain_pod_has_a_plan_until_it_has_finished(ns, node):
    link = node.join()
    spec = {"nodeName": node.name, "runtimeClassName": "kata-sunaba", "hostPID": True}
    ns.apply(manifests.pod("box", spec=spec))
    plan = link.plan()
    assert plan["refusal"].startswith("spec.hostPID")
    ns.delete("pod", "box", "--wait=false")
    link = node.join()
    assert link.first("plan")["plan"] == plan
    set_pod_status(ns, phase="Failed")
    assert link.until("drop")["uid"] == plan["uid"]


# ---- The link ----


def test_node_gets_and_acknowledges_only_its_own_plans(ns, play_node):
    first, second = play_node(), play_node()
    ns.apply(first.sandbox(), manifests.egress_policy("box", {"hosts": [HOST]}))
    ns.wait_for("egresspolicy", "box", "Enforced", "False", "Pending")
    plan = first.join().first("plan")["plan"]
    other = second.join()
    other.acknowledge(plan)
    other.send("unheard-of", id=2)
    assert "error" in other.until("reply")
    assert "plan" not in [each["type"] for each in other.seen]
    time.sleep(0.5)
    assert condition(ns.get("egresspolicy", "box"), "Enforced")["reason"] == "Pending"


def test_intermediate_is_strictly_valid_and_cannot_delegate(node, tmp_path):
    authority = node.join().seen[1]
    for name in ("root", "certificate"):
        (tmp_path / name).write_text(authority[name])

    def openssl(*args):
        return subprocess.check_output(["openssl", *args], cwd=tmp_path, text=True)

    openssl("verify", "-x509_strict", "-CAfile", "root", "certificate")
    assert "CA:TRUE, pathlen:0" in openssl("x509", "-in", "certificate", "-noout", "-text")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"audience": None}, "audience"),
        ({"account": "default"}, "not that of"),
        ({"bound": False}, "not bound"),
    ],
)
def test_wrong_token_is_refused(node, options, cause):
    link = node.dial()
    assert cause in link.hello(node.token(**options))["error"]
    assert link.receive() is None


@pytest.mark.slow
def test_stranger_is_bounded(cluster, node):
    link = node.dial()
    link.tls.settimeout(5)  # Less than the deadline for a hello.
    link.send("status", ready=True)
    assert link.receive() is None
    assert "labels" not in cluster.get("node", node.name)["metadata"]

    link = node.dial()
    link.send("hello", id=1, token="x" * 20000)
    assert link.receive() is None

    silent = []
    with pytest.raises(OSError):
        silent.extend(node.dial() for _ in range(9))
    assert [link.receive() for link in silent] == [None] * len(silent)
    node.join()


def test_node_status_is_shown(cluster, ns, node):
    def labels():
        return cluster.get("node", node.name)["metadata"].get("labels", {})

    ns.apply(node.sandbox())
    link = node.join()
    link.send("status", ready=True, reason="Emulating", message="slow", accelerator="emulated")
    cluster.wait_for("node", node.name, "SunabaReady", reason="Emulating")
    assert labels() == {"sunaba.dev/ready": "true", "sunaba.dev/accelerator": "emulated"}
    eventually(
        lambda: pod_of(ns)["metadata"]["annotations"].get("sunaba.dev/accelerator") == "emulated",
        "the pod's annotation",
    )

    link.close()
    link = node.join()
    assert labels()["sunaba.dev/ready"] == "true"
    link.send("status", ready=False, reason="NoKVM", message="no guest boots")
    says(cluster, "node", node.name, "SunabaReady", "NoKVM", "no guest boots")
    assert labels() == {}
    has_warning(cluster, node.name, "no guest boots")


# ---- The controller itself ----


def test_runtime_class_is_kept_in_place(cluster):
    def overhead():
        return (cluster.get("runtimeclass", "kata-sunaba") or {}).get("overhead")

    wanted = overhead()
    cluster.patch("runtimeclass", "kata-sunaba", {"overhead": {"podFixed": {"memory": "1Mi"}}})
    eventually(lambda: overhead() == wanted, "the overhead to be restored")
    cluster.delete("runtimeclass", "kata-sunaba", "--wait=false")
    eventually(lambda: overhead() == wanted, "the RuntimeClass to be restored")


def test_steady_sandbox_causes_no_writes(cluster, ns):
    def writes():
        lines = cluster.kubectl("get", "--raw=/metrics").stdout.splitlines()
        kinds = ("sandboxes", "egresspolicies", "runtimeclasses", "services")
        return sum(
            float(line.split()[-1])
            for line in lines
            if line.startswith("apiserver_request_total{")
            and 'verb="PATCH"' in line
            and any(f'resource="{kind}"' in line for kind in kinds)
        )

    def quiet():
        before = writes()
        ns.kubectl("annotate", "--overwrite", "pod", "box", f"poke={time.time()}")
        time.sleep(1)
        return writes() == before > 0

    sandbox = idle_sandbox(container={"ports": [{"containerPort": 80}]})
    sandbox["spec"]["service"] = True
    ns.apply(sandbox, manifests.egress_policy("box", {"hosts": [HOST]}))
    ns.wait_for("sandbox", "box", "PodScheduled", "False")
    eventually(quiet, "a second without writes", timeout=30)


@pytest.mark.slow
def test_watches_recover_from_a_restart_of_the_api_server(cluster, ns):
    ns.apply(idle_sandbox("before"))
    uid = pod_of(ns, "before")["metadata"]["uid"]
    controller = cluster.node.processes("sunaba-controller")
    cluster.node.restart("kube-apiserver")
    eventually(lambda: ns.apply(idle_sandbox("after")), "the API server")
    ns.delete("pod", "before")
    pod_of(ns, "after")
    assert pod_of(ns, "before")["metadata"]["uid"] != uid
    assert cluster.node.processes("sunaba-controller") == controller
