"""The real `sunaba`, before servers on the loopback that a test can make misbehave."""

import base64
import hashlib
import io
import json
import os
import ssl
import struct
import subprocess
import tarfile
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from devtools.paths import BUILD

SUCCESS = {"status": "Success"}
DESCRIPTION = (
    b"version=1\0architecture=amd64\0user=0:0\0directory=/\0argument=sh\0variable=PATH=/\0"
)
SANDBOX = {"metadata": {"name": "box", "uid": "1"}}
POD = {
    "metadata": {"name": "box", "ownerReferences": [{"uid": "1"}]},
    "spec": {"containers": [{"name": "main"}]},
    "status": {"containerStatuses": [{"name": "main", "state": {"running": {}}}]},
}


def tar_of(files):
    with io.BytesIO() as out:
        with tarfile.open(fileobj=out, mode="w") as tar:
            for name, content in files.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(content)
                tar.addfile(entry, io.BytesIO(content))
        return out.getvalue()


@dataclass
class Request:
    method: str
    path: str
    fields: dict
    authorization: str | None
    body: bytes


class Server(ThreadingHTTPServer):
    """`answer(request, handler)` returns a status, headers and a body, or writes its own answer."""

    def __init__(self, stack, keys, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        if keys:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(keys.cert, keys.key)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if keys else 'http'}://{self.address}"
        self.answer, self.requests = answer, []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        stack.enter_context(self)
        stack.callback(self.shutdown)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        authorization = self.headers["Authorization"]
        request = Request(self.command, url.path, parse_qs(url.query), authorization, body)
        self.server.requests.append(request)
        self.close_connection = True
        if answer := self.server.answer(request, self):
            status, headers, document = answer
            text = json.dumps(document).encode() if document else b""
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(text)}).items():
                self.send_header(name, value)
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(text)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = respond

    def log_message(self, *_):
        pass


class Rig:
    """Plays an API server with the Sandbox "box", whose export is `messages`: channels and data."""

    def __init__(self, stack, directory, ca, keys):
        self.stack, self.home, self.ca, self.keys = stack, directory / "home", ca, keys
        self.out = directory / "out"
        self.out.mkdir()
        self.messages = [(1, tar_of({"file": b"content"})), (3, SUCCESS)]
        self.api = self.serve(self._answer)
        cluster = {"server": self.api.url, "certificate-authority": str(ca.cert)}
        self.kubeconfig = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": "cluster-token"}}],
        }
        self.put(".kube/config", self.kubeconfig)

    def serve(self, answer, tls=True):
        return Server(self.stack, self.keys if tls else None, answer)

    def put(self, name, content):
        """In the home directory. Text becomes a shell script."""
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        is_script = isinstance(content, str)
        path.write_text(f"#!/bin/sh\n{content}\n" if is_script else json.dumps(content))
        path.chmod(0o700)
        return path

    def start(self, *arguments, **variables):
        path = f"{self.home}/bin:{os.defpath}"
        return subprocess.Popen(
            [BUILD / "bin/sunaba", *arguments],
            env={"HOME": self.home, "PATH": path, "TMPDIR": self.out, **variables},
            cwd=self.out,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def export(self, *arguments, fails_with=None, **variables):
        """Returns what it printed, on standard error if it is to fail."""
        __tracebackhide__ = True
        with self.start("export", "box", *arguments, **variables) as process:
            out, errors = process.communicate(timeout=60)
        assert process.returncode == (1 if fails_with else 0), errors
        assert (fails_with or "") in errors
        return errors if fails_with else out

    def _answer(self, request, handler):
        if not request.path.endswith("/exec"):
            return 200, {}, SANDBOX if "/sandboxes/" in request.path else POD
        accept_upgrade(handler)
        describes = "--describe" in request.fields["command"]
        try:
            for channel, data in [(1, DESCRIPTION), (3, SUCCESS)] if describes else self.messages:
                body = bytes([channel]) + (json.dumps(data).encode() if channel == 3 else data)
                handler.wfile.write(frame_head(len(body)) + body)
        except OSError:
            pass  # the command has given up
        return None


def accept_upgrade(handler):
    key = handler.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
    proof = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
    handler.send_response(101)
    handler.send_header("Sec-WebSocket-Accept", proof)
    handler.send_header("Sec-WebSocket-Protocol", "v4.channel.k8s.io")
    handler.end_headers()


def frame_head(size):
    if size < 126:
        return struct.pack("!BB", 0x82, size)
    if size < 1 << 16:
        return struct.pack("!BBH", 0x82, 126, size)
    return struct.pack("!BBQ", 0x82, 127, size)
