"""From a write of an EgressPolicy until a sandbox loses the connection that it forbids."""

import statistics
import subprocess
import time
from typing import Any

from devtools.bench import Comparison, starts
from devtools.bench.api import changes_to
from devtools.bench.pods import POLICIES, SANDBOX, Pods, is_enforced
from devtools.cluster import client
from devtools.process import Failure
from devtools.progress import step

NAME = "policy-latency"
# The mock internet has an echo on both ports. Each write opens one and closes the other.
ADDRESS, PORTS = "203.0.113.10", (7, 5432)
HOLD = """
exec 3<>"/dev/tcp/$1/$2" && echo hello >&3 && read -ru 3 && echo open || exit
read -rt 60 -u 3 2>&-
(($? == 1)) && echo closed
"""


def _rules(port: int) -> list[dict[str, Any]]:
    return [{"cidrs": [f"{ADDRESS}/32"], "ports": [{"port": port}]}]


def _sample(pods: Pods, path: str, old_port: int, new_port: int) -> tuple[float, ...]:
    """When the write reached a watch, when the connection ended, and when the status said so."""
    hold = [*client.RUN, "kubectl", "exec", f"--namespace={pods.namespace}", NAME, "--"]
    hold += ["bash", "-c", HOLD, "hold", ADDRESS, str(old_port)]
    with changes_to(pods.api, path, NAME) as changes:
        # A watch starts with the object as it is.
        policy = next(filter(is_enforced, changes))
        with subprocess.Popen(hold, stdout=subprocess.PIPE, text=True) as guest:
            assert guest.stdout
            if guest.stdout.readline() != "open\n":
                raise Failure(f"the policy is Enforced, but its port {old_port} is not open")
            policy = pods.api.call("GET", f"{path}/{NAME}")
            policy["spec"]["allow"] = _rules(new_port)
            old_generation, started = policy["metadata"]["generation"], time.monotonic()
            pods.api.call("PUT", f"{path}/{NAME}", policy)
            next(each for each in changes if each["metadata"]["generation"] > old_generation)
            seen = time.monotonic()
            if guest.stdout.readline() != "closed\n":
                raise Failure(f"the connection to port {old_port} outlived its rule")
            closed = time.monotonic()
            next(filter(is_enforced, changes))
            return tuple((end - started) * 1000 for end in (seen, closed, time.monotonic()))


def measure(pods: Pods, rounds: int) -> Comparison:
    path = pods.path(POLICIES)
    with step(f"Changing a Sandbox's policy {rounds} times"):
        pods.start(SANDBOX, NAME)
        pods.allow(NAME, _rules(PORTS[0]))
        starts.settle(pods)
        samples = [_sample(pods, path, PORTS[n % 2], PORTS[1 - n % 2]) for n in range(rounds)]
    seen, closed, enforced = map(list, zip(*samples, strict=True))
    notes = [f"until the status says Enforced: {statistics.median(enforced):.0f} ms"]
    return Comparison(closed, seen, "ms", "the write reaching a watch", notes)
