"""The test cluster's API server over plain HTTP, so that no kubectl starts in a measurement."""

import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from devtools.cluster import client, layout
from devtools.plane.api import Api
from devtools.process import wait_for

SOCKET = layout.STATE / f"bench-{os.getpid()}.sock"
TIMEOUT_SECONDS = 300


def _dial() -> socket.socket:
    sock = socket.socket(socket.AF_UNIX)
    sock.settimeout(TIMEOUT_SECONDS)
    sock.connect(str(SOCKET))
    return sock


@contextmanager
def connect() -> Iterator[Api]:
    SOCKET.unlink(missing_ok=True)
    command = [*client.RUN, "kubectl", "proxy", f"--unix-socket={SOCKET}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as proxy:
        try:
            wait_for("kubectl proxy", SOCKET.exists, timeout=30)
            yield Api(_dial)
        finally:
            proxy.terminate()
            SOCKET.unlink(missing_ok=True)


@contextmanager
def changes_to(api: Api, collection: str, name: str) -> Iterator[Iterator[Any]]:
    """The changes to one object, from before this returns."""
    with api.watch(collection, f"fieldSelector=metadata.name={name}") as events:
        yield (event["object"] for event in events)
