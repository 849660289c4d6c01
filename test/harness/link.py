"""Plays a node towards the deployed controller, so that a test sees plans and needs no VM."""

import contextlib
import functools
import json
import secrets
import socket
import ssl
import time

from devtools.plane.node import AUDIENCE, HEADER, SERVER_NAME
from harness import manifests


@functools.cache
def link_endpoint(cluster):
    service = cluster.system.get("service", "sunaba-controller")
    bundle = cluster.system.get("configmap", "sunaba-link-ca")
    return service["spec"]["clusterIP"], bundle["data"]["ca.crt"]


class Link:
    """A connection to the controller, relayed from inside the cluster's network."""

    def __init__(self, cluster):
        address, ca = link_endpoint(cluster)
        ours, theirs = socket.socketpair()
        with theirs:
            self.relay = cluster.spawn("busybox", "nc", address, 8443, stdin=theirs, stdout=theirs)
        self._secure(ours, ca)

    def _secure(self, sock, ca):
        context = ssl.create_default_context(cadata=ca)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        sock.settimeout(25)
        self.tls = context.wrap_socket(sock, server_hostname=SERVER_NAME)
        self.input = self.tls.makefile("rb")
        self.seen = []

    def close(self):
        self.input.close()
        self.tls.close()
        self.relay.terminate()
        self.relay.wait()

    def send(self, kind, **fields):
        body = json.dumps({"type": kind, **fields}).encode()
        self.tls.sendall(HEADER.pack(len(body), 1, 0) + body)

    def receive(self):
        """The next message, or None once the controller has closed the connection."""
        with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
            if header := self.input.read(HEADER.size):
                self.seen.append(json.loads(self.input.read(HEADER.unpack(header)[0])))
                return self.seen[-1]
        return None

    def until(self, kind):
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            message = self.receive()
            assert message, f"the link closed before a {kind} message"
            if message["type"] == kind:
                return message
            if message["type"] == "ping":
                self.send("ping")
        raise AssertionError(f"no {kind} message came")

    def hello(self, token, **fields):
        self.send("hello", id=1, token=token, **fields)
        return self.until("reply")

    def plan(self):
        return self.until("plan")["plan"]

    def first(self, kind):
        """The first message of that kind that has come."""
        return next(each for each in self.seen if each["type"] == kind)

    def acknowledge(self, plan):
        self.send("applied", uid=plan["uid"], generation=plan["generation"])


class ReplicaLink(Link):
    """A connection to one replica on the private control plane."""

    def __init__(self, plane, replica):
        ca = plane.system.get("configmap", "sunaba-link-ca")["data"]["ca.crt"]
        self._secure(plane.dial(replica.link_port), ca)

    def close(self):
        self.input.close()
        self.tls.close()


class PlayedNode:
    """A Node with no kubelet, which the scheduler leaves alone."""

    def __init__(self, cluster, stack):
        self.cluster, self.stack = cluster, stack
        self.name = f"played-{secrets.token_hex(3)}"
        spec = {"taints": [{"key": "sunaba.test/played", "effect": "NoSchedule"}]}
        metadata = {"name": self.name}
        cluster.apply({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec})
        stack.callback(cluster.delete, "node", self.name)

    def token(self, account="sunaba-node", audience=AUDIENCE, bound=True):
        flags = [f"--audience={audience}"] if audience else []
        if bound:
            flags += ["--bound-object-kind=Node", f"--bound-object-name={self.name}"]
        return self.cluster.system.kubectl("create", "token", account, *flags).stdout.strip()

    def dial(self):
        return self.stack.enter_context(contextlib.closing(Link(self.cluster)))

    def join(self):
        link = self.dial()
        assert link.hello(self.token()).get("node") == self.name
        link.until("synced")
        return link

    def sandbox(self, name="box", **options):
        spec = {"nodeName": self.name, "terminationGracePeriodSeconds": 0}
        return manifests.sandbox(name, spec=spec | options.pop("spec", {}), **options)
