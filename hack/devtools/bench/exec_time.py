"""`kubectl exec POD -- true`, from kubectl's start to its end: a Sandbox, beside a runc pod."""

from devtools.bench import Comparison, starts
from devtools.bench.pods import RUNC, SANDBOX, Pods
from devtools.cluster import client
from devtools.process import run
from devtools.progress import step

# It runs inside the cluster, since the time to enter that would flatter the ratio.
STOPWATCH = """
for pod in "${@:2}"; do
    started=${EPOCHREALTIME//[^0-9]/}
    kubectl exec --namespace="$1" "$pod" -- true || exit
    echo $((${EPOCHREALTIME//[^0-9]/} - started))
done
"""


def times(pods: Pods, *names: str) -> list[float]:
    """The milliseconds of one exec in each, in turn."""
    said = run(*client.RUN, "bash", "-c", STOPWATCH, "stopwatch", pods.namespace, *names)
    return [int(microseconds) / 1000 for microseconds in said.split()]


def measure(pods: Pods, rounds: int) -> Comparison:
    kinds = {"exec-sandbox": SANDBOX, "exec-runc": RUNC}
    with step(f"Running {rounds} execs in a Sandbox and {rounds} in a runc pod, in turn"):
        for name, kind in kinds.items():
            pods.start(kind, name)
        starts.settle(pods)
        first, _, *rest = times(pods, *list(kinds) * (rounds + 1))
    notes = [f"the first in the Sandbox (not counted): {first:.0f} ms"]
    return Comparison(rest[0::2], rest[1::2], "ms", "runc", notes)
