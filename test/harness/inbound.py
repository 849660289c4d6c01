"""A server with a port for every case (e2e/inbound_server.py), and clients on the node."""

import ctypes
import hashlib
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from devtools.netns import CLONE_NEWNET
from harness.commands import TIMEOUT
from harness.manifests import TOOLS

SERVER = Path(__file__).parents[1] / "e2e/inbound_server.py"
WILDCARD, POD_IP, DUAL_STACK, LOOPBACK, IPV6_ONLY, VACANT = range(7000, 7006)
UNDECLARED, UNDECLARED_LOOPBACK, UNDECLARED_IPV6, UNDECLARED_VACANT = range(7100, 7104)
CONTROL, HTTP_PROBE, TCP_PROBE, GRPC_PROBE, HOOK = range(9000, 9005)


def server(*ports):
    return {
        "name": "server",
        "image": TOOLS,
        "command": ["python3", "-Sc", SERVER.read_text()],
        "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
        "ports": list(ports),
        "startupProbe": probe(tcpSocket={"port": CONTROL}) | {"failureThreshold": TIMEOUT},
    }


def probe(**action):
    return {**action, "periodSeconds": 1, "timeoutSeconds": 20, "failureThreshold": 1}


def probed(name, fields=None, **action):
    container = {"name": name, "image": TOOLS, "command": ["sleep", "infinity"]}
    return container | {"readinessProbe": probe(**action)} | (fields or {})


class Client:
    """Sockets in the node's network namespace, which is where kubelet's are."""

    def __init__(self, node):
        self.netns = node.path("/proc/1/ns/net")

    def open(self, kind):
        def make():
            with self.netns.open() as netns:
                assert ctypes.CDLL(None).setns(netns.fileno(), CLONE_NEWNET) == 0
            return socket.socket(socket.AF_INET, kind)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(make).result()

    @contextmanager
    def connect(self, address, port, kind=socket.SOCK_STREAM, timeout=TIMEOUT):
        with self.open(kind) as connection:
            connection.settimeout(timeout)
            connection.connect((address, port))
            yield connection

    def accepts(self, address, port):
        try:
            with self.connect(address, port):
                return True
        except ConnectionRefusedError:
            return False

    def echo(self, address, port, data=b"hello"):
        """Sends data and a half-close, checks what comes back, and returns our address there."""

        def send():
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)

        with self.connect(address, port) as connection, ThreadPoolExecutor(1) as thread:
            thread.submit(send)
            with connection.makefile("rb") as reply:
                seen_as, rest = reply.readline(), reply.read()
        assert (len(rest), digest(rest)) == (len(data) + 3, digest(data + b"bye"))
        return seen_as.decode().strip()

    def datagram(self, address, port, data=b"hello", timeout=TIMEOUT):
        """Whether it came back. The socket is connected, so it must come from where it went."""
        with self.connect(address, port, socket.SOCK_DGRAM, timeout) as connection:
            connection.send(data)
            try:
                return connection.recv(1 << 16) == data
            except ConnectionRefusedError:
                return False

    def get(self, address, path):
        with self.connect(address, CONTROL) as connection, connection.makefile("rb") as reply:
            connection.sendall(f"GET {path} HTTP/1.1\r\n\r\n".encode())
            return int(reply.readline().split()[1])


def digest(data):
    return hashlib.sha256(data).hexdigest()


@contextmanager
def port_forward(cluster, pod, port):
    """Gives the port on the node's loopback."""
    command = (*pod.namespace.command, "port-forward", "--address=127.0.0.1", pod.name, f":{port}")
    with cluster.spawn(*command, stdout=subprocess.PIPE, text=True) as kubectl:
        try:
            yield int(re.search(r"127\.0\.0\.1:(\d+)", kubectl.stdout.readline())[1])
        finally:
            kubectl.terminate()


def forwarded_echo(cluster, client, pod, port, data):
    """Without a half-close, which containerd follows with a whole one a second later."""
    with (
        port_forward(cluster, pod, port) as local,
        client.connect("127.0.0.1", local) as connection,
        connection.makefile("rb") as reply,
        ThreadPoolExecutor(1) as thread,
    ):
        thread.submit(connection.sendall, data)
        return reply.readline().decode().strip(), digest(reply.read(len(data)))
