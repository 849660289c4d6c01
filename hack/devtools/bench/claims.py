"""Claims on a warm pool: the latency of one, and the rate and the cost of a burst.

In each round every side gets a new control plane, and the sides then take turns.
"""

import math
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from devtools.bench import Comparison, contender, scaled
from devtools.bench.contender import NAMESPACE, UPSTREAM, Contender
from devtools.plane import load
from devtools.process import Failure
from devtools.progress import step

POOL = "coders"
BURST = 100
ROUNDS = 3
WARM_UP_CLAIMS = 3
# Between single claims, so that none pays for the refill after the one before.
PAUSE_SECONDS = 0.1


@dataclass
class Side:
    """Who is measured, and the samples so far."""

    name: str
    upstream: Path | None = None
    has_policy: bool = True
    latency_ms: list[float] = field(default_factory=list)
    rate: list[float] = field(default_factory=list)
    cpu_ms: list[float] = field(default_factory=list)
    memory_kib: list[float] = field(default_factory=list)
    server_ms: list[float] = field(default_factory=list)
    own_share: list[float] = field(default_factory=list)
    """The cores that this process used during a burst."""
    writes: Counter[str] = field(default_factory=Counter)
    cold: int = 0


class Trial:
    """One side's part in one round."""

    def __init__(self, stack: ExitStack, side: Side, size: int) -> None:
        self.side, self.size = side, size
        self.on = Contender(stack, side.upstream)
        self.claims, self.made = self.on.arrivals("sandboxclaims"), 0
        policy = load.claim_policy("model") if side.has_policy else []
        for each in (*policy, *load.pool(POOL, size)):
            self.on.api.create(each, NAMESPACE)
        self._wait_for_pool()
        for _ in range(WARM_UP_CLAIMS):
            self.claim_one()
        self._wait_for_pool()

    def _get(self, kind: str, name: str = "") -> Any:
        return self.on.api.call("GET", self.on.api.resource(kind).path(NAMESPACE, name))

    def _wait_for_pool(self) -> None:
        def is_full() -> bool:
            self.on.settle()
            status = self._get("sandboxwarmpool", POOL).get("status", {})
            return bool(status.get("readyReplicas") == self.size)

        self.on.controller.wait_until("the pool to fill", is_full)

    def _next_claims(self, count: int) -> list[dict[str, Any]]:
        first, self.made = self.made, self.made + count
        return [load.claim(f"claim-{number}", POOL) for number in range(first, self.made)]

    def claim_one(self) -> float:
        (claim,) = self._next_claims(1)
        started = time.monotonic()
        self.on.api.create(claim, NAMESPACE)
        self.claims.wait_for(self.made, self.on.controller)
        load.wait_until_quiet(self.on.plane, PAUSE_SECONDS)
        return (self.claims.times[claim["metadata"]["name"]] - started) * 1000

    def burst(self) -> None:
        side, controller, requests = self.side, self.on.controller, self.on.plane.requests
        server, claims = self.on.plane.api_server, self._next_claims(self.size)
        self._wait_for_pool()
        mark, own_cpu = requests.mark(), time.process_time()
        cpu, server_cpu = controller.cpu_seconds(), server.cpu_seconds()
        started = time.monotonic()
        load.create_all(self.on.api, NAMESPACE, claims)
        self.claims.wait_for(self.made, controller)
        seconds = max(self.claims.times.values()) - started
        side.rate.append(self.size / seconds)
        side.own_share.append((time.process_time() - own_cpu) / seconds)

        self._wait_for_pool()
        side.cpu_ms.append((controller.cpu_seconds() - cpu) * 1000 / self.size)
        side.server_ms.append((server.cpu_seconds() - server_cpu) * 1000 / self.size)
        side.memory_kib.append(controller.memory_kib())
        for each in requests.since(mark):
            if each.is_write:
                refused = " (refused)" if each.status >= 300 else ""
                side.writes[f"{each.verb} {each.resource}{refused}"] += 1

    def verify(self) -> None:
        """That the work was done: each claim has a Sandbox of its own, and that its credential."""
        claims = self._get("sandboxclaims")["items"]
        given = {each["status"]["sandbox"]["name"] for each in claims}
        if len(given) != len(claims):
            raise Failure(f"{self.side.name} gave {len(given)} Sandboxes to {len(claims)} claims")
        # A cold claim's Sandbox has its name.
        self.side.cold += len(given & {each["metadata"]["name"] for each in claims})
        if self.on.node:
            plans = list(self.on.node.plans.values())
            served = {plan["name"] for plan in plans if load.has_credential(plan)}
            if served != (given if self.side.has_policy else set()):
                raise Failure(f"{len(served)} plans have the credential, of {len(given)} claims")


def _round(sides: list[Side], size: int, singles: int) -> None:
    with ExitStack() as stack:
        stacks = [stack.enter_context(ExitStack()) for _ in sides]
        with ThreadPoolExecutor(len(sides)) as starters:
            trials = list(starters.map(Trial, stacks, sides, [size] * len(sides)))
        # A turn ends in quiet, so that a write that one side puts off cannot slow another.
        for trial in trials:
            trial.side.latency_ms += [trial.claim_one() for _ in range(singles)]
            trial.burst()
            trial.verify()


def _describe(side: Side, claims: int) -> str:
    kinds = ", ".join(f"{count / claims:.2f} {kind}" for kind, count in side.writes.most_common())
    return (
        f"{side.name}: {side.writes.total() / claims:.1f} writes a claim in a burst ({kinds}), "
        f"and {statistics.median(side.server_ms):.0f} ms of the API server's CPU. "
        f"{side.cold} claims started cold. "
        f"The load and the simulation took {statistics.median(side.own_share):.2f} of a core."
    )


def measure(samples: int) -> dict[str, Comparison]:
    size, program = scaled(BURST), contender.upstream_program()
    ours, bare = Side("Sunaba"), Side("Sunaba with no policy", has_policy=False)
    theirs = Side(UPSTREAM, program)
    sides = [ours, bare, theirs] if program else [ours, bare]
    for number in range(ROUNDS):
        with step(f"Claiming from pools of {size}, round {number + 1} of {ROUNDS}"):
            first = number % len(sides)
            _round(sides[first:] + sides[:first], size, math.ceil(samples / ROUNDS))
    for side in sides:
        print(_describe(side, size * ROUNDS))

    results: dict[str, Comparison] = {}
    for side, suffix in ((ours, ""), (bare, "_no_policy")):
        results |= {
            f"warm_claim{suffix}": Comparison(side.latency_ms, theirs.latency_ms, "ms", UPSTREAM),
            f"claim_rate{suffix}": Comparison(side.rate, theirs.rate, "claims/s", UPSTREAM),
            f"claim_cpu{suffix}": Comparison(side.cpu_ms, theirs.cpu_ms, "ms", UPSTREAM),
        }
    memory = Comparison(ours.memory_kib, theirs.memory_kib, "KiB", UPSTREAM)
    return results | {"controller_memory_claims": memory}
