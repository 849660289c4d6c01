"""Templates and their clones, with no cluster around them."""

import shutil
import subprocess
import time

import pytest

from component import guest_rig
from component.guest_rig import ROOTS, STAND_IN, Refused
from devtools.cluster import programs

pytestmark = pytest.mark.slow

BUNDLE = "etc/ssl/certs/ca-certificates.crt"
# Of the guest as a whole, which only a privileged container can see.
CENSUS = """
    hostname; ip -o -4 addr; ip route; ip neigh; ls -A /dev/shm /dev/mqueue
    sha256sum /etc/ssl/certs/ca-certificates.crt; cut -d' ' -f5 /proc/self/mountinfo
    mkdir /disk; mount /dev/vda /disk; find /disk -maxdepth 2 | sort
"""
SECRETS = "cat /proc/sys/kernel/random/boot_id; head -c 16 /dev/urandom | md5sum"
LAYOUT = "grep stack /proc/self/maps"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    guest_rig.make_template(directory)
    return directory


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    directory = tmp_path_factory.mktemp("image")
    (directory / "tree/bin").mkdir(parents=True)
    busybox = shutil.copy(programs.from_debian() / "bin/busybox", directory / "tree/bin")
    subprocess.run([busybox, "--install", directory / "tree/bin"], check=True)
    bundle = directory / "tree" / BUNDLE
    bundle.parent.mkdir(parents=True)
    bundle.write_text("the image's roots\n")
    guest_rig.make_image(directory / "tree", directory / "busybox.erofs")
    return directory / "busybox.erofs"


@pytest.fixture
def clone(template, image, tmp_path_factory):
    """Gives one that is set up and has its image."""
    clones = []

    def make(rehearsals=0):
        vm = guest_rig.clone(template, tmp_path_factory.mktemp("clone"))
        clones.append(vm)
        vm.attach(STAND_IN)
        for _ in range(rehearsals):
            vm.control.call("Rehearse")
        vm.set_up()
        vm.attach(image)
        return vm

    yield make
    for vm in clones:
        vm.close()


def translated_blocks(vm):
    lines = vm.qmp("x-query-jit")["human-readable-text"].splitlines()
    return next(int(line.split()[-1]) for line in lines if line.startswith("TB count"))


def test_a_rehearsal_leaves_no_trace(clone):
    def observe(vm):
        seen = vm.run("box", CENSUS, privileged=True)
        reports = vm.control.call("AwaitActivity").reports
        return seen, {(report.kind, report.container, report.path) for report in reports}

    (seen, reports), (expected, expected_reports) = observe(clone(2)), observe(clone())
    assert seen == expected
    assert "/disk/containers/box\n" in seen and "10.0.0.9/32" in seen
    assert "default via 169.254.83.1" in seen and "02:53:4e:42:00:01" in seen
    assert "rehearsal" not in seen and "192.0.2.1" not in seen
    assert reports == expected_reports
    assert {container for _, container, _ in reports} == {b"box"}


def test_a_rehearsal_translates_most_of_a_start(clone):
    def cost(vm):
        before = translated_blocks(vm)
        vm.copy_files("box")
        vm.create("box", "true")
        return translated_blocks(vm) - before

    assert cost(clone(1)) < cost(clone()) / 10


def test_a_guest_with_a_pod_refuses_to_rehearse(clone):
    with pytest.raises(Refused, match="in use"):
        clone().control.call("Rehearse")


def test_clones_that_rehearsed_share_no_secret(clone):
    first, second = (clone(1).run("box", f"{SECRETS}; {LAYOUT}").splitlines() for _ in range(2))
    assert len(first) == 3
    assert not set(first) & set(second)


def test_the_interval_timer_does_not_wake_an_idle_guest(clone):
    def raised():
        lines = vm.qmp("x-query-irq")["human-readable-text"].splitlines()
        assert any("i8259" in line for line in lines)
        return [line for line in lines if line.split()[0] == "0:"]

    vm = clone()
    before = raised()
    time.sleep(0.5)
    assert raised() == before


def test_the_roots_cost_the_writable_layer_nothing_and_can_be_replaced(clone):
    script = f"""
        cat /{BUNDLE}; mkdir /disk; mount /dev/vda /disk; ls /disk/containers/box/upper | grep etc
        echo new >/new; mv /new /{BUNDLE}; cat /{BUNDLE}
    """
    vm = clone()
    for _ in range(2):
        assert vm.run("box", script, privileged=True) == f"the image's roots\n\n{ROOTS}new\n"
        vm.control.call("RemoveContainer", {"container_id": "box"})
