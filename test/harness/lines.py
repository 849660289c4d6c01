"""Plays the gateway towards a node, with the identity that the controller has made for it."""

import base64
import contextlib
import hashlib
import json
import select
import socket
import ssl
import struct

from harness.commands import TIMEOUT
from harness.inbound import Client

PORT = 8444
SESSION = "/dev/.sunaba/session"
ASK = "/dev/.sunaba/ask"
MESSAGE, DATA, ERRORS = range(3)
MAX_DATA = 1 << 16


def frame(kind, payload):
    return struct.pack(">I", kind << 24 | len(payload)) + payload


def message(kind, **fields):
    return frame(MESSAGE, json.dumps({"type": kind, "version": 1, **fields}).encode())


def node_name(node):
    return hashlib.sha256(node.encode()).hexdigest()[:32] + ".node.sunaba.internal"


def secret_files(namespace, name, directory):
    """Writes each key of a Secret to a file."""
    directory.mkdir(exist_ok=True)
    for key, value in namespace.get("secret", name)["data"].items():
        (directory / key).write_bytes(base64.b64decode(value))
    return directory


class Frames:
    """Reads a session's frames from a binary file."""

    def __init__(self, file):
        self.input = file
        self.data = b""

    def receive(self):
        """The next message, or None at the end. Any data before it is added to `data`."""
        while header := self.input.read(4):
            payload = self.input.read(int.from_bytes(header[1:], "big"))
            if header[0] == MESSAGE:
                return json.loads(payload)
            self.data += payload
        return None

    def until(self, *kinds):
        """The next message of those kinds, or the last one."""
        while (found := self.receive()) and found["type"] not in (*kinds, "done", "failed"):
            pass
        assert found, f"the stream ended with no last message, after {self.data[-200:]!r}"
        return found


class Line(Frames):
    def __init__(self, tls):
        super().__init__(tls.makefile("rb"))
        self.tls = tls

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.input.close()
        self.tls.close()

    def reset(self):
        """Closes at once, even if much is still unsent."""
        self.tls.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def was_reset(self):
        """Waits for the peer's end, and tells which kind it was."""
        ending = select.poll()
        ending.register(self.tls, select.POLLRDHUP)
        return any(events & select.POLLHUP for _, events in ending.poll(TIMEOUT * 1000))

    def fill(self, piece):
        """Sends that over and over, until nothing more is taken. Returns how many went."""
        self.tls.settimeout(2)
        count = 0
        with contextlib.suppress(TimeoutError):
            while count < 10_000:
                self.tls.sendall(piece)
                count += 1
        self.tls.settimeout(TIMEOUT)
        return count


class PlayedGateway:
    def __init__(self, cluster, directory):
        self.cluster = cluster
        self.files = secret_files(cluster.system, "sunaba-gateway-identity", directory)
        self.client = Client(cluster.node)
        self.find_node()

    def find_node(self):
        here = f"--field-selector=spec.nodeName={self.cluster.node.name}"
        (pod,) = self.cluster.system.list("pods", here, "-lapp.kubernetes.io/name=sunaba-node")
        self.address = pod["status"]["podIP"]

    def connect(self):
        connection = self.client.open(socket.SOCK_STREAM)
        connection.settimeout(TIMEOUT)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.connect((self.address, PORT))
        return connection

    def dial(self, identity=None):
        """The identity is a certificate's file and its key's, or empty for none."""
        context = ssl.create_default_context(cafile=self.files / "ca.crt")
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        if identity is None:
            identity = self.files / "tls.crt", self.files / "tls.key"
        if identity:
            context.load_cert_chain(*identity)
        name = node_name(self.cluster.node.name)
        return Line(context.wrap_socket(self.connect(), server_hostname=name))

    def open(self, target, service, then=b"", **fields):
        """`target` has a `uid` and a `namespace`. It does not wait for the answer."""
        line = self.dial()
        line.tls.sendall(
            message("open", service=service, caller="tests", **target, **fields) + then
        )
        return line

    def session(self, target, operation, container="main", **fields):
        return self.open(target, "session", message(operation, **fields), container=container)

    def run(self, target, *argv, **fields):
        """The last message, and the output."""
        with self.session(target, "start", argv=argv, **fields) as line:
            return line.until(), line.data.decode()


def target_of(pod):
    return {"uid": pod.uid, "namespace": pod.namespace.name}
