"""The API server over plain HTTP, so that no kubectl start-up falls inside a measurement."""

import json
import socket
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from typing import Any

from devtools.cluster import client, layout
from devtools.process import Failure, wait_for

TIMEOUT_SECONDS = 180


class Api:
    def __init__(self, socket_path: Path) -> None:
        self.socket_path = socket_path

    @contextmanager
    def _request(self, method: str, path: str, body: Any = None) -> Iterator[HTTPResponse]:
        with closing(HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(TIMEOUT_SECONDS)
            connection.sock.connect(str(self.socket_path))
            text = None if body is None else json.dumps(body)
            connection.request(method, path, text, {"Content-Type": "application/json"})
            response = connection.getresponse()
            if response.status >= 300:
                raise Failure(f"{method} {path}: {response.read().decode()}")
            yield response

    def call(self, method: str, path: str, body: Any = None) -> Any:
        with self._request(method, path, body) as response:
            return json.load(response)

    @contextmanager
    def watch(self, collection: str, name: str) -> Iterator[Iterator[Any]]:
        """The changes to one object, from before this returns."""
        query = f"{collection}?watch=true&fieldSelector=metadata.name={name}"
        with self._request("GET", query) as response:
            yield (json.loads(line)["object"] for line in response)


@contextmanager
def connect() -> Iterator[Api]:
    path = layout.STATE / "bench.sock"
    path.unlink(missing_ok=True)
    command = [*client.RUN, "kubectl", "proxy", f"--unix-socket={path}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as proxy:
        try:
            wait_for("kubectl proxy", path.exists, timeout=30)
            yield Api(path)
        finally:
            proxy.terminate()
