"""The gateway, reached from this process through a port of its loopback."""

import contextlib
import hashlib
import http.client
import json
import os
import secrets
import signal
import socket
import ssl
import subprocess
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

from devtools.cluster import install, layout
from devtools.paths import BUILD
from harness.commands import TIMEOUT, eventually
from harness.inbound import Client
from harness.lines import secret_files

PROGRAM = BUILD / "bin/sunaba-gateway"
PREVIEW_DOMAIN = layout.PREVIEW_DOMAIN
CA = layout.ORIGIN_CA.cert


def sandbox_id(sandbox):
    tag = hashlib.sha256(sandbox["metadata"]["namespace"].encode()).hexdigest()[:8]
    return tag + sandbox["metadata"]["uid"].replace("-", "")


def as_key(token):
    return "e2b_" + token.encode().hex()


@dataclass(frozen=True)
class Account:
    """A service account. `key` is its API key, which lasts as long as the Secret `name`."""

    name: str
    token: str

    @property
    def key(self):
        return as_key(self.token)


def account(ns, rules=None):
    """A new one with the role sunaba-user in the namespace, or with just those rules."""
    name = f"user-{secrets.token_hex(3)}"
    rbac, named = "rbac.authorization.k8s.io", {"metadata": {"name": name}}
    role = {"kind": "ClusterRole", "name": "sunaba-user"}
    objects = [{"apiVersion": "v1", "kind": kind, **named} for kind in ("ServiceAccount", "Secret")]
    if rules is not None:
        role = {"kind": "Role", "name": name}
        objects.append({"apiVersion": f"{rbac}/v1", "kind": "Role", **named, "rules": rules})
    binding = {
        "roleRef": {"apiGroup": rbac, **role},
        "subjects": [{"kind": "ServiceAccount", "name": name}],
    }
    ns.apply(*objects, {"apiVersion": f"{rbac}/v1", "kind": "RoleBinding", **named, **binding})
    bound = ("--bound-object-kind=Secret", f"--bound-object-name={name}", "--duration=6h")
    return Account(name, ns.kubectl("create", "token", name, *bound).stdout.strip())


@dataclass(frozen=True)
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode(errors="replace")

    def json(self):
        return json.loads(self.body)


def _copy(source, sink):
    try:
        while data := source.recv(1 << 18):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        for each in (source, sink):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


class Gateway:
    """`address` is in the cluster's network, and `url` on this process's loopback."""

    def __init__(self, stack, cluster, address, pid):
        self.cluster, self.address, self.pid = cluster, address, pid
        self.context = ssl.create_default_context(cafile=CA)
        self.listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=512))
        stack.callback(self.listener.shutdown, socket.SHUT_RDWR)
        self.port = self.listener.getsockname()[1]
        self.url = f"https://127.0.0.1:{self.port}"
        threading.Thread(target=self.accept, args=[self.listener], daemon=True).start()

    def accept(self, listener):
        """Carries its connections to the gateway, until it is shut down."""
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(
                    target=self._relay, args=listener.accept()[:1], daemon=True
                ).start()

    def _relay(self, near):
        with contextlib.suppress(OSError), near, self.dial(timeout=None) as far:
            near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=_copy, args=(far, near), daemon=True)
            back.start()
            _copy(near, far)
            back.join()

    def dial(self, timeout=TIMEOUT):
        """A TCP connection straight to it."""
        raw = Client(self.cluster.node).open(socket.SOCK_STREAM)
        try:
            raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            raw.settimeout(timeout)
            raw.connect(self.address)
        except OSError:
            raw.close()
            raise
        return raw

    def connect(self, host="localhost", timeout=TIMEOUT):
        """The same under TLS, verified for that name."""
        return self.context.wrap_socket(self.dial(timeout), server_hostname=host)

    def http(self, host="localhost"):
        connection = http.client.HTTPConnection(host)
        connection.sock = self.connect(host)
        return connection

    def request(self, method, path, key=None, body=None, headers=None, host="localhost"):
        """A body that is a dict or a list goes as JSON."""
        headers = ({"X-API-KEY": key} if key else {}) | (headers or {})
        if isinstance(body, dict | list):
            body, headers = json.dumps(body), {"Content-Type": "application/json"} | headers
        with contextlib.closing(self.http(host)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())

    def sdk(self, key):
        """Options for the Python SDK's calls."""
        os.environ["SSL_CERT_FILE"] = str(CA)
        return {"api_key": key, "api_url": self.url, "sandbox_url": self.url, "domain": "invalid"}

    def environment(self, key):
        """The same for either SDK in another process."""
        options = {f"E2B_{name.upper()}": value for name, value in self.sdk(key).items()}
        return options | {"SSL_CERT_FILE": str(CA), "NODE_EXTRA_CA_CERTS": str(CA)}

    def proc(self, name):
        """A file of its process under /proc."""
        return self.cluster.node.path(f"/proc/{self.pid}/{name}")

    def descriptors(self):
        return len(list(self.proc("fd").iterdir()))


def _pid(cluster, argument):
    """Of the gateway whose command line ends so, as the node sees it."""
    for path in cluster.node.path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            argv = path.read_text().split("\0")[:-1]
            if argv and argv[0].endswith(PROGRAM.name) and argv[-1] == argument:
                return int(path.parent.name)
    return None


def installed(stack, cluster):
    """The one that runs in the cluster, by way of its Service."""
    address = cluster.system.get("service", PROGRAM.name)["spec"]["clusterIP"]
    return Gateway(stack, cluster, (address, 443), _pid(cluster, f"/usr/bin/{PROGRAM.name}"))


def _stop(process, log):
    """Fails the test if it had crashed, or if a sanitizer that it was built with has spoken."""
    status = process.poll()
    process.terminate()
    process.wait()
    text = log.read_text()
    assert status in (None, 0, -signal.SIGINT, -signal.SIGKILL), text
    assert "Sanitizer" not in text, text


def replica(stack, cluster, *flags, wrapper=()):
    """One more, of this checkout's build, as a process on the node. It has `process` and `log`."""
    home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    token = cluster.system.kubectl("create", "token", PROGRAM.name, "--duration=6h").stdout.strip()
    config = cluster.kubectl("config", "view", "--minify", "--flatten", "--output=json").json()
    config["users"][0]["user"] = {"token": token}
    (home / "kubeconfig").write_text(json.dumps(config))
    with Client(cluster.node).open(socket.SOCK_STREAM) as spare:
        spare.bind(("", 0))
        port = spare.getsockname()[1]

    process = cluster.spawn(
        *wrapper,
        PROGRAM,
        f"--kubeconfig={home / 'kubeconfig'}",
        f"--identity={secret_files(cluster.system, 'sunaba-gateway-identity', home / 'identity')}",
        f"--tls={secret_files(cluster.system, install.GATEWAY_TLS, home / 'tls')}",
        f"--preview-domain={PREVIEW_DOMAIN}",
        *flags,
        f"--port={port}",
        stdin=subprocess.DEVNULL,
        stderr=stack.enter_context((home / "log").open("w")),
    )
    stack.callback(_stop, process, home / "log")

    def has_spoken():
        said = (home / "log").read_text()
        assert "serves on port" in said or process.poll() is not None, said
        return True

    eventually(has_spoken, "the gateway", pause=0.05)
    assert process.poll() is None, (home / "log").read_text()
    gateway = Gateway(stack, cluster, (layout.NODE.address, port), _pid(cluster, f"--port={port}"))
    gateway.process, gateway.log = process, home / "log"
    return gateway
