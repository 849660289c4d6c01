"""What each Sandbox costs on a node that holds many, beside the same with few.

test/e2e/test_density.py makes its assertions of the same census.
"""

import hashlib
import json
import secrets
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from statistics import mean, median

from devtools.bench import Comparison, exec_time, scaled, starts, vms
from devtools.bench.pods import SANDBOX, Pods
from devtools.bench.vms import Process
from devtools.mocks import API_HOST
from devtools.process import Failure
from devtools.progress import step

FEW, MANY = 10, 100
AT_ONCE = 10
CALLERS = 4
# The last Sandboxes of each size start one by one, and are timed.
TIMED_STARTS = 5
TIMED_EXECS = 10
# First for QEMU's worker threads to end, and then while the CPU time is counted.
REST_SECONDS, IDLE_SECONDS = 12, 10
DAEMONS = ("sunaba-node", "sunaba-proxy", "sunaba-controller", "containerd", "kubelet")
NAME = "density"

# By thread: the nanoseconds that it has run, and how often it was put on a CPU.
Activity = dict[str, tuple[int, int]]


@dataclass(frozen=True)
class Cost:
    """Of some idle processes together."""

    pss_mib: float
    own_mib: float
    """Anonymous memory and page tables."""
    descriptors: int
    threads: int
    millicores: float
    wakeups: float
    """In a second."""


@dataclass(frozen=True)
class Census:
    vmms: list[Cost]
    shims: list[Cost]
    daemons: dict[str, Cost]
    start_ms: list[float]
    """Until the container had started, which kubelet's relist has no part in."""
    exec_ms: list[float]

    @property
    def size(self) -> int:
        return len(self.vmms)

    def each(self, what: str) -> list[float]:
        """A field of Cost, for each Sandbox's VMM and shim together."""
        pairs = zip(self.vmms, self.shims, strict=True)
        return [getattr(vmm, what) + getattr(shim, what) for vmm, shim in pairs]


def sizes() -> tuple[int, int]:
    return scaled(FEW), max(scaled(MANY), 2 * scaled(FEW))


def _activity(group: list[Process]) -> Activity:
    found = {}
    for thread in (thread for each in group for thread in (each.proc / "task").iterdir()):
        with suppress(OSError):
            ran, _, turns = map(int, (thread / "schedstat").read_text().split())
            found[thread.name] = (ran, turns)
    return found


def _costs(groups: list[list[Process]], seconds: float) -> list[Cost]:
    before = [(time.monotonic(), _activity(group)) for group in groups]
    time.sleep(seconds)
    after = [(time.monotonic(), _activity(group)) for group in groups]
    costs = []
    for group, (since, old), (until, new) in zip(groups, before, after, strict=True):
        ran, turns = (
            sum(now[n] - old.get(thread, (0, 0))[n] for thread, now in new.items()) for n in (0, 1)
        )
        costs.append(
            Cost(
                vms.pss_kib(group) / 1024,
                vms.own_kib(group) / 1024,
                sum(len(list((each.proc / "fd").iterdir())) for each in group),
                len(new),
                ran / 1e6 / (until - since),
                turns / (until - since),
            )
        )
    return costs


def _daemons() -> list[list[Process]]:
    """Without the jobs, and the children that have yet to become something else."""
    everyone = [each for each in vms.processes() if "job" not in each.argv]
    programs = {each.pid: each.argv[0].rpartition("/")[2] for each in everyone}
    return [
        [each for each in everyone if programs[each.pid] == name != programs.get(each.parent)]
        for name in DAEMONS
    ]


class Crowd:
    """Sandboxes that may call one host, to which the proxy adds a credential."""

    def __init__(self, pods: Pods) -> None:
        self.pods = pods
        self.names: list[str] = []
        self.answers: Counter[str] = Counter()
        """How many of each one's requests have arrived with the credential."""
        token = secrets.token_hex(16)
        self.digest = hashlib.sha256(f"Bearer {token}".encode()).hexdigest()
        metadata = {
            "name": NAME,
            "labels": {"sunaba.dev/credential": "true"},
            "annotations": {"sunaba.dev/hosts": API_HOST},
        }
        secret = {"metadata": metadata, "stringData": {"token": token}}
        pods.api.call("POST", pods.path("/api/v1/namespaces/{}/secrets"), secret)
        bearer = {"secretKeyRef": {"name": NAME, "key": "token"}}
        pods.allow(NAME, [{"hosts": [API_HOST], "credential": {"bearer": bearer}}])

    def _more_names(self, count: int) -> list[str]:
        new = [f"{NAME}-{len(self.names) + n}" for n in range(count)]
        self.names += new
        return new

    def _call(self, name: str) -> str:
        said = self.pods.shell(name, f"exec curl -fsS --max-time 120 https://{API_HOST}/digest")
        if json.loads(said)["authorization_sha256"] != self.digest:
            raise Failure(f"the request of {name} arrived without the credential")
        return name

    def grow_to(self, size: int) -> Census:
        """Every Sandbox then makes a request, in an exec, and all are counted once idle."""
        while (missing := size - TIMED_STARTS - len(self.names)) > 0:
            self.pods.start(SANDBOX, *self._more_names(min(missing, AT_ONCE)))
        timed = [
            starts.timed(self.pods, SANDBOX, [name])
            for name in self._more_names(size - len(self.names))
        ]
        with ThreadPoolExecutor(CALLERS) as callers:
            self.answers.update(callers.map(self._call, self.names))

        starts.settle(self.pods)
        chosen = [self.names[n * size // TIMED_EXECS] for n in range(TIMED_EXECS)]
        exec_ms = exec_time.times(self.pods, *chosen)

        time.sleep(REST_SECONDS)
        running = vms.of(self.pods)
        if lost := [name for name in self.names if name not in running or not running[name].vmm]:
            raise Failure(f"these have no VM: {', '.join(lost)}")
        groups = [[each] for name in self.names for each in running[name].processes]
        costs = _costs(groups + _daemons(), IDLE_SECONDS)
        return Census(
            vmms=costs[1 : 2 * size : 2],
            shims=costs[0 : 2 * size : 2],
            daemons=dict(zip(DAEMONS, costs[2 * size :], strict=True)),
            start_ms=[each.running_ms for each in timed],
            exec_ms=exec_ms,
        )


def growth(few: Census, many: Census, daemon: str, what: str) -> float:
    """What each further Sandbox has added to a field of a daemon's Cost."""
    before, after = (getattr(each.daemons[daemon], what) for each in (few, many))
    return float(after - before) / (many.size - few.size)


def _by_part(few: Census, many: Census, what: str) -> list[str]:
    def typical(costs: list[Cost]) -> str:
        return f"{mean(getattr(each, what) for each in costs):.3g}"

    lines = [
        f"each VMM, on average: {typical(few.vmms)} with {few.size}, then {typical(many.vmms)}",
        f"each shim, on average: {typical(few.shims)}, then {typical(many.shims)}",
    ]
    for name in DAEMONS:
        before, after = (getattr(each.daemons[name], what) for each in (few, many))
        added = growth(few, many, name, what)
        lines.append(f"{name}: {before:.4g}, then {after:.4g}; {added:+.2g} for each Sandbox")
    return lines


def figures(few: Census, many: Census) -> dict[str, Comparison]:
    baseline = f"with {few.size}, not {many.size}"

    def of(what: str, unit: str, *notes: str) -> Comparison:
        details = [*notes, *_by_part(few, many, what)]
        return Comparison(many.each(what), few.each(what), unit, baseline, details)

    def change(what: str) -> str:
        return f"{median(few.each(what)):.3g}, then {median(many.each(what)):.3g}"

    return {
        "density_memory": of("own_mib", "MiB", f"proportional set size: {change('pss_mib')}"),
        "density_descriptors": of("descriptors", "descriptors"),
        "density_threads": of("threads", "threads"),
        "density_idle_cpu": of("millicores", "millicores", f"wakeups/s: {change('wakeups')}"),
        "density_start": Comparison(many.start_ms, few.start_ms, "ms", baseline),
        "density_exec": Comparison(many.exec_ms, few.exec_ms, "ms", baseline),
    }


def measure(pods: Pods, _rounds: int) -> dict[str, Comparison]:
    few, many = sizes()
    with step(f"Holding {few} Sandboxes, and then {many}"):
        crowd = Crowd(pods)
        return figures(crowd.grow_to(few), crowd.grow_to(many))
