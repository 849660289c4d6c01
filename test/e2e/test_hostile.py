"""A guest that turns on its shim costs bounded memory and time, and only its own pod.

Each case is a privileged container, which owns its guest and nothing else.
"""

import subprocess
import time

import pytest

from harness import eventually
from harness.scenes import manifest, running, shim_log, together
from harness.twins import ending
from harness.vm import Vm, cpu_seconds, status

MAX_SHIM_KIB = 8 << 10
# Of one core.
MAX_SHIM_CPU = 0.15
WATCH_SECONDS = 6

# The first line keeps the rest from ever running anywhere but in a sandbox.
PRELUDE = r"""
grep -qx sunaba.control /sys/class/virtio-ports/*/name || exit 99

# Rebinding the driver cuts the agent off, and makes the ports free to open.
take_ports() {
    driver=/sys/bus/virtio/drivers/virtio_console
    device=$(basename $driver/virtio[0-9]*)
    echo $device >$driver/unbind
    echo $device >$driver/bind
    for name in control bulk; do
        until port=$(grep -lx sunaba.$name /sys/class/virtio-ports/*/name); do sleep 0.1; done
        mknod /dev/$name c $(tr : ' ' <${port%name}dev)
    done
    exec 3<>/dev/control 4<>/dev/bulk
}

# The kernel runs the handler of a core dump in the agent's namespaces.
beside_agent() {
    printf 'PATH=$1\n%s\n' "$1" >/handler
    echo 1 >/proc/sys/kernel/core_pipe_limit
    ours=/proc/%P/root
    echo "|$ours/bin/sh $ours/handler $ours/bin" >/proc/sys/kernel/core_pattern
    sh -c 'kill -SEGV $$'
}

wipe_agents_stack() {
    beside_agent 'low=0x$(grep stack /proc/1/maps | cut -d- -f1)
        dd if=/dev/zero of=/proc/1/mem bs=4096 seek=$((low / 4096)) count=999 conv=notrunc'
}

freeze_agent() {
    beside_agent 'cd /sys/fs/cgroup; mkdir ice; echo 1 >ice/cgroup.procs; echo 1 >ice/cgroup.freeze'
}

until [ -e /cue ]; do sleep 0.2; done
sleep 2
"""

# The shim sees these for what they are. Each has the cause that it must log.
LIES = {
    "garbage": ("take_ports; yes >&3", "a frame of 2030729482 bytes"),
    "garbage-in-bulk": ("take_ports; yes >&4", "a frame of 2030729482 bytes"),
    "unasked-replies": ("take_ports; cat /dev/zero >&3", "a frame that answers no call"),
    "agent-killed": ("wipe_agents_stack; exit", "the guest stopped"),
}

# These only fall silent.
STALLS = {
    "vmm-frozen": "",  # by the test
    "agent-frozen": "freeze_agent",
    "endless-frame": r"take_ports; printf '\0\1\0\0\0\0\0\1\2\0' >&3;"
    " while printf x >&3; do sleep 0.1; done",
}
# What is done with such a pod, and why its shim then ends it.
FATES = {"deleted": "within 20 s of SIGKILL", "left": "has not answered for 60 s"}
STALL_CASES = [("agent-frozen", "deleted"), ("endless-frame", "left"), ("vmm-frozen", "left")]


def hostile(name, script=""):
    privileged = {"securityContext": {"privileged": True}}
    # kubelet would turn $$ into $.
    script = f"{PRELUDE}{script}\nsleep 1d".replace("$", "$$")
    return manifest(name, script, container=privileged)


def assert_shim_stays_small(vm):
    cpu, started = cpu_seconds(vm.shim), time.monotonic()
    time.sleep(WATCH_SECONDS)
    assert (cpu_seconds(vm.shim) - cpu) / (time.monotonic() - started) < MAX_SHIM_CPU
    assert int(status(vm.shim)["VmHWM"].split()[0]) < MAX_SHIM_KIB


def wait_for_silence(cluster, pod):
    def unanswered():
        command = (*pod.namespace.command, "exec", pod.name, "--", "true")
        return cluster.run("timeout", "5", *command, check=False).status == 124

    eventually(unanswered, "the agent to fall silent", timeout=40)


@pytest.fixture(scope="module")
def neighbour(shared_ns):
    with running(shared_ns, manifest("neighbour")) as (pod,):
        yield pod


def assert_well(neighbour):
    assert neighbour.exec("cat", stdin="well").stdout == "well"


@pytest.fixture(scope="module")
def lies(cluster, shared_ns, neighbour):
    def play(name):
        script, cause = LIES[name]
        with running(shared_ns, hostile(name, script)) as (pod,):
            vm = Vm(cluster.node, pod)
            pod.exec("touch", "/cue")
            assert ending(pod, timeout=45)["exitCode"] == 255
            assert cause in shim_log(cluster.node, pod)
            assert_well(neighbour)
        vm.wait_until_gone()

    return together(play, LIES)


@pytest.mark.parametrize("name", LIES)
def test_a_guest_that_lies_loses_its_vm(lies, name):
    lies[name].result()


@pytest.fixture(scope="module")
def stalls(cluster, shared_ns, neighbour):
    def play(case):
        name, fate = case
        with running(shared_ns, hostile(name, STALLS[name])) as (pod,):
            vm = Vm(cluster.node, pod)
            pod.exec("touch", "/cue")
            if name == "vmm-frozen":
                vm.vmm.send("STOP")
            wait_for_silence(cluster, pod)
            if fate == "deleted":
                shared_ns.delete("pod", pod.name, "--wait=false")
            assert_shim_stays_small(vm)
            assert_well(neighbour)
            if fate == "left":
                assert ending(pod)["exitCode"] == 255
        vm.wait_until_gone()
        assert FATES[fate] in shim_log(cluster.node, pod)

    return together(play, STALL_CASES)


@pytest.mark.slow
@pytest.mark.parametrize("case", STALL_CASES, ids="-".join)
def test_a_guest_that_stalls_loses_its_vm(stalls, case):
    stalls[case].result()


@pytest.mark.slow
def test_floods_cost_the_shim_little(cluster, shared_ns, neighbour):
    """The console, at full speed, and the output of execs that nobody reads."""
    console = "mknod /dev/serial c 4 64; yes >/dev/serial"
    with running(shared_ns, hostile("flood", console)) as (pod,):
        vm, logged = Vm(cluster.node, pod), shim_log(cluster.node, pod)
        command = (*shared_ns.command, "exec", pod.name, "--", "cat", "/dev/zero")
        floods = [cluster.spawn(*command, stdout=subprocess.PIPE) for _ in range(3)]
        try:
            for flood in floods:
                assert flood.stdout.read(1 << 20) == bytes(1 << 20)
            pod.exec("touch", "/cue")

            def console_bytes():
                return int(
                    pod.sh("grep -o 'tx:[0-9]*' /proc/tty/driver/serial").stdout.split()[0][3:]
                )

            eventually(lambda: console_bytes() > 20_000, "the flood to reach the console", 45)
            assert_shim_stays_small(vm)
            assert_well(neighbour)
            assert shim_log(cluster.node, pod) == logged
            shared_ns.delete("pod", pod.name, "--wait=false")
        finally:
            for flood in floods:
                flood.terminate()
                flood.stdout.close()
                flood.wait()
        vm.wait_until_gone()
