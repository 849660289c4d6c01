"""Idle sleep. A VMM's absence is what shows that a pod sleeps."""

import itertools
import secrets
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

from harness import TOOLS, Pod, eventually, manifests
from harness.inbound import (
    CONTROL,
    GRPC_PROBE,
    HTTP_PROBE,
    TCP_PROBE,
    UNDECLARED_LOOPBACK,
    WILDCARD,
    Client,
    digest,
    forwarded_echo,
    probe,
    probed,
    server,
)
from harness.kubectl import condition
from harness.snapshots import fork_of, take
from harness.vm import Vm, parent, shims_of, status, vmm_of

pytestmark = pytest.mark.slow

AFTER = 3
# Several times as long as a pod that was taken for idle would stay awake.
A_WHILE = 4 * AFTER
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
ECHO = "203.0.113.10", 7
COUNT = "i=0; while :; do i=$((i+1)); echo $i; read -t 1 _ || :; done"


class Sleeper(Pod):
    def __init__(self, node, pod):
        super().__init__(pod.namespace, pod.name)
        self.node = node
        self.vm = Vm(node, pod)

    @property
    def vmm(self):
        return vmm_of(self.node, self.vm.shim)

    def let_sleep(self):
        __tracebackhide__ = True
        eventually(lambda: not self.vmm, f"{self.name} to sleep", timeout=60)

    def stays(self, seconds):
        """Asleep, or else awake under the same VMM."""
        __tracebackhide__ = True
        before, deadline = self.vmm, time.monotonic() + seconds
        while time.monotonic() < deadline:
            assert self.vmm == before
            time.sleep(0.2)
        return "awake" if before else "asleep"

    def pod_memory(self):
        """What its cgroup is charged for, apart from files that the kernel can drop."""
        top = self.node.path("/sys/fs/cgroup")
        top = top / "memory" if (top / "memory").is_dir() else top
        (stat,) = top.glob(f"kubepods/**/pod{self.vm.uid}/memory.stat")
        values = dict(line.split() for line in stat.read_text().splitlines())
        keys = ("anon", "shmem") if "anon" in values else ("total_rss", "total_shmem")
        return sum(int(values[key]) for key in keys)

    def signs_of_life(self):
        """Any failed probe would change these."""
        pod = self.get()
        statuses = pod["status"]["containerStatuses"]
        statuses += pod["status"].get("initContainerStatuses", [])
        generations = [pod, self.namespace.get("sandbox", self.name)]
        return (
            condition(pod, "Ready"),
            [each["restartCount"] for each in statuses],
            [each["metadata"]["generation"] for each in generations],
        )


@contextmanager
def sleeper(cluster, namespace, prepare=None, restore_from=None, **options):
    name = f"sleeper-{secrets.token_hex(3)}"
    namespace.apply(manifests.profile(name, sleep={"after": f"{AFTER}s"}))
    namespace.wait_for("sandboxprofile", name, "Ready")
    try:
        manifest = manifests.sandbox(name, **options)
        namespace.apply(fork_of(manifest, name, restore_from) if restore_from else manifest)
        pod = Pod(namespace, name)
        found = eventually(lambda: started(cluster, pod), f"{name} to have a VM")
        if prepare:
            prepare(found)
        namespace.wait_for("sandbox", name, "Ready")
        yield found
    finally:
        namespace.delete("sandbox,sandboxprofile", name, "--ignore-not-found", "--wait=false")


def event(pod, reason):
    def messages():
        return [e["message"] for e in pod.namespace.events(pod.name) if e["reason"] == reason]

    return eventually(messages, f"a {reason} Event", timeout=30)[0]


def boot_time(pod):
    return int(pod.exec("grep", "btime", "/proc/stat").stdout.split()[1])


def started(cluster, pod):
    assert pod.get() and shims_of(cluster.node, pod.uid)
    return Sleeper(cluster.node, pod)


@pytest.fixture(scope="module")
def client(cluster):
    return Client(cluster.node)


@pytest.fixture(scope="module")
def served(cluster, shared_ns, client):
    """It has a probe of each kind, every second."""
    ports = [{"containerPort": WILDCARD, "protocol": each} for each in ("TCP", "UDP")]
    escaped = probe(httpGet={"port": CONTROL, "path": "/a b?c=d"}) | {"failureThreshold": 60}
    containers = [
        server(*ports),
        probed(
            "http", {"livenessProbe": escaped}, httpGet={"port": HTTP_PROBE, "path": "/healthy"}
        ),
        probed("tcp", tcpSocket={"port": TCP_PROBE}),
        probed("exec", exec={"command": ["test", "!", "-e", "/tmp/sick"]}),
        probed("grpc", grpc={"port": GRPC_PROBE}),
    ]

    def recover(pod):
        eventually(lambda: pod.get()["status"].get("podIP"), "its address")
        eventually(lambda: client.accepts(pod.ip, CONTROL), "the server")
        client.get(pod.ip, "/recover")

    with sleeper(cluster, shared_ns, recover, spec={"containers": containers}) as pod:
        yield pod


@pytest.fixture(scope="module")
def plain(cluster, shared_ns):
    """It logs a number each second, and starts no process to do so."""
    command = ["bash", "-c", f"mkfifo /tmp/never; exec <>/tmp/never; {COUNT}"]
    with sleeper(cluster, shared_ns, image=TOOLS, command=command) as pod:
        yield pod


def test_probes_of_each_kind_neither_wake_it_nor_fail(served):
    before = served.signs_of_life()
    served.let_sleep()
    assert served.stays(A_WHILE) == "asleep"
    served.exec("true")
    served.let_sleep()
    assert served.signs_of_life() == before
    assert before[0]["status"] == "True"


def test_a_connection_wakes_it_and_loses_nothing(served, client):
    served.let_sleep()
    client.echo(served.ip, WILDCARD, secrets.token_bytes(1 << 20))


def test_a_datagram_wakes_it(served, client):
    served.let_sleep()
    assert client.datagram(served.ip, WILDCARD)


def test_a_port_forward_wakes_it(cluster, served, client):
    served.let_sleep()
    found = forwarded_echo(cluster, client, served, UNDECLARED_LOOPBACK, b"hello")
    assert found == ("127.0.0.1", digest(b"hello"))


def test_a_real_request_for_a_probed_path_gets_the_servers_answer(served, client):
    served.let_sleep()
    with client.connect(served.ip, HTTP_PROBE) as connection:
        connection.sendall(b"GET /healthy HTTP/1.1\r\nUser-Agent: curl/8\r\n\r\n")
        assert connection.recv(16, socket.MSG_WAITALL) == b"HTTP/1.1 200 -\r\n"


def test_an_open_connection_keeps_it_awake(served, client):
    with client.connect(served.ip, WILDCARD) as connection:
        assert connection.recv(1)
        assert served.stays(A_WHILE) == "awake"
    served.let_sleep()


@pytest.mark.parametrize("kind", ["network", "exec"])
def test_a_failing_probe_keeps_it_awake(served, client, kind):
    def set_health(healthy):
        if kind == "exec":
            served.exec("rm" if healthy else "touch", "/tmp/sick", container="exec")
        else:
            client.get(served.ip, "/recover" if healthy else "/fail")
        served.namespace.wait_for("pod", served.name, "Ready", str(healthy))

    set_health(False)
    assert served.stays(A_WHILE) == "awake"
    set_health(True)
    served.let_sleep()


def test_its_memory_is_given_back_and_comes_back(plain):
    check = "sha256sum /dev/shm/state"
    written = plain.sh(f"head -c 40M /dev/urandom >/dev/shm/state; {check}").stdout
    assert plain.pod_memory() > 40 << 20
    plain.let_sleep()
    eventually(lambda: plain.pod_memory() < 1 << 20, "its memory to be freed", timeout=10)
    assert plain.sh(f"{check}; rm /dev/shm/state").stdout == written


def test_its_clock_is_right_and_its_logs_go_on(plain):
    booted = boot_time(plain)
    plain.let_sleep()
    last = int(plain.logs().split()[-1])
    assert plain.stays(A_WHILE) == "asleep"
    earliest = time.time()
    now = float(plain.exec("date", "+%s.%N").stdout)
    assert earliest - 1 < now < time.time() + 1
    assert boot_time(plain) > booted + A_WHILE - 2, "the monotonic clock stands still"
    eventually(lambda: int(plain.logs().split()[-1]) > last, "another line")
    assert all(int(line) == n for line, n in zip(plain.logs().split(), itertools.count(1)))


def test_kubelet_gets_its_figures_without_waking_it(cluster, plain):
    def cpu_ns():
        path = f"/api/v1/nodes/{cluster.node.name}/proxy/stats/summary"
        pods = cluster.kubectl("get", "--raw", path).json()["pods"]
        (ours,) = (each for each in pods if each["podRef"]["uid"] == plain.vm.uid)
        return sum(each["cpu"]["usageCoreNanoSeconds"] for each in ours["containers"])

    plain.exec("true")
    before = eventually(cpu_ns, "its CPU time")
    plain.let_sleep()
    (container,) = plain.get()["status"]["containerStatuses"]
    task = container["containerID"].rpartition("/")[2]
    cluster.run("ctr", "--namespace=k8s.io", "tasks", "metrics", task)
    assert cpu_ns() >= before
    assert plain.stays(1) == "asleep"


def test_a_running_command_keeps_it_awake(cluster, plain):
    command = (*plain.namespace.command, "exec", "-i", plain.name, "--", "sh", "-c", "echo; cat")
    with cluster.spawn(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as kubectl:
        assert kubectl.stdout.readline()
        assert plain.stays(A_WHILE) == "awake"
    plain.let_sleep()


@pytest.mark.parametrize(
    "job",
    ["while :; do :; done", "exec 3<>/dev/tcp/{}/{}; read -u 3".format(*ECHO)],
    ids=["computing", "waiting for a server"],
)
def test_a_job_in_the_background_keeps_it_awake(plain, job):
    plain.namespace.allow(plain.name, {"cidrs": [f"{ECHO[0]}/32"], "ports": [{"port": ECHO[1]}]})
    plain.sh(f"setsid bash -c '{job}' </dev/null >/dev/null 2>&1 & echo $! >/tmp/job")
    assert plain.stays(A_WHILE) == "awake"
    plain.sh("kill $(cat /tmp/job)")
    plain.let_sleep()


def test_cycles_leak_nothing(plain):
    shim = plain.vm.shim

    def census():
        plain.exec("true")
        plain.let_sleep()
        time.sleep(1)
        files = [path for path in plain.vm.directory.rglob("*") if path.is_file()]
        return {
            "descriptors": len(shim.descriptors()),
            "children": sum(parent(each) == shim.pid for each in plain.node.processes()),
            "files": len(files),
            "disk KiB": sum(each.stat().st_blocks for each in files) // 2,
            "heap KiB": int(status(shim)["RssAnon"].split()[0]),
        }

    first, *_, last = (census() for _ in range(6))
    slack = {"disk KiB": 16 * 1024, "heap KiB": 256}
    assert all(last[key] <= first[key] + slack.get(key, 0) for key in first), (first, last)


def test_a_file_of_a_claim_stays_open_and_deletion_leaves_nothing(cluster, shared_ns):
    name = f"home-{secrets.token_hex(3)}"
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}}
    shared_ns.apply(claim | {"spec": CLAIM})
    script = "exec 3>/data/log; trap 'echo woken >&3' USR1; trap 'echo ended >&3; exit' TERM"
    options = {
        "command": ["sh", "-c", f"{script}; echo begun >&3; while :; do sleep 9999 & wait; done"],
        "container": {"volumeMounts": [{"name": "data", "mountPath": "/data"}]},
        "spec": {
            "terminationGracePeriodSeconds": 600,
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}],
        },
    }
    with sleeper(cluster, shared_ns, **options) as pod:
        pod.let_sleep()
        eventually(lambda: pod.pod_memory() < 1 << 20, "its memory to be freed", timeout=10)
        pod.sh("kill -USR1 1")
        pod.let_sleep()
    shared_ns.wait_until_gone("pod", pod.name, timeout=60)
    pod.vm.wait_until_gone()
    volume = shared_ns.get("pvc", name)["spec"]["volumeName"]
    log = cluster.node.disk / "var/lib/volumes" / volume / "log"
    assert log.read_text().split() == ["begun", "woken", "ended"]
    shared_ns.delete("pvc", name, "--wait=false")


def test_with_an_https_probe_it_stays_awake_and_says_why(cluster, shared_ns):
    late = {"httpGet": {"port": 8443, "scheme": "HTTPS"}, "initialDelaySeconds": 3600}
    with sleeper(cluster, shared_ns, container={"livenessProbe": late}) as pod:
        assert "HTTPS probe" in event(pod, "CannotSleep")
        assert pod.stays(A_WHILE) == "awake"


def test_a_sleep_that_fails_leaves_it_running_and_is_not_retried_at_once(cluster, shared_ns):
    def block_its_draft(pod):
        (pod.vm.directory / "draft").touch()

    with sleeper(cluster, shared_ns, block_its_draft) as pod:
        assert "stays awake" in event(pod, "SleepFailed")
        (pod.vm.directory / "draft").unlink(missing_ok=True)
        assert pod.stays(A_WHILE) == "awake"
        pod.exec("true")


def test_a_sleeper_can_be_forked_and_its_fork_sleeps(cluster, shared_ns, client):
    """The sidecar's probe must pass before the fork's other container exists, and so its VM."""
    spec = {"initContainers": [server() | {"restartPolicy": "Always"}]}
    with sleeper(cluster, shared_ns, spec=spec) as first:
        client.get(first.ip, "/hook")
        first.let_sleep()
        take(shared_ns, first.name, first.name)
        with sleeper(cluster, shared_ns, spec=spec, restore_from=first.name) as child:
            child.let_sleep()
            assert client.get(child.ip, "/hooked") == 200
        shared_ns.delete("sandboxsnapshot", first.name, "--wait=false")
