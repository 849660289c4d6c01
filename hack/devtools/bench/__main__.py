"""Runs the benchmarks, prints their figures and writes build/bench.json."""

import argparse
import os
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TypeVar

from devtools.bench import (
    Comparison,
    api,
    claims,
    clone_install,
    cold_start,
    contender,
    density,
    exec_time,
    first_command,
    idle_memory,
    large_image,
    pods,
    policy_latency,
    population,
    proxy_memory,
    proxy_work,
    settings,
    shim_memory,
    snapshots,
    wake,
)
from devtools.bench.pods import Pods
from devtools.bench.report import Report
from devtools.cluster import client, layout, lifecycle
from devtools.paths import BUILD, CHECKOUT, HACK
from devtools.process import Failure, run, run_main

T = TypeVar("T")
# One figure has the benchmark's name, and several have their own.
Results = Comparison | dict[str, Comparison]
OnCluster = Mapping[str, Callable[[Pods, int], Results]]

WITHOUT_CLUSTER = {
    "proxy_requests": partial(proxy_work.measure, proxy_work.REQUESTS),
    "proxy_handshakes": partial(proxy_work.measure, proxy_work.HANDSHAKES),
    "proxy_passthrough": partial(proxy_work.measure, proxy_work.PASSTHROUGH),
    "proxy_memory_100": partial(proxy_memory.measure, 100),
    "proxy_memory_1000": partial(proxy_memory.measure, 1000),
}
ON_PLANE = {
    "warm_claim": claims.measure,
    "claim_rate": claims.measure,
    "claim_cpu": claims.measure,
    "controller_memory": population.memory,
    "controller_scaling": population.scaling,
}
# cold_start comes first, so that it has the node's first Sandbox.
AS_INSTALLED: OnCluster = {
    "cold_start": cold_start.plain,
    "cold_start_pvc": cold_start.with_claim,
    "fork_ready": snapshots.fork_ready,
    "exec": exec_time.measure,
    "first_command": first_command.measure,
    "shim_memory": shim_memory.measure,
    "policy_latency": policy_latency.measure,
    "snapshot_pause": snapshots.pause,
    "snapshot_pause_size": snapshots.pause_by_size,
    "wake": wake.measure,
    "clone_install": clone_install.measure,
    "large_image": large_image.measure,
}
WITHOUT_SPARES: OnCluster = {
    "cold_start_no_spare": lambda on, rounds: cold_start.plain(on, max(2, rounds // 3)),
    "cold_start_pvc_no_spare": lambda on, rounds: cold_start.with_claim(on, rounds * 2 // 3),
    "fork_ready_no_spare": lambda on, rounds: snapshots.fork_ready(on, rounds // 2),
    "fork": snapshots.fork,
}
CROWDED: OnCluster = {
    "burst": cold_start.burst,
    "idle_memory": idle_memory.measure,
    "density": density.measure,
}
ON_CLUSTER = [*AS_INSTALLED, *WITHOUT_SPARES, *CROWDED]
BENCHMARKS = [*ON_CLUSTER, *WITHOUT_CLUSTER, *ON_PLANE]


class Run:
    def __init__(self, names: list[str], rounds: int) -> None:
        self.names, self.rounds = names, rounds
        self.report = Report(BUILD / "bench.json")

    def _chosen(self, group: Mapping[str, T]) -> dict[str, T]:
        """A function that has several names runs once."""
        first_names = {group[name]: name for name in reversed([*group]) if name in self.names}
        return {name: group[name] for name in group if name in first_names.values()}

    def _measure(self, name: str, measure: Callable[[int], Results]) -> None:
        with self.report.attempt(name):
            results = measure(self.rounds)
            for figure in ({name: results} if isinstance(results, Comparison) else results).items():
                self.report.add(*figure)

    def with_program(self, program: str, group: Mapping[str, Callable[[int], Results]]) -> None:
        if chosen := self._chosen(group):
            with self.report.attempt(program):
                run("make", "-C", CHECKOUT, f"build/bin/{program}")
                if group is ON_PLANE:
                    print(contender.describe_setup())
                for name, measure in chosen.items():
                    self._measure(name, measure)

    def _with_setting(self, on: Pods, group: OnCluster, how: AbstractContextManager[None]) -> None:
        if chosen := self._chosen(group):
            with self.report.attempt(f"the settings for {', '.join(chosen)}"), how:
                for name, measure in chosen.items():
                    self._measure(name, partial(measure, on))
                    on.clear()

    def on_cluster(self) -> None:
        if set(self.names).isdisjoint(ON_CLUSTER):
            return
        with (
            self.report.attempt("the test cluster"),
            _cluster(),
            api.connect() as server,
            pods.in_new_namespace(server) as on,
        ):
            labels = client.get("node", layout.NODE.name)["metadata"]["labels"]
            print(f"Accelerator: {labels['sunaba.dev/accelerator']}")
            self._with_setting(on, AS_INSTALLED, nullcontext())
            self._with_setting(on, WITHOUT_SPARES, settings.without_spares(server))
            self._with_setting(on, CROWDED, settings.room_for(server, density.sizes()[-1]))


@contextmanager
def _cluster() -> Iterator[None]:
    was_running = lifecycle.is_running()
    as_it_is = was_running and os.environ.get("SUNABA_TEST_REUSE") == "1"
    try:
        if not as_it_is and subprocess.run([HACK / "cluster", "up"]).returncode != 0:
            raise Failure("it did not start")
        yield
    finally:
        if not was_running:
            subprocess.run([HACK / "cluster", "down"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="hack/bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=30, help="samples of each time")
    parser.add_argument("names", nargs="*", metavar="BENCHMARK", help=", ".join(BENCHMARKS))
    args = parser.parse_args()
    if args.rounds < 2:
        parser.error("--rounds must be at least 2")
    if unknown := set(args.names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")

    BUILD.mkdir(exist_ok=True)
    this = Run(args.names or BENCHMARKS, args.rounds)
    this.on_cluster()
    this.with_program("sunaba-proxy", WITHOUT_CLUSTER)
    this.with_program("sunaba-controller", ON_PLANE)
    this.report.finish()


run_main("bench", main)
