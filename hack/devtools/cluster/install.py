"""Builds Sunaba from the checkout and installs it in the running cluster."""

import json
import os
import subprocess
from typing import Any

from devtools import images, oci, x509
from devtools.cluster import client, layout
from devtools.paths import BUILD, CHECKOUT
from devtools.process import Failure, run, tail, wait_for
from devtools.progress import say, step

NAMESPACE = "sunaba-system"
WORKLOADS = {
    "sunaba-controller": "deployment/sunaba-controller",
    "sunaba-node": "daemonset/sunaba-node",
    "sunaba-gateway": "deployment/sunaba-gateway",
}
GATEWAY_TLS = "sunaba-gateway-tls"
READY_LABEL = "sunaba.dev/ready"
# A failed probe takes its whole deadline, so the verdict is kept for the cluster's life.
PROBE_FILE = layout.STATE / "probe.json"
SANITIZED = BUILD / "sanitized"


def build(sanitized: bool) -> None:
    # deploy/test names the default images, whatever a calling make was told.
    unset = [f"--unset={name}" for name in ("MAKEFLAGS", "MFLAGS", "REGISTRY", "TAG")]
    # The ordinary build probes for KVM, and has the CLI.
    targets = ["images", "sanitized-images"] if sanitized else ["images"]
    with step("Building Sunaba, its runtime root and its images"):
        run("env", *unset, "make", "-s", "-C", CHECKOUT, f"-j{os.cpu_count()}", *targets)


def choose_accelerator() -> str:
    if chosen := os.environ.get("SUNABA_ACCELERATOR"):
        if chosen not in ("kvm", "emulated"):
            raise Failure(f"SUNABA_ACCELERATOR is {chosen!r}, but must be kvm or emulated")
        obstacle = "SUNABA_ACCELERATOR asks for that" if chosen == "emulated" else ""
    else:
        if not PROBE_FILE.exists():
            PROBE_FILE.write_text(json.dumps(_probe_kvm()))
        obstacle = json.loads(PROBE_FILE.read_text())
    if not obstacle:
        return "kvm"
    say(f"  note Emulating virtual machines, which is slow and no security boundary: {obstacle}")
    return "emulated"


def import_images(sanitized: bool) -> dict[str, oci.Image]:
    built = SANITIZED if sanitized else BUILD
    return {name: client.import_image(images.archive_path(name, built)) for name in WORKLOADS}


def deploy(imported: dict[str, oci.Image], accelerator: str) -> None:
    with step("Installing Sunaba"):
        reconfigured = _configure(accelerator)
        client.kubectl("apply", "--kustomize", CHECKOUT / "deploy/test")
        for name, workload in WORKLOADS.items():
            if _is_stale(imported[name]) or (reconfigured and name == "sunaba-node"):
                client.kubectl("--namespace", NAMESPACE, "rollout", "restart", workload)
        try:
            _wait_until_ready()
        except Failure as error:
            raise Failure(f"{error}\n{_diagnose()}") from error


def wait_for_label(node: layout.Node) -> None:
    def labelled() -> bool:
        return bool(client.get("node", node.name)["metadata"]["labels"].get(READY_LABEL) == "true")

    wait_for(f"the label {READY_LABEL}=true on {node.name}", labelled, timeout=180, pause=0.5)


def _probe_kvm() -> str:
    """Returns why KVM cannot be used, or nothing."""
    command = [f"{BUILD}/bin/sunaba-node", "probe", "--runtime-source", f"{BUILD}/runtime-root"]
    with step("Probing KVM with a real boot"):
        probe = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if probe.returncode == 0:
        return ""
    said = probe.stdout + probe.stderr
    if probe.returncode != 1:
        raise Failure(f"the KVM probe ended with status {probe.returncode}:\n{tail(said)}")
    return tail(said, 1) or "no guest boots under KVM"


def _configure(accelerator: str) -> bool:
    """Sets what deploy/test leaves to the machine. Returns whether an earlier choice changed."""
    settings = client.config_map(NAMESPACE, "sunaba-test-cluster", {"accelerator": accelerator})
    roots = {"ca.crt": layout.ORIGIN_CA.cert.read_text()}
    before = client.kubectl(
        *("--namespace", NAMESPACE, "get", "configmap", settings["metadata"]["name"]),
        *("--ignore-not-found", "--output=jsonpath={.data.accelerator}"),
    )
    client.kubectl("apply", "--filename", CHECKOUT / "deploy/base/namespace.yaml")
    client.apply(
        settings,
        client.config_map(NAMESPACE, "sunaba-upstream-roots", roots),
        client.config_map(NAMESPACE, "sunaba-gateway", {"previewDomain": layout.PREVIEW_DOMAIN}),
        _gateway_certificate(),
    )
    return before not in ("", accelerator)


def _gateway_certificate() -> dict[str, Any]:
    pair = x509.KeyPair(layout.PKI / "gateway")
    if not pair.cert.exists():
        hosts = ["localhost", "127.0.0.1", layout.NODE.address, f"*.{layout.PREVIEW_DOMAIN}"]
        x509.issue(pair, layout.ORIGIN_CA, "/CN=gateway", [*hosts, "gateway.example.test"])
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"namespace": NAMESPACE, "name": GATEWAY_TLS},
        "type": "kubernetes.io/tls",
        "stringData": {"tls.crt": pair.cert.read_text(), "tls.key": pair.key.read_text()},
    }


def _is_stale(image: oci.Image) -> bool:
    """Whether a pod runs what the image's tag used to mean."""
    on_node = f"--field-selector=spec.nodeName!={layout.KVM_NODE.name}"
    for pod in client.get("--namespace", NAMESPACE, "pods", on_node)["items"]:
        if "deletionTimestamp" in pod["metadata"] or pod["status"]["phase"] == "Failed":
            continue
        names = {each["name"] for each in pod["spec"]["containers"] if each["image"] == image.name}
        for status in pod["status"].get("containerStatuses", []):
            if status["name"] in names and status["imageID"] not in ("", image.id):
                return True
    return False


def _wait_until_ready() -> None:
    for workload in WORKLOADS.values():
        client.kubectl("--namespace", NAMESPACE, "rollout", "status", "--timeout=180s", workload)
    wait_for("the RuntimeClass", lambda: client.get("runtimeclass", "kata-sunaba"), timeout=60)
    wait_for_label(layout.NODE)


def _diagnose() -> str:
    logs = [("logs", "--tail=15", workload) for workload in WORKLOADS.values()]
    report = []
    for args in [("get", "pods"), ("events", "--types=Warning"), *logs]:
        try:
            said = tail(client.kubectl("--namespace", NAMESPACE, *args), 15)
        except Failure as error:
            said = str(error)
        report.append(f"\n$ kubectl --namespace {NAMESPACE} {' '.join(args)}\n{said}")
    return "\n".join(report)
