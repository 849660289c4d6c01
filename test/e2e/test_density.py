"""One node holds 100 working sandboxes, and each costs what it does among 10.

It needs the node to itself, and 12 GiB of memory. SUNABA_BENCH_SCALE=0.12 makes a quick trial.
"""

from statistics import mean

import pytest

from devtools.bench import api, density, pods, settings, vms
from devtools.bench.density import growth
from harness import eventually

pytestmark = pytest.mark.slow

# For each sandbox, in the node daemon and its proxies together.
MOST_DESCRIPTORS, MOST_MIB = 20, 0.5
# In a second. One timer that goes on ticking, in the guest or in QEMU, exceeds this.
MOST_VMM_WAKEUPS, MOST_SHIM_WAKEUPS = 60, 5


@pytest.fixture(scope="module")
def crowd(cluster):
    with (
        api.connect() as server,
        settings.room_for(server, density.sizes()[-1]),
        pods.in_new_namespace(server) as on,
    ):
        yield density.Crowd(on)
        on.clear()


@pytest.fixture(scope="module")
def censuses(crowd):
    few, many = map(crowd.grow_to, density.sizes())
    for name, figure in density.figures(few, many).items():
        means = f"{mean(figure.baseline):.4g}, then {mean(figure.ours):.4g} {figure.unit}"
        print(f"{name}: {means}", *figure.notes, sep="\n  ")
    return few, many


def test_each_answers_an_exec_and_has_its_credential_added(cluster, crowd, censuses):
    few, many = censuses
    running = crowd.pods.items(pods.PODS)
    assert len(running) == many.size == density.sizes()[-1]
    assert {pod["status"]["containerStatuses"][0]["restartCount"] for pod in running} == {0}
    assert crowd.answers == {name: 1 + (n < few.size) for n, name in enumerate(crowd.names)}

    arrived = cluster.internet.requests(authorization_sha256=crowd.digest)
    assert {each["client"] for each in arrived} == {pod["status"]["podIP"] for pod in running}

    def audited():
        records = cluster.audit(namespace=crowd.pods.namespace, kind="request", verdict="allow")
        return {each["uid"] for each in records} >= {pod["metadata"]["uid"] for pod in running}

    eventually(audited, "a record of each one's request")


@pytest.mark.parametrize("what", ["own_mib", "pss_mib", "descriptors", "threads"])
def test_a_sandbox_costs_no_more_among_many(censuses, what):
    few, many = (mean(census.each(what)) for census in censuses)
    assert 0 < many <= few * 1.1


def test_the_daemons_grow_little_with_each(censuses):
    def added(what):
        return sum(growth(*censuses, daemon, what) for daemon in ("sunaba-node", "sunaba-proxy"))

    assert 0 < added("descriptors") <= MOST_DESCRIPTORS
    assert added("own_mib") <= MOST_MIB
    assert added("threads") <= 0


def test_idle_sandboxes_seldom_wake(censuses):
    _, many = censuses
    assert 0 < mean(each.wakeups for each in many.vmms) <= MOST_VMM_WAKEUPS
    assert mean(each.wakeups for each in many.shims) <= MOST_SHIM_WAKEUPS


def test_all_their_vms_end_with_them(crowd, censuses):
    assert len(vms.of(crowd.pods)) == censuses[-1].size
    held = [process.proc for each in vms.of(crowd.pods).values() for process in each.processes]
    crowd.pods.remove_all()
    eventually(lambda: not any(each.exists() for each in held), "their processes to end")
