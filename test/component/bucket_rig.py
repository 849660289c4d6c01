"""`sunaba-node bucket` and a real S3 server, in a network namespace of their own.

Snapshots are written here from docs/snapshot-format.md, with none of the product's code.
"""

import hashlib
import http.client
import http.server
import json
import os
import random
import re
import subprocess
import uuid
from pathlib import Path

from devtools import s3
from devtools.paths import BUILD
from harness.commands import TIMEOUT

BLOCK = 4096
PART = 8 << 20
# libcurl takes every name under "localhost" for loopback.
HOST = "s3.localhost"
RUNTIME_ID = "ab" * 32


def noise(size, seed):
    return random.Random(seed).randbytes(size)


def write_sparse(path, size, extents):
    with path.open("wb") as file:
        file.truncate(size)
        for offset, data in extents.items():
            file.seek(offset)
            file.write(data)


def entry_of(path):
    digest, blocks, offset = hashlib.sha256(), 0, 0
    size = path.stat().st_size
    with path.open("rb", buffering=0) as file:
        while offset < size:
            try:
                offset = file.seek(offset, os.SEEK_DATA)
            except OSError:
                break
            block = file.read(BLOCK).ljust(BLOCK, b"\0")
            if block != bytes(BLOCK):
                digest.update(offset.to_bytes(8) + block)
                blocks += 1
            offset += BLOCK
    digest.update(size.to_bytes(8))
    return {"size": size, "blocks": blocks, "digest": digest.hexdigest()}


def contents(directory):
    """All that tells two trees apart."""

    def describe(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.stat().st_mode, path.is_file() and entry_of(path)

    return {str(path.relative_to(directory)): describe(path) for path in directory.rglob("*")}


class Snapshot:
    def __init__(self, parent, namespace="team", memory=b"memory", image=b"image", **head):
        self.namespace, self.id = namespace, head.pop("id", None) or str(uuid.uuid4())
        self.folder = f"snapshots/{namespace}/{self.id}/"
        self.flags = (f"--namespace={namespace}", f"--id={self.id}")
        self.directory = parent / f"source-{uuid.uuid4()}"
        self.directory.mkdir()
        files = {
            "vm.json": (13, {0: b'{"version":1}'}),
            "state": (5000, {0: noise(5000, "state")}),
            "memory": (5 << 30, {1 << 20: memory, (5 << 30) - 3: b"end"}),
            "disk": (20 << 30, {0: bytes(3 * BLOCK), (9 << 30) + 17: b"written"}),
            "volume-2": (1 << 30, {}),
            "image-1": (len(image), {0: image}),
        }
        for name, (size, extents) in files.items():
            write_sparse(self.directory / name, size, extents)
        entries = {name: entry_of(self.directory / name) for name in files}
        self.image_folder = f"images/{entries['image-1']['digest']}/"
        self.manifest = {
            "version": 1,
            "namespace": namespace,
            "id": self.id,
            "name": "snap",
            "runtime": RUNTIME_ID,
            "takenAt": 1_700_000_000_000,
            "files": entries,
            **head,
            "sizeBytes": BLOCK * sum(e["blocks"] for n, e in entries.items() if n != "image-1"),
        }
        (self.directory / "snapshot.json").write_text(json.dumps(self.manifest))
        for path in self.directory.iterdir():
            path.chmod(0o444)


def make_runtime_root(root, runtime_id=RUNTIME_ID):
    for directory in ("", "usr", "usr/bin", "empty"):
        (root / directory).mkdir()
        (root / directory).chmod(0o755)
    files = {"id": runtime_id.encode(), "usr/bin/vmm++": noise(9000, "vmm"), "usr/nothing": b""}
    for name, content in files.items():
        (root / name).write_bytes(content)
        (root / name).chmod(0o755 if "bin" in name else 0o644)
    (root / "bin").symlink_to("usr/bin")
    return root


class Operator:
    """Has settings of its own, whose prefix keeps its objects apart."""

    def __init__(self, network, server, directory):
        self.network, self.server, self.directory = network, server, directory
        self.prefix = f"tests/{uuid.uuid4()}/"
        self.key = s3.new_key()
        self.settings = server.settings() | {"prefix": self.prefix, "keys": self.key}
        self.runtime_root = make_runtime_root(directory / "runtime")
        self.said = ""

    def start(self, *args):
        secret = self.directory / f"secret-{uuid.uuid4()}"
        secret.mkdir()
        for key, value in self.settings.items():
            (secret / key).write_text(value)
        argv = (BUILD / "bin/sunaba-node", "bucket", *args, f"--settings={secret}")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return self.network.launch(*argv, env={"PATH": os.environ["PATH"]}, **pipes)

    def _finish(self, args, status):
        process = self.start(*args)
        self.said, complaint = process.communicate(timeout=TIMEOUT)
        assert process.returncode == status, complaint
        for secret in (self.settings["secret-access-key"], *self.settings["keys"].split()):
            assert secret not in self.said + complaint
        return complaint

    def run(self, *args):
        self._finish(args, 0)
        return self.said

    def refused(self, *args):
        return self._finish(args, 1)

    def uploading(self, snapshot):
        return "upload", f"--directory={snapshot.directory}", f"--runtime-root={self.runtime_root}"

    def stored(self, **options):
        snapshot = Snapshot(self.directory, **options)
        self.run(*self.uploading(snapshot))
        return snapshot

    def downloading(self, snapshot):
        """Into `target`, which is new."""
        self.target = self.directory / f"target-{uuid.uuid4()}"
        root = f"--runtime-root={self.target}.root"
        return "download", *snapshot.flags, f"--directory={self.target}", root

    def assert_intact(self, snapshot, command=None):
        self.run(*(command or self.downloading(snapshot)))
        assert contents(self.target) == contents(snapshot.directory)
        assert contents(Path(f"{self.target}.root")) == contents(self.runtime_root)

    def names(self, folder=""):
        return [name.removeprefix(self.prefix) for name in self.server.names(self.prefix + folder)]

    def parts(self, folder):
        return [name for name in self.names(folder) if is_part(name)]

    def read(self, name):
        return self.server.read(self.prefix + name)

    def write(self, name, data):
        self.server.write(self.prefix + name, data)

    def delete(self, name):
        self.server.delete(self.prefix + name)


def is_part(name):
    return bool(re.search(r"/[0-9a-f]{32}-\d{8}$", name))


class Relay(http.server.ThreadingHTTPServer):
    """Stands before the server. `intercept(method, path)` may answer in its place."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Relayed)
        self.endpoint = f"http://{HOST}:{self.server_port}"
        self.requests = []
        self.intercept = lambda method, path: None
        self.etag = None  # in place of the server's

    def parts(self, method):
        """Those that were sent or fetched whole."""
        whole = [path for m, path, headers in self.requests if m == method and not headers["Range"]]
        return list(filter(is_part, whole))

    def handle_error(self, request, client_address):
        """Tests kill its clients."""


class _Relayed(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        answer, etag = self.server.intercept(self.command, self.path), None
        if not answer:
            self.server.requests.append((self.command, self.path, self.headers))
            upstream = http.client.HTTPConnection("127.0.0.1", s3.PORT)
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            answer, etag = (response.status, response.read()), response.headers["ETag"]
            upstream.close()
        self.send_response(answer[0])
        self.send_header("Content-Length", len(answer[1]))
        if etag:
            self.send_header("ETag", self.server.etag or etag)
        self.end_headers()
        self.wfile.write(answer[1])

    do_GET = do_PUT = do_DELETE = relay

    def log_message(self, *args):
        pass
