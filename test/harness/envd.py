"""A Sandbox as E2B's Python SDK sees it, and the SDK's calls into it made by hand."""

import json
import struct
from contextlib import contextmanager
from dataclasses import dataclass

import e2b

from harness import eventually, manifests
from harness.gateway import Gateway, account, sandbox_id
from harness.namespace import Pod

HOUR = 3600


def envelope(message):
    text = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(text)) + text


def read_envelope(stream):
    """Returns whether it ends the stream, and its message."""
    flags, length = struct.unpack(">BI", stream.read(5))
    return flags == 2, json.loads(stream.read(length))


@dataclass
class Subject:
    gateway: Gateway
    key: str
    id: str
    pod: Pod

    def connect(self, gateway=None, kind=e2b.Sandbox):
        return kind.connect(self.id, timeout=HOUR, **(gateway or self.gateway).sdk(self.key))

    def request(self, method, path, body=None, headers=None):
        headers = {"E2b-Sandbox-Id": self.id} | (headers or {})
        return self.gateway.request(method, path, self.key, body, headers)

    def begin(self, method, path, body=b"", headers=None, gateway=None):
        """Sends a head and the start of a body, and returns the connection."""
        headers = {"Content-Length": len(body)} | (headers or {})
        connection = (gateway or self.gateway).http()
        connection.putrequest(method, path)
        for field in ({"X-API-KEY": self.key, "E2b-Sandbox-Id": self.id} | headers).items():
            connection.putheader(*field)
        connection.endheaders(body)
        return connection

    def stream(self, path, message, headers=None, gateway=None):
        headers = {"Content-Type": "application/connect+json"} | (headers or {})
        return self.begin("POST", path, envelope(message), headers, gateway)

    def processes(self):
        """How many live in the container's cgroup. The agent's helpers are there too."""
        return len(self.pod.exec("cat", "/sys/fs/cgroup/cgroup.procs").stdout.split())

    def wait_for_processes(self, count):
        eventually(lambda: self.processes() == count, f"{count} processes", timeout=30)


@contextmanager
def subject(gateway, ns, name, image=manifests.TOOLS, **options):
    pod = ns.sandbox(name, image=image, **options)
    try:
        yield Subject(gateway, account(ns).key, sandbox_id(ns.get("sandbox", name)), pod)
    finally:
        ns.delete("sandbox", name, "--wait=false", "--ignore-not-found")


def peak_memory_kib(gateway):
    return int(gateway.proc("status").read_text().partition("VmHWM:")[2].split()[0])
