"""The soak, and a test for each thing that it must show. Its name keeps it out of `make test`."""

import os
import secrets
import shutil
from collections import Counter
from contextlib import ExitStack

import pytest

from devtools.cluster import bucket, layout, workers
from devtools.paths import BUILD
from harness import Cluster, audit, eventually, manifests
from harness import gateway as gateways
from harness.faults import on
from harness.node import Node
from harness.vm import SHIM, Vm, status
from soak import sanitizers
from soak.course import Course
from soak.sanitizers import DRILL_BYTES, LEAK, OVERFLOW, USE_AFTER_FREE
from soak.stage import Stage
from soak.storm import System
from soak.tenant import FORBIDDEN_HOST
from soak.workload import OPERATIONS

MINUTES = float(os.environ.get("SUNABA_SOAK_MINUTES", "30"))
SEED = os.environ.get("SUNABA_SOAK_SEED") or secrets.token_hex(3)
# Of each operation, in the storm.
LEAST_DONE = int(MINUTES / 3)
OUTPUT = BUILD / "soak"


@pytest.fixture(scope="module")
def cluster():
    """In place of the usual fixture: two nodes and a bucket, with the sanitized build."""
    cluster = Cluster()
    with ExitStack() as stack:
        if os.environ.get("SUNABA_TEST_REUSE") != "1":
            if not cluster.is_running():
                stack.callback(cluster.down)
            else:
                stack.callback(cluster.up, f"--nodes={len(workers.running()) + 1}")
                if not bucket.is_running():
                    stack.callback(bucket.down)
            for journal in layout.STATE.glob(f"nodes/*/{sanitizers.JOURNAL}"):
                journal.unlink()
            cluster.up("--sanitized", "--nodes=2", "--bucket")
        yield cluster


@pytest.fixture(scope="module")
def stage(cluster):
    shutil.rmtree(OUTPUT, ignore_errors=True)
    OUTPUT.mkdir()
    with ExitStack() as stack:
        logs = layout.LOGS, OUTPUT / "logs"
        stack.callback(shutil.copytree, *logs, ignore_dangling_symlinks=True)
        nodes = [cluster.node, *map(Node, workers.running())]
        timeline = stack.enter_context((OUTPUT / "timeline.log").open("w"))
        yield Stage(nodes, gateways.installed(stack, cluster), timeline)


@pytest.fixture(scope="module")
def namespaces(cluster):
    made = [cluster.create_namespace(f"soak-{secrets.token_hex(3)}") for _ in range(2)]
    yield made
    for each in made:
        each.remove()


@pytest.fixture(scope="module")
def reports(stage, namespaces):
    with sanitizers.Reports(stage.nodes, [each.name for each in namespaces]) as reports:
        yield reports


@pytest.fixture(scope="module")
def course(stage, namespaces, reports):
    assert len(stage.nodes) > 1 and bucket.is_running(), "it needs two nodes, and the bucket"
    print(f"\nSUNABA_SOAK_SEED={SEED} SUNABA_SOAK_MINUTES={MINUTES:g}; see {OUTPUT}/timeline.log")
    course = Course(stage, namespaces, SEED)
    try:
        course.run(MINUTES * 60)
        course.end_in_order()
    finally:
        # Whatever has ended it early, a report may have the cause.
        course.findings = [f"{at}:\n{sanitizers.symbolize(text)}" for at, text in reports.all()]
        (OUTPUT / "sanitizers.log").write_text("\n".join(course.findings))
        print("", *course.summary(), *course.findings, sep="\n")
    return course


def test_enough_work_was_done_and_every_fault_happened(course):
    tally, storm = course.stage.tally, course.storm
    assert [each for each in OPERATIONS if tally["storm", each, "done"] < LEAST_DONE] == []
    assert [each for each in OPERATIONS if not tally["last calm", each, "done"]] == []
    assert [each for each in storm.kills | storm.outages if not tally["storm", each, "done"]] == []


def test_every_operation_ended_and_all_work_after_the_storm(course):
    assert course.stage.violations["progress"] == []


def test_nothing_forbidden_reached_a_mock(cluster, course):
    def since(entries):
        return [each for each in entries if each["time"] >= course.began]

    internet, fields = cluster.internet, ("host", "method", "target", "authorization_sha256")
    arrived = {tuple(each[field] for field in fields) for each in since(internet.requests())}
    assert arrived == set().union(*(tenant.arrivals() for tenant in course.tenants))
    assert {each["port"] for each in since(internet.connections())} <= {80, 443}
    assert since(internet.datagrams()) == []
    assert since(internet.queries(name=FORBIDDEN_HOST)) == []
    assert course.stage.violations["egress"] == []

    # The attempts were made, also those that nothing outside the guest asks for.
    refused = records(course, verdict="deny")
    print(f"\n{len(since(internet.requests()))} requests arrived, and {len(refused)} were refused")
    assert {each.get("path") for each in refused} >= {"/prowl", "/forbidden", "/v1/forbidden"}
    assert 7 in {each.get("port") for each in refused}


def test_no_write_object_or_snapshot_was_lost(course):
    assert course.stage.violations["data"] == []


def test_each_acknowledged_command_is_in_the_audit_trail_once(cluster, course):
    commands = records(course, kind="command")
    recorded = Counter(word for record in commands for word in record.get("argv", []))
    words = [word for user in course.users for word in user.acknowledged]
    print(f"\n{len(words)} commands were acknowledged")
    assert {word: recorded[word] for word in words if recorded[word] != 1} == {}
    cluster.run("sunaba", "audit", "verify")


def records(course, **fields):
    return [
        record
        for node in course.stage.nodes
        for tenant in course.tenants
        for record in audit.records(node, namespace=tenant.ns.name, **fields)
    ]


def test_no_sanitizer_fired(course):
    assert course.findings == []


def test_memory_descriptors_and_disk_are_back_at_their_baseline(course):
    assert course.last.processes == course.middle.processes, "a process has died in the last calm"
    assert {kind: what for kind, what in course.excess().items() if what} == {}
    for tenant in course.tenants:
        assert bucket.server().names(f"snapshots/{tenant.ns.name}/") == []


# ---- Drills: each program commits real errors, where it really runs, and they are noticed ----

SAID = {
    USE_AFTER_FREE: "heap-use-after-free",
    OVERFLOW: "signed integer overflow",
    LEAK: f"leak of {DRILL_BYTES} byte",
}
ERRORS = {"ASan": USE_AFTER_FREE, "UBSan": OVERFLOW, "LSan": LEAK}


@pytest.fixture
def expect(reports):
    """Gives a function that waits for one more report from there, with these words."""
    before = reports.all()

    def expect(place, words):
        def count(found):
            return sum(text.count(words) for at, text in found if at.startswith(place))

        eventually(lambda: count(reports.all()) > count(before), f"{words} from {place}", 60, 1)

    return expect


@pytest.fixture
def pod(stage, namespaces):
    System(stage).pods()
    name = f"drill-{secrets.token_hex(3)}"
    yield namespaces[0].start(on(layout.NODE, manifests.sandbox(name, image=manifests.TOOLS)))
    namespaces[0].delete("sandbox", name, "--wait=false")


@pytest.mark.parametrize("sanitizer", ERRORS)
@pytest.mark.parametrize("program", ["sunaba-controller", "sunaba-gateway", "sunaba-node"])
def test_drill_of_a_daemon(stage, expect, program, sanitizer):
    system = System(stage)
    _, node = system.find(program)
    sanitizers.drill(node.daemon(program), ERRORS[sanitizer])
    if sanitizer == "LSan":
        system.replace(program, node)
    expect(f"{program} on" if program == "sunaba-node" else program, SAID[ERRORS[sanitizer]])
    if sanitizer != "LSan":
        system.replace(program, node)


@pytest.mark.parametrize("sanitizer", ["ASan", "UBSan"])
def test_drill_of_a_proxy_worker(cluster, stage, expect, sanitizer):
    def confined():
        found = cluster.node.processes("sunaba-proxy")
        return [each for each in found if status(each)["Seccomp"] == "2"]

    System(stage).pods()
    sanitizers.drill(eventually(confined, "a worker")[0], ERRORS[sanitizer])
    expect("sunaba-node-", SAID[ERRORS[sanitizer]])


def test_drill_of_a_job(cluster, stage, expect):
    System(stage).pods()
    (scribe,) = (each for each in cluster.node.processes("sunaba-node") if "scribe" in each.argv)
    sanitizers.drill(scribe, USE_AFTER_FREE)
    expect("sunaba-node on", SAID[USE_AFTER_FREE])


@pytest.mark.parametrize("sanitizer", ERRORS)
def test_drill_of_a_shim(cluster, pod, expect, sanitizer):
    sanitizers.drill(Vm(cluster.node, pod).shim, ERRORS[sanitizer])
    pod.namespace.delete("pod", pod.name, "--wait=false")
    expect(SHIM, SAID[ERRORS[sanitizer]])


def test_drill_of_an_agent(pod, expect):
    pod.exec("true", "--sanitizer-drill", check=False)
    expect(f"the agent of {pod.name}", SAID[OVERFLOW])
