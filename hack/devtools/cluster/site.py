"""A host of the mock internet that a test or a benchmark serves from its own process.

    with site.of("token.example.test") as host:
        host.serve(lambda request: (200, {}, {"access_token": "..."}))
        ...
        assert host.requests[0].headers["Authorization"] == ...

What it sees stays in memory, so a credential that arrives is in no file.
"""

import ctypes
import email
import itertools
import json
import os
import socketserver
import ssl
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from email.message import Message
from ipaddress import ip_network
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from devtools import x509
from devtools.cluster import lifecycle
from devtools.cluster.inner.internet import NAMESPACE
from devtools.cluster.layout import LOGS, ORIGIN_CA
from devtools.mocks import HOSTS, NETWORK, origin
from devtools.mocks.listener import Listener
from devtools.netns import CLONE_NEWNET

T = TypeVar("T")
# A status, headers and a body: bytes, a dict or list to send as JSON, or an iterator of chunks.
Reply = tuple[int, dict[str, Any], bytes | dict[str, Any] | list[Any] | Iterator[bytes]]

_spare_addresses = itertools.cycle(map(str, list(ip_network(NETWORK))[128:250]))


@dataclass(frozen=True)
class Request:
    client: str
    method: str
    target: str
    headers: Message
    body: bytes
    secure: bool


class Site(ExitStack):
    def __init__(self, namespace: Path, host: str, address: str) -> None:
        super().__init__()
        self.namespace, self.host, self.address = namespace, host, address
        self.requests: list[Request] = []
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.keys = x509.KeyPair(self.directory / "site")
        x509.issue(self.keys, ORIGIN_CA, "/CN=Mock origin", [host])

    def inside(self, function: Callable[..., T], *args: Any, **options: Any) -> T:
        """Calls a function in the network namespace, where its sockets and children stay."""

        def enter_and_call() -> T:
            with open(self.namespace) as file:
                if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), CLONE_NEWNET) != 0:
                    raise OSError(ctypes.get_errno(), "setns")
            return function(*args, **options)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(enter_and_call).result()

    def listen(
        self, handler: type[socketserver.BaseRequestHandler], port: int = 443, tls: bool = True
    ) -> None:
        """Gives each connection to a socketserver handler, after the handshake."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.keys.cert, self.keys.key)
        context.set_alpn_protocols(["http/1.1"])

        class Server(Listener):
            def finish_request(self, request: Any, client_address: Any) -> None:
                with context.wrap_socket(request, server_side=True) if tls else request as peer:
                    super().finish_request(peer, client_address)

        server = self.enter_context(self.inside(Server, (self.address, port), handler))
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self.callback(server.shutdown)

    def serve(self, app: Callable[[Request], Reply]) -> None:
        """HTTP on 80 and HTTPS on 443."""
        handler = type("Handler", (_Http,), {"app": staticmethod(app), "seen": self.requests})
        self.listen(handler, 80, tls=False)
        self.listen(handler)


class _Http(origin.Http):
    disable_nagle_algorithm = True
    app: Callable[[Request], Reply]
    seen: list[Request]

    def serve(self) -> None:
        secure = isinstance(self.request, ssl.SSLSocket)
        received = b"".join(self.body())
        client = self.client_address[0]
        request = Request(client, self.command, self.path, self.headers, received, secure)
        self.seen.append(request)

        status, headers, body = self.app(request)
        if isinstance(body, dict | list):
            headers, body = (
                {"Content-Type": "application/json", **headers},
                json.dumps(body).encode(),
            )
        if isinstance(body, bytes):
            if self.start_reply(status, {"Content-Length": len(body), **headers}):
                self.wfile.write(body)
        elif self.start_reply(status, {"Transfer-Encoding": "chunked", **headers}):
            for chunk in body:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = serve


def internet_namespace() -> Path:
    """The file of the network namespace, as a process of the machine finds it."""
    return lifecycle.inside(f"/run/netns/{NAMESPACE}")


@contextmanager
def resolving(host: str, *addresses: str) -> Iterator[None]:
    """Gives a name other addresses. Caches keep answers, so use a name of your own."""
    entry = LOGS / HOSTS / host
    entry.write_text(" ".join(addresses))
    try:
        yield
    finally:
        entry.unlink()


@contextmanager
def of(host: str) -> Iterator[Site]:
    """Hands a name to a Site, at an address of its own. The origins' log omits its traffic."""
    address = next(_spare_addresses)
    with Site(internet_namespace(), host, address) as site, resolving(host, address):
        yield site


def git_http(directory: Path, request: Request) -> Reply:
    """The answer of git's own HTTP server, for the repositories in a directory."""
    url = urlsplit(request.target)
    environment = {
        "PATH": os.environ["PATH"],
        "GIT_PROJECT_ROOT": str(directory),
        "GIT_HTTP_EXPORT_ALL": "1",
        "REMOTE_USER": "user",
        "REQUEST_METHOD": request.method,
        "PATH_INFO": url.path,
        "QUERY_STRING": url.query,
        "CONTENT_TYPE": request.headers.get("Content-Type", ""),
        "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
        "HTTP_GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
    }
    command = ["git", "http-backend"]
    done = subprocess.run(command, input=request.body, env=environment, stdout=subprocess.PIPE)
    head, _, body = done.stdout.partition(b"\r\n\r\n")
    headers = dict(email.message_from_bytes(head).items())
    return int(headers.pop("Status", "200")[:3]), headers, iter([body] if body else [])
