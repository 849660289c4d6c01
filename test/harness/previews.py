"""A sandbox's ports as their viewers meet them, and the server e2e/preview_server.py."""

import contextlib
import os
import struct
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from harness.commands import eventually
from harness.gateway import PREVIEW_DOMAIN, account, sandbox_id
from harness.manifests import TOOLS

SERVER = Path(__file__).parents[1] / "e2e/preview_server.py"
PORT, SIBLING, PUBLIC, VACANT = range(8000, 8004)
COOKIE = "__Host-sunaba-link"


def raw(text, path="/", **more):
    """The target at which the server answers with just that text."""
    return f"{path}?{urlencode({'raw': text.encode().hex(), **more})}"


def document(body, *fields, kind="text/html", path="/"):
    head = ["HTTP/1.1 200 OK", f"Content-Type: {kind}", *fields]
    return raw("\r\n".join([*head, "", body]), path)


class Previews:
    """Those of one sandbox, and a user with all rights to it."""

    def __init__(self, gateway, pod, user=None):
        self.gateway, self.pod = gateway, pod
        self.user = user or account(pod.namespace)
        self.id = sandbox_id(pod.namespace.get("sandbox", pod.name))

    def host(self, port=PORT):
        return f"{port}-{self.id}.{PREVIEW_DOMAIN}"

    def call(self, method, path, body=None, user=None):
        path = f"/sunaba/v1/sandboxes/{self.id}/{path}"
        return self.gateway.request(method, path, (user or self.user).key, body)

    def link(self, port=PORT, **body):
        made = self.call("POST", f"ports/{port}/links", body)
        assert made.status == 201, made.text
        return made.json()["url"]

    def signature(self, port=PORT, **body):
        return urlsplit(self.link(port, **body)).query.removeprefix("sunaba-link=")

    def cookie(self, port=PORT, **body):
        return {"Cookie": f"{COOKIE}={self.signature(port, **body)}"}

    def set_public(self, port, public=True):
        answer = self.call("PUT", f"ports/{port}", {"public": public})
        assert answer.status == 200, answer.text

    def get(self, target="/", headers=None, port=PORT, method="GET", body=None):
        return self.gateway.request(method, target, None, body, headers, self.host(port))

    def send(self, target, headers, port=PORT, method="GET"):
        """Sends a head, and returns the connection."""
        return send_head(self.gateway, self.host(port), f"{method} {target}", headers)

    def state(self):
        return self.get("/state", self.cookie(SIBLING), SIBLING).json()


@contextlib.contextmanager
def serving(gateway, ns, name):
    try:
        pod = ns.sandbox(name, image=TOOLS, command=["python3", "-Sc", SERVER.read_text()])
        eventually(lambda: "listening" in pod.logs(), "the server")
        yield Previews(gateway, pod)
    finally:
        ns.delete("sandbox", name, "--wait=false", "--ignore-not-found")


def send_head(gateway, host, start, headers):
    connection = gateway.connect(host)
    lines = [f"{start} HTTP/1.1", f"Host: {host}", *(f"{k}: {v}" for k, v in headers.items())]
    connection.sendall("\r\n".join([*lines, "", ""]).encode())
    return connection


def read_until(connection, marker):
    """Reads no further."""
    seen = b""
    while not seen.endswith(marker):
        byte = connection.recv(1)
        assert byte, seen
        seen += byte
    return seen


def read_to_end(connection):
    seen = b""
    with contextlib.suppress(ConnectionResetError):
        while piece := connection.recv(1 << 16):
            seen += piece
    return seen


class WebSocket:
    """A client that a test drives frame by frame."""

    TEXT, BINARY, CLOSE = 1, 2, 8

    def __init__(self, gateway, host, target, headers):
        handshake = {
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": "A" * 22 + "==",
        }
        self.connection = send_head(gateway, host, f"GET {target}", handshake | headers)
        self.head = read_until(self.connection, b"\r\n\r\n").decode()
        self.status = int(self.head.split()[1])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.connection.close()

    def send(self, data, kind=BINARY):
        size = bytes([0x80 | len(data)]) if len(data) < 126 else struct.pack("!BH", 0xFE, len(data))
        mask = os.urandom(4)
        masked = bytes(byte ^ mask[i % 4] for i, byte in enumerate(data))
        self.connection.sendall(bytes([0x80 | kind]) + size + mask + masked)

    def _read(self, count):
        data = b""
        while len(data) < count:
            piece = self.connection.recv(count - len(data))
            assert piece, "the WebSocket has ended"
            data += piece
        return data

    def receive(self):
        """The next frame's kind and payload."""
        first, size = self._read(2)
        if size >= 126:
            size = int.from_bytes(self._read(2 if size == 126 else 8))
        return first & 0xF, self._read(size)
