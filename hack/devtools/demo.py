"""The demo. Each command runs as it is shown, and each claim is checked before it is made."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
import textwrap
import time
from typing import Any

from devtools.cluster import client
from devtools.cluster.install import NAMESPACE
from devtools.mocks import API_HOST, EXAMPLE_TOKEN
from devtools.paths import CACHE, CHECKOUT
from devtools.process import Failure, run_main, wait_for
from devtools.progress import step

EXAMPLE = "examples/coder.yaml"
OTHER_HOST = "docs.example.test"
IN_SANDBOX = "kubectl exec coder --"
WAIT_UNTIL_ENFORCED = "kubectl wait egresspolicy/coder --for=condition=Enforced --timeout=60s"
FETCH_OTHER_HOST = f"{IN_SANDBOX} curl -fsS --max-time 30 https://{OTHER_HOST}/"
CURL_TIMED_OUT = 28


def styled(code: int, text: str) -> str:
    plain = not sys.stdout.isatty() or os.environ.get("NO_COLOR")
    return text if plain else f"\033[{code}m{text}\033[0m"


def emit(text: str, indent: int = 3) -> None:
    print(textwrap.indent(text.rstrip(), " " * indent), flush=True)


def heading(text: str) -> None:
    print(f"\n{styled(1, text)}\n", flush=True)


def attempt(command: str) -> tuple[int, str]:
    """Shows a command, runs it in the cluster and shows what it said."""
    emit(styled(36, f"$ {command}"))
    with step("Waiting"):
        done = subprocess.run(
            [*client.RUN, *shlex.split(command)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    if done.stdout:
        emit(done.stdout)
    return done.returncode, done.stdout.strip()


def show(command: str) -> str:
    status, output = attempt(command)
    if status != 0:
        raise Failure(f"that command exited with status {status}")
    return output


def confirm(claim: str, holds: bool) -> None:
    if not holds:
        raise Failure(f"this should be true, but is not: {claim}")
    emit(styled(32, f"=> {claim}"))
    print(flush=True)


def sandbox_starts() -> None:
    heading("1. A Sandbox is a pod with a kernel of its own")
    show(f"kubectl apply -f {EXAMPLE}")
    show("kubectl wait sandbox/coder --for=condition=Ready --timeout=300s")
    guest = show(f"{IN_SANDBOX} uname -r")
    node = show("uname -r")
    # A node may well run the same Debian kernel, but never the same boot of it.
    boot_id = "/proc/sys/kernel/random/boot_id"
    with open(boot_id) as file:
        separate = client.kubectl("exec", "coder", "--", "cat", boot_id) != file.read()
    confirm(f"The sandbox runs its own Linux {guest}; the node runs {node}.", separate)


def credential_is_injected() -> None:
    heading("2. It uses a token that it cannot read")
    show(WAIT_UNTIL_ENFORCED)
    _, refusal = attempt(f"busybox wget -qO- http://{API_HOST}/v1/whoami")
    confirm(
        "The API demands a token. Asked from the node without one, it refuses.", "401" in refusal
    )

    placeholder = show(f"{IN_SANDBOX} printenv MODEL_API_KEY")
    environment = client.kubectl("exec", "coder", "--", "env")
    confirm("The sandbox holds only a placeholder.", EXAMPLE_TOKEN not in environment)

    curl = f"curl -fsS --oauth2-bearer {shlex.quote(placeholder)} https://{API_HOST}/v1"
    identity = json.loads(show(f"{IN_SANDBOX} {curl}/whoami"))
    arrived = json.loads(client.kubectl("exec", "coder", "--", *shlex.split(f"{curl}/digest")))
    real = hashlib.sha256(f"Bearer {EXAMPLE_TOKEN}".encode()).hexdigest()
    confirm(
        "The API received the Secret's token, which Sunaba put in outside the virtual machine.",
        identity["authenticated"] and arrived["authorization_sha256"] == real,
    )


def denials() -> list[str]:
    log = client.kubectl("--namespace", NAMESPACE, "logs", "daemonset/sunaba-node")
    wanted = {"namespace": "default", "pod": "coder", "host": OTHER_HOST, "verdict": "deny"}
    lines = [line for line in log.splitlines() if line.startswith("{") and line.endswith("}")]
    return [line for line in lines if wanted.items() <= json.loads(line).items()]


def other_host_is_refused() -> None:
    heading("3. Any other host is refused, and the audit log says why")
    earlier = len(denials())
    started = time.monotonic()
    status, _ = attempt(FETCH_OTHER_HOST)
    elapsed = time.monotonic() - started
    refused = status not in (0, CURL_TIMED_OUT)
    confirm(f"Refused, not left to time out: the whole command took {elapsed:.1f} s.", refused)

    wait_for("the audit record", lambda: len(denials()) > earlier, timeout=15)
    line = denials()[-1]
    emit(styled(36, f"$ kubectl -n {NAMESPACE} logs ds/sunaba-node"))
    emit(f"...\n{line}")
    reason = json.loads(line).get("reason")
    confirm(f"The reason is on record: {reason}", bool(reason))


def incarnation() -> Any:
    pod = client.get("pod", "coder")
    (status,) = pod["status"]["containerStatuses"]
    return pod["metadata"]["uid"], status["containerID"], status["restartCount"]


def policy_changes_live() -> None:
    heading("4. A policy change takes effect while the sandbox runs")
    before = incarnation()
    patch = [{"op": "add", "path": "/spec/allow/-", "value": {"hosts": [OTHER_HOST]}}]
    show(f"kubectl patch egresspolicy/coder --type=json -p {shlex.quote(json.dumps(patch))}")
    show(WAIT_UNTIL_ENFORCED)
    reply = json.loads(show(FETCH_OTHER_HOST))
    show("kubectl get pod coder")
    confirm(
        "The same request now succeeds, from the same container, with no restart.",
        reply["host"] == OTHER_HOST and incarnation() == before,
    )


def what_next() -> None:
    heading("5. The cluster is still running")
    commands = {
        "hack/cluster run kubectl get sandboxes,egresspolicies,pods": "look around",
        "hack/cluster run kubectl exec -i coder -- bash": "type commands into the sandbox",
        f"hack/cluster run kubectl -n {NAMESPACE} logs -f ds/sunaba-node": "follow the audit log",
        "hack/cluster down": "remove the cluster",
        f"rm -r {shlex.quote(str(CACHE))}": "then remove its downloads too",
    }
    width = max(map(len, commands))
    for command, purpose in commands.items():
        emit(f"{styled(36, command.ljust(width))}  # {purpose}")


def main() -> None:
    os.chdir(CHECKOUT)
    with step("Removing what an earlier demo left"):
        client.kubectl("delete", "--filename", EXAMPLE, "--ignore-not-found")
        client.kubectl("delete", "pod/coder", "--ignore-not-found")
    emit("\nThe commands below run inside the cluster, through `hack/cluster run`.", indent=0)
    try:
        sandbox_starts()
        credential_is_injected()
        other_host_is_refused()
        policy_changes_live()
    except Failure as error:
        hint = "hack/cluster run kubectl describe sandbox/coder pod/coder egresspolicy/coder"
        raise Failure(f"{error}\nTo see more: {hint}") from error
    what_next()


if __name__ == "__main__":
    run_main("demo", main)
