"""The origins: HTTP/1.1, HTTPS and TCP echo. docs/development.md lists the paths."""

import hashlib
import itertools
import json
import re
import socket
import socketserver
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from devtools.mocks import API_HOST, ECHO_PORTS, EXAMPLE_TOKEN
from devtools.mocks.journal import Journal
from devtools.mocks.listener import Listener
from devtools.mocks.tls import Terminator

BLOCK = bytes(range(256)) * 256

_connection_ids = itertools.count(1)


class Origin(Listener):
    def __init__(
        self,
        port: int,
        handler: type[socketserver.BaseRequestHandler],
        journal: Journal,
        tls: Terminator | None = None,
    ) -> None:
        super().__init__(("0.0.0.0", port), handler)
        self.journal = journal
        self.tls = tls
        # Facts about the connection that each thread serves.
        self.connections: dict[Any, dict[str, object]] = {}

    def finish_request(self, request: Any, client_address: Any) -> None:
        address, port = request.getsockname()
        facts = {
            "connection": next(_connection_ids),
            "client": client_address[0],
            "address": address,
            "port": port,
        }
        self.journal.record(kind="connect", **facts)
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self.tls:
            request = self.tls.context.wrap_socket(request, server_side=True)
            facts["server_name"] = self.tls.server_name
        self.connections[request] = facts
        try:
            super().finish_request(request, client_address)
        finally:
            del self.connections[request]
            request.close()


class Echo(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        while data := self.request.recv(len(BLOCK)):
            self.request.sendall(data)


class Http(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Origin

    def serve(self) -> None:
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        host = self.headers.get("Host", "").partition(":")[0].lower()
        digest = self.digest()
        self.server.journal.record(
            kind="request",
            **self.server.connections[self.request],
            host=host,
            header_names=[name.lower() for name in self.headers],
            **digest,
        )

        if url.path.endswith("/digest"):
            self.reply_json(200, digest)
        elif url.path.endswith("/headers"):
            self.reply_json(200, {"headers": self.headers.items()})
        elif url.path.endswith("/stream"):
            self.reply_stream(int(query.get("chunks", 5)), float(query.get("pause", 0)))
        elif url.path.endswith("/redirect"):
            self.start_reply(302, {"Location": query.get("to", "/"), "Content-Length": 0})
        elif match := re.search(r"/bytes/(\d+)$", url.path):
            self.reply_bytes(int(match[1]))
        elif match := re.search(r"/status/([2-5]\d\d)$", url.path):
            self.start_reply(int(match[1]), {"Content-Length": 0})
        elif (host, url.path) != (API_HOST, "/v1/whoami"):
            self.reply_json(200, {"host": host, "path": url.path})
        elif self.headers.get_all("Authorization") == [f"Bearer {EXAMPLE_TOKEN}"]:
            self.reply_json(200, {"authenticated": True, "user": "coder"})
        else:
            self.reply_json(401, {"error": "a valid bearer token is required"})

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_TRACE = serve

    def digest(self) -> dict[str, str | None]:
        body = hashlib.sha256()
        for block in self.body():
            body.update(block)
        # Repeated headers are joined, so that one left beside an injected one changes the digest.
        values = self.headers.get_all("Authorization")
        authorization = hashlib.sha256(", ".join(values or []).encode("latin-1"))
        return {
            "method": self.command,
            "target": self.path,
            "authorization_sha256": authorization.hexdigest() if values else None,
            "body_sha256": body.hexdigest(),
        }

    def body(self) -> Iterator[bytes]:
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            yield from self.read_exactly(int(self.headers.get("Content-Length", 0)))
            return
        while size := int(self.read_line().partition(b";")[0], 16):
            yield from self.read_exactly(size)
            self.read_line()
        while self.read_line():
            pass  # trailers

    def read_line(self) -> bytes:
        if not (line := self.rfile.readline()):
            raise ConnectionError("the request body ended early")
        return line.strip()

    def read_exactly(self, size: int) -> Iterator[bytes]:
        while size > 0:
            if not (block := self.rfile.read(min(size, len(BLOCK)))):
                raise ConnectionError("the request body ended early")
            size -= len(block)
            yield block

    def start_reply(self, status: int, headers: dict[str, object]) -> bool:
        """Returns whether a body should follow."""
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        return self.command != "HEAD"

    def reply_json(self, status: int, document: object) -> None:
        body = json.dumps(document).encode() + b"\n"
        headers = {"Content-Type": "application/json", "Content-Length": len(body)}
        if self.start_reply(status, headers):
            self.wfile.write(body)

    def reply_bytes(self, size: int) -> None:
        headers = {"Content-Type": "application/octet-stream", "Content-Length": size}
        if self.start_reply(200, headers):
            for offset in range(0, size, len(BLOCK)):
                self.wfile.write(BLOCK[: size - offset])

    def reply_stream(self, chunks: int, pause: float) -> None:
        headers: dict[str, object] = {
            "Content-Type": "text/event-stream",
            "Transfer-Encoding": "chunked",
        }
        if self.start_reply(200, headers):
            for number in range(chunks):
                event = b"data: %d\n\n" % number
                self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
                time.sleep(pause)
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, format: str, *args: Any) -> None:
        """The journal is the only log, since a malformed request could hold a credential."""


def servers(journal: Journal, tls: Terminator) -> list[socketserver.BaseServer]:
    echoes = [Origin(port, Echo, journal) for port in ECHO_PORTS]
    return [Origin(80, Http, journal), Origin(443, Http, journal, tls), *echoes]
