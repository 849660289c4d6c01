"""From the SDK's create, on a warm pool, to the output of `echo`; beside an exec under runc."""

import secrets
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from devtools.bench import Comparison, exec_time, starts
from devtools.bench.pods import PODS, RUNC, SPEC, Pods
from devtools.cluster import client, install, layout
from devtools.paths import CACHE
from devtools.process import Failure, wait_for
from devtools.progress import step

POOL, POOL_SIZE = "first-command", 2
BASELINE = "first-command-runc"
USER = "first-command"
EXTENSIONS = "extensions.agents.x-k8s.io/v1beta1"
PYTHON = CACHE / "venv/bin/python"
STOPWATCH = Path(__file__).with_name("sdk_stopwatch.py")
# For what a start and a removal leave to the guest, the kernel and kubelet.
SETTLE_SECONDS = 1.0


def _apply(pods: Pods, api_version: str, kind: str, name: str, **fields: Any) -> None:
    metadata = {"namespace": pods.namespace, "name": name}
    client.apply({"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields})


def _api_key(pods: Pods) -> str:
    here = ("--namespace", pods.namespace)
    role = ("--clusterrole=sunaba-user", f"--serviceaccount={pods.namespace}:{USER}")
    client.kubectl("create", "serviceaccount", USER, *here)
    client.kubectl("create", "rolebinding", USER, *role, *here)
    token = client.kubectl("create", "token", USER, "--duration=6h", *here)
    return "e2b_" + token.strip().encode().hex()


@contextmanager
def _gateway_url() -> Iterator[str]:
    """A port on the node, whose address the test cluster's certificate names."""
    service = ("--namespace", install.NAMESPACE, "service")
    name = f"bench-{secrets.token_hex(3)}"
    flags = ("--type=NodePort", "--target-port=https", f"--name={name}")
    client.kubectl("expose", *service, "sunaba-gateway", *flags)
    try:
        port = client.get(*service, name)["spec"]["ports"][0]["nodePort"]
        yield f"https://{layout.NODE.address}:{port}"
    finally:
        client.kubectl("delete", *service, name)


@contextmanager
def _pool(pods: Pods) -> Iterator[None]:
    _apply(pods, EXTENSIONS, "SandboxTemplate", POOL, spec={"podTemplate": {"spec": SPEC}})
    spec = {"replicas": POOL_SIZE, "sandboxTemplateRef": {"name": POOL}}
    _apply(pods, EXTENSIONS, "SandboxWarmPool", POOL, spec=spec)
    try:
        yield
    finally:
        client.kubectl("delete", "--namespace", pods.namespace, "sandboxwarmpool", POOL)


def _wait_for_rest(pods: Pods) -> None:
    """Until the pool is full, and the node runs nothing of the last round's Sandbox."""
    pool = f"/apis/{EXTENSIONS}/namespaces/{pods.namespace}/sandboxwarmpools/{POOL}"

    def is_full() -> bool:
        present = pods.items(PODS)
        ready = [each for each in present if client.has_condition(each, "Ready")]
        status = pods.api.call("GET", pool).get("status", {})
        return len(present) == len(ready) == POOL_SIZE + 1 and status["readyReplicas"] == POOL_SIZE

    wait_for("the pool to fill", is_full, timeout=300)
    starts.settle(pods)
    time.sleep(SETTLE_SECONDS)


class Sdk:
    """One process with E2B's Python SDK, inside the cluster as kubectl is."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.process = process

    def ask(self, line: str) -> list[float]:
        assert self.process.stdin and self.process.stdout
        print(line, file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            raise Failure("the SDK failed")
        return [float(word) for word in answer.split()]


@contextmanager
def _sdk(url: str, key: str) -> Iterator[Sdk]:
    trust = f"SSL_CERT_FILE={layout.ORIGIN_CA.cert}"
    command = [*client.RUN, "env", trust, str(PYTHON), "-P", str(STOPWATCH), url, POOL]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        sdk = Sdk(process)
        sdk.ask(key)
        yield sdk


def measure(pods: Pods, rounds: int) -> Comparison:
    if not PYTHON.exists():
        raise Failure("first_command needs E2B's SDK: run `hack/deps test`")
    rounds = max(2, rounds * 2 // 3)
    ours, baseline = [], []
    with (
        step(f"Timing {rounds} first commands and {rounds} execs in a runc pod, in turn"),
        _gateway_url() as url,
        _pool(pods),
        _sdk(url, _api_key(pods)) as sdk,
    ):
        pods.start(RUNC, BASELINE)
        for _ in range(rounds + 1):
            _wait_for_rest(pods)
            baseline += exec_time.times(pods, BASELINE)
            time.sleep(SETTLE_SECONDS)
            ours.append(sdk.ask("go"))
    created, echoed, again = zip(*ours[1:], strict=True)
    notes = [
        f"until create returns: {median(created):.0f} ms",
        f"the same command once more: {median(again):.0f} ms",
        f"the first of the SDK's process (not counted): {ours[0][1]:.0f} ms",
    ]
    return Comparison(list(echoed), baseline[1:], "ms", "kubectl exec in a runc pod", notes)
