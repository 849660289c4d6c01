"""The way from the gateway to the guest. The tests play the gateway."""

import contextlib
import json
import os
import secrets
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from devtools import x509
from harness import eventually, manifests
from harness.commands import spawn
from harness.lines import (
    ASK,
    DATA,
    MAX_DATA,
    SESSION,
    Frames,
    PlayedGateway,
    frame,
    message,
    node_name,
    secret_files,
    target_of,
)
from harness.snapshots import suspend
from harness.vm import Vm, vmm_of

GATEWAY = "sunaba-gateway.sunaba-system.svc"
ECHO, DEAF, BRIEF, VACANT = range(7000, 7004)
SERVERS = f"""
nc -ll -p {ECHO} -e cat &
nc -ll -p {DEAF} -e sleep 600 &
nc -ll -p {BRIEF} -e head -c 300000 /dev/zero &
exec sleep infinity
"""
CHECK = {"about": "egress-check", "url": "https://api.example.test/"}
SESSIONS_PER_POD = 128


@pytest.fixture(scope="module")
def gateway(cluster, tmp_path_factory):
    return PlayedGateway(cluster, tmp_path_factory.mktemp("identity"))


@contextlib.contextmanager
def running(namespace, profile=None, **options):
    name = f"lines-{secrets.token_hex(3)}"
    try:
        if profile:
            namespace.apply(manifests.profile(name, **profile))
            namespace.wait_for("sandboxprofile", name, "Ready")
        yield namespace.sandbox(name, **({"command": ["sh", "-c", SERVERS]} | options))
    finally:
        namespace.delete("sandbox,sandboxprofile", name, "--ignore-not-found", "--wait=false")


@pytest.fixture(scope="module")
def box(shared_ns):
    settings = {"env": [{"name": "OWN", "value": "own"}], "workingDir": "/tmp"}
    with running(shared_ns, container=settings) as pod:
        yield pod


@pytest.fixture(scope="module")
def target(box):
    return target_of(box)


def first(line):
    with line:
        return line.receive()


def echoed(gateway, target, data=b"hello"):
    with gateway.open(target, "port", data, port=ECHO) as line:
        assert line.receive()["type"] == "opened"
        return line.input.read(len(data))


def test_a_session_is_like_an_exec(gateway, box, target):
    script = "id; pwd; env | sort; grep -E '^(Cap|NoNewPrivs|Seccomp)' /proc/self/status; ulimit -a"
    last, output = gateway.run(target, "sh", "-c", script)
    assert (last["type"], last["status"]) == ("done", 0)
    assert "OWN=own" in output
    assert output == box.exec("sh", "-c", script).stdout


def test_a_port_is_relayed_or_refused(gateway, target):
    assert echoed(gateway, target) == b"hello"
    assert first(gateway.open(target, "port", port=VACANT))["code"] == "ECONNREFUSED"


def test_only_the_pods_own_namespace_reaches_it(gateway, target):
    foreign, unknown = target | {"namespace": "default"}, target | {"uid": "no-such-pod"}
    for service in ("session", "port", "ask"):
        fields = {"container": "main", "port": ECHO, "question": CHECK}
        refusal = first(gateway.open(foreign, service, **fields))
        assert refusal["code"] == "EHOSTDOWN"
        assert refusal == first(gateway.open(unknown, service, **fields))
    assert first(gateway.session(target, "usage", container="other"))["code"] == "EHOSTDOWN"


def test_a_question_has_the_same_answer_on_both_paths(gateway, box, target):
    with gateway.open(target, "ask", question=CHECK) as line:
        assert line.receive()["type"] == "opened"
        answer = line.receive()
        assert line.receive() is None
    assert (answer.pop("type"), answer["verdict"]) == ("done", "deny")
    assert box.exec(ASK, json.dumps(CHECK)).json() == answer

    failure = box.exec(ASK, "{", check=False)
    assert (failure.status, failure.json()["code"]) == (1, "EINVAL")
    assert failure.json()["message"] in failure.stderr


@pytest.mark.slow
def test_only_the_gateways_certificate_is_accepted(cluster, gateway, target, tmp_path):
    link = secret_files(cluster.system, "sunaba-link-ca", tmp_path / "link")
    ours, other = x509.KeyPair(link / "tls"), x509.KeyPair(tmp_path / "other")
    x509.create_ca(other, "Sunaba link CA")

    def issued(ca, name, usage):
        pair = x509.KeyPair(tmp_path / secrets.token_hex(4))
        command = [
            "openssl",
            "req",
            "-x509",
            "-config",
            "/dev/null",
            "-newkey",
            "ed25519",
            "-noenc",
        ]
        command += ["-subj", f"/CN={GATEWAY}", "-CA", ca.cert, "-CAkey", ca.key]
        command += ["-addext", f"subjectAltName=DNS:{name}"] if name else []
        command += ["-addext", f"extendedKeyUsage={usage}"] if usage else []
        command += ["-addext", "basicConstraints=CA:FALSE", "-keyout", pair.key, "-out", pair.cert]
        subprocess.run(command, check=True, capture_output=True)
        return pair.cert, pair.key

    def is_served(identity):
        with gateway.dial(identity) as line, contextlib.suppress(ssl.SSLError, ConnectionError):
            line.tls.sendall(message("open", service="port", port=ECHO, **target))
            return line.receive() is not None
        return False

    assert is_served(issued(ours, GATEWAY, "clientAuth"))
    assert not is_served(())
    assert not is_served(issued(other, GATEWAY, "clientAuth"))
    for name, usage in [
        (GATEWAY, "serverAuth"),
        (GATEWAY, None),
        (None, "clientAuth"),
        ("*.sunaba-system.svc", "clientAuth"),
        ("sunaba-controller.sunaba-system.svc", "serverAuth,clientAuth"),
        (node_name(cluster.node.name), "serverAuth,clientAuth"),
    ]:
        assert not is_served(issued(ours, name, usage)), (name, usage)


@pytest.mark.slow
def test_a_silent_peer_is_dropped(gateway):
    with gateway.connect() as stranger, gateway.dial() as mute:
        assert stranger.recv(1) == b""
        assert mute.receive() is None


@pytest.mark.slow
def test_much_data_passes_whole_in_both_directions(gateway, target):
    data = os.urandom(8 << 20)
    pieces = [frame(DATA, data[at : at + MAX_DATA]) for at in range(0, len(data), MAX_DATA)]
    with gateway.session(target, "write", path="/tmp/much") as line:
        line.tls.sendall(b"".join(pieces) + frame(DATA, b""))
        assert line.until()["type"] == "done"
    with gateway.session(target, "read", path="/tmp/much") as line:
        time.sleep(1)  # so that every buffer on the way fills
        assert line.until()["type"] == "done"
        assert line.data == data


@pytest.mark.slow
def test_last_bytes_reach_a_client_that_is_still_sending(gateway, target):
    with gateway.session(target, "write", path="/proc/none/file") as line:
        line.tls.sendall(frame(DATA, bytes(MAX_DATA)) * 64)
        assert line.until()["type"] == "failed"
        assert line.receive() is None
    with gateway.open(target, "port", port=BRIEF) as line:
        assert line.receive()["type"] == "opened"
        time.sleep(1)
        assert line.input.read() == bytes(300000)


def holdings(cluster, box, vm, client_ports=()):
    """The shim's sockets, the node's connections from those ports, and the guest's processes."""
    found = {each for each in vm.shim.descriptors() if each.startswith("socket:")}
    table = (cluster.node.daemon("sunaba-node").proc / "net/tcp6").read_text()
    for row in map(str.split, table.splitlines()[1:]):
        if int(row[2][-4:], 16) in client_ports and row[9] != "0":
            found.add(f"the node's connection from {row[2]}")
    # The deaf server's children do not notice that their client has gone.
    processes = box.exec("ps", "-o", "pid,args").stdout.splitlines()
    return found | {each for each in processes if not each.endswith(("pid,args", "sleep 600"))}


@pytest.mark.slow
@pytest.mark.parametrize("way", ["close", "reset", "at once", "input blocked", "output blocked"])
def test_a_client_that_goes_leaves_nothing(cluster, gateway, box, target, way):
    vm = Vm(cluster.node, box)
    before, ports = holdings(cluster, box, vm), set()
    argv = ["yes"] if way == "output blocked" else ["sleep", "1000"]
    for _ in range(2):
        session = gateway.session(target, "start", argv=argv, bound=True, input=True)
        port = gateway.open(target, "port", port=DEAF if way == "input blocked" else ECHO)
        lines = [port, session]
        if way != "at once":
            pid = session.until("started")["pid"]
            assert port.receive()["type"] == "opened"
        if way == "input blocked":
            lines.insert(0, gateway.session(target, "input", pid=pid))
            assert lines[0].fill(frame(DATA, bytes(MAX_DATA))) < 500
        if way.endswith("blocked"):
            assert port.fill(bytes(MAX_DATA)) < 500
        for line in lines:
            ports.add(line.tls.getsockname()[1])
            line.close() if way in ("close", "at once") else line.reset()

    def is_as_before():
        left = holdings(cluster, box, vm, ports) - before
        assert not left, left
        return True

    eventually(is_as_before, "all to be released", timeout=60, pause=1)


@pytest.mark.slow
def test_sessions_are_limited_apart_from_ports(gateway, target):
    with contextlib.ExitStack() as stack:
        # With no request, so that each costs the guest little.
        lines = [
            stack.enter_context(gateway.open(target, "session", container="main"))
            for _ in range(SESSIONS_PER_POD)
        ]
        assert {line.receive()["type"] for line in lines} == {"opened"}
        assert first(gateway.session(target, "usage"))["code"] == "EAGAIN"
        assert echoed(gateway, target) == b"hello"
    eventually(lambda: gateway.run(target, "true")[0]["type"] == "done", "room for a session")


@pytest.mark.slow
def test_a_burst_of_sessions_is_served(gateway, target):
    with ThreadPoolExecutor(32) as threads:
        outputs = threads.map(lambda n: gateway.run(target, "echo", str(n))[1], range(64))
        assert list(outputs) == [f"{n}\n" for n in range(64)]


@pytest.mark.slow
def test_the_timeout_holds_for_each_command_and_not_for_the_session(gateway, shared_ns):
    with running(shared_ns, {"commandTimeout": "2s"}) as pod:
        target = target_of(pod)
        with gateway.session(target, "watch", path="/tmp") as watch:
            assert watch.until("watching")["type"] == "watching"
            assert gateway.run(target, "sleep", "60", timeoutMs=60_000)[0]["timedOut"]

            argv = ["exec", "--stdin", pod.name, "--", SESSION, "--max-ms=60000"]
            with kubectl_stream(pod, *argv) as client:
                time.sleep(4)
                client.stdin.write(message("start", argv=["sleep", "30"]))
                client.stdin.flush()
                assert Frames(client.stdout).until()["timedOut"]

            pod.exec("touch", "/tmp/late")
            assert watch.until("event")["name"] == "late"


@contextlib.contextmanager
def kubectl_stream(pod, *argv):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with spawn("kubectl", "-n", pod.namespace.name, *argv, **pipes) as client:
        yield client


@pytest.mark.slow
def test_a_sleeper_wakes_for_a_line_but_not_for_a_question(cluster, gateway, shared_ns):
    with running(shared_ns, {"sleep": {"after": "3s"}}) as pod:
        target, shim = target_of(pod), Vm(cluster.node, pod).shim

        def let_sleep():
            eventually(lambda: not vmm_of(cluster.node, shim), "it to sleep", timeout=90)

        let_sleep()
        assert pod.exec(ASK, json.dumps(CHECK)).json()["verdict"] == "deny"
        assert first(gateway.open(target, "ask", question=CHECK))["type"] == "opened"
        time.sleep(1)
        assert not vmm_of(cluster.node, shim)

        with gateway.session(target, "watch", path="/tmp") as line:
            assert line.until("watching")["type"] == "watching"
            vmm = vmm_of(cluster.node, shim)
            time.sleep(10)
            assert vmm and vmm_of(cluster.node, shim) == vmm
        let_sleep()
        assert echoed(gateway, target) == b"hello"


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["the VM's death", "a suspension"])
def test_a_session_is_told_of_its_sandboxs_end(cluster, gateway, shared_ns, cause):
    with running(shared_ns, {"save": {"onSuspend": True}}) as pod:
        target = target_of(pod)
        with gateway.session(target, "start", argv=["sleep", "1000"]) as line:
            assert line.until("started")["type"] == "started"
            if cause == "a suspension":
                suspend(shared_ns, pod.name)
            else:
                Vm(cluster.node, pod).vmm.send()
            assert line.until()["code"] == "EHOSTDOWN"
            assert line.receive() is None


@pytest.mark.slow
def test_a_restart_of_the_node_daemon_ends_lines_and_spares_commands(cluster, gateway, target):
    def pids():
        with gateway.session(target, "commands") as line:
            assert line.receive()["type"] == "opened"
            return {each["pid"] for each in iter(line.receive, None) if each["type"] == "command"}

    with (
        gateway.session(target, "start", argv=["sleep", "1000"]) as free,
        gateway.session(target, "start", argv=["sleep", "1000"], bound=True) as bound,
        gateway.open(target, "port", port=ECHO) as port,
    ):
        spared, killed = (line.until("started")["pid"] for line in (free, bound))
        assert port.receive()["type"] == "opened"
        cluster.node.crash("sunaba-node")
        with contextlib.suppress(ConnectionError):
            assert free.receive() is None
        assert port.was_reset(), "a close would pass for the end of the port's bytes"
    cluster.node.wait_for_daemons()
    gateway.find_node()
    assert pids() & {spared, killed} == {spared}
    assert echoed(gateway, target) == b"hello"
