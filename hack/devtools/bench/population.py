"""What many Sandboxes in one namespace cost a controller: to create, to hold and to start over."""

import functools
import statistics
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from devtools.bench import Comparison, contender, scaled
from devtools.bench.contender import NAMESPACE, UPSTREAM, Contender
from devtools.plane import load
from devtools.process import Failure
from devtools.progress import step

FEW, MANY = 1000, 10000
ROUNDS = 2
RESTARTS = 3
TICK_SECONDS = 0.01
# A controller has settled once it has used under a tenth of a core in each tick for this long.
IDLE_SECONDS = 0.5


@dataclass(frozen=True)
class Costs:
    empty_kib: int
    memory_kib: int
    peak_kib: int
    anonymous_kib: int
    create_ms: float
    cpu_ms: float
    requests: int
    start_ms: list[float]
    """Sunaba's only."""


def _restart(on: Contender, count: int) -> float:
    """Until the new process leads, the node has every plan from it, and it has nothing to do."""
    assert on.node
    on.node.close()
    on.plane.stop_controllers()
    started = time.monotonic()
    controller = on.controller = on.plane.start_controller()
    on.link()
    controller.wait_until("it to lead", controller.has_led, TICK_SECONDS)
    if len(on.node.plans) != count:
        raise Failure(f"after a restart the node has {len(on.node.plans)} plans of {count}")
    busy = time.monotonic()
    while time.monotonic() - busy < IDLE_SECONDS:
        before = controller.cpu_seconds()
        time.sleep(TICK_SECONDS)
        if controller.cpu_seconds() - before > TICK_SECONDS / 10:
            busy = time.monotonic()
    return (busy - started) * 1000


@functools.cache
def _costs(upstream: Path | None, count: int, _round: int) -> Costs:
    """Two benchmarks share the rounds with few Sandboxes."""
    title = f"Creating {count} Sandboxes under {UPSTREAM if upstream else 'Sunaba'}"
    with step(title), ExitStack() as stack:
        on = Contender(stack, upstream)
        ready, controller = on.arrivals("sandboxes"), on.controller
        on.settle()
        empty_kib, cpu, started = (
            controller.memory_kib(),
            controller.cpu_seconds(),
            time.monotonic(),
        )
        mark = on.plane.requests.mark()
        load.create_all(on.api, NAMESPACE, (load.sandbox(f"box-{n}") for n in range(count)))
        ready.wait_for(count, controller)
        on.settle()
        return Costs(
            empty_kib,
            controller.memory_kib(),
            controller.memory_kib("VmHWM"),
            controller.memory_kib("RssAnon"),
            (max(ready.times.values()) - started) * 1000,
            (controller.cpu_seconds() - cpu) * 1000,
            len(on.plane.requests.since(mark)),
            [] if upstream else [_restart(on, count) for _ in range(RESTARTS)],
        )


def _describe(name: str, count: int, rounds: list[Costs]) -> str:
    def median(field: str) -> str:
        return f"{statistics.median(getattr(each, field) for each in rounds):.0f}"

    return (
        f"{name}, {count} Sandboxes: all Ready in {median('create_ms')} ms, for "
        f"{median('cpu_ms')} ms of its CPU and {median('requests')} requests. "
        f"From {median('empty_kib')} to {median('memory_kib')} KiB, "
        f"of which {median('anonymous_kib')} anonymous, and {median('peak_kib')} at the most."
    )


def memory(_samples: int) -> dict[str, Comparison]:
    count, program = scaled(FEW), contender.upstream_program()
    ours, theirs = [], []
    for number in range(ROUNDS):
        ours.append(_costs(None, count, number))
        if program:
            theirs.append(_costs(program, count, number))
    print(_describe("Sunaba", count, ours))
    if theirs:
        print(_describe(UPSTREAM, count, theirs))
    kib = [[float(each.memory_kib) for each in side] for side in (ours, theirs)]
    return {"controller_memory": Comparison(kib[0], kib[1], "KiB", UPSTREAM)}


def scaling(_samples: int) -> dict[str, Comparison]:
    """The baseline is linear growth from the smaller number."""
    few, many = scaled(FEW), scaled(MANY)
    small, large = [_costs(None, few, number) for number in range(ROUNDS)], _costs(None, many, 0)
    print(_describe("Sunaba", few, small))
    print(_describe("Sunaba", many, [large]))

    def growth(ours: list[float], base: list[float], unit: str) -> Comparison:
        linear = [each * many / few for each in base]
        return Comparison(ours, linear, unit, f"{many / few:g} times the figure for {few}")

    starts = [ms for each in small for ms in each.start_ms]
    return {
        "controller_scaling": growth(large.start_ms, starts, "ms"),
        "controller_scaling_cpu": growth([large.cpu_ms], [each.cpu_ms for each in small], "ms"),
        "controller_scaling_memory": growth(
            [large.memory_kib], [each.memory_kib for each in small], "KiB"
        ),
    }
