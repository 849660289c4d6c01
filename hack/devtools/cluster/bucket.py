"""The snapshots' bucket: an S3 server in the mock internet, and the Secret that names it."""

import base64
import contextlib
import fcntl
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

from devtools import mocks, s3
from devtools.cluster import client, install, layout, lifecycle, programs, workers
from devtools.cluster.inner import internet
from devtools.process import wait_for
from devtools.progress import say, step

DIRECTORY = layout.STATE / "bucket"
HOST = f"bucket.{mocks.DOMAIN}"
SECRET = "sunaba-bucket"
# The server holds a lock on it for as long as it runs. It has the node's number for the process.
PID_FILE = DIRECTORY / "pid"
IN_SYSTEM = ("--namespace", install.NAMESPACE)


def server() -> s3.Server:
    return s3.Server(DIRECTORY, HOST, mocks.ORIGIN_ADDRESS)


def up() -> None:
    if not programs.seaweedfs():
        say("  note There is no bucket: its server comes from conda-forge, and needs micromamba")
        return
    with step("Starting the bucket"):
        start()
        configure(server().settings() | {"keys": settings().get("keys") or s3.new_key()})


def down() -> None:
    configure({})
    stop()
    if DIRECTORY.exists():
        shutil.rmtree(DIRECTORY)


def is_running() -> bool:
    try:
        with PID_FILE.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def start() -> None:
    """In the first node's pid namespace, so that it ends with the cluster."""
    program, this = programs.seaweedfs(), server()
    assert program
    if not is_running():
        script = 'exec 9>"$0"; flock 9; echo $$ >&9; exec "$@"'
        command = [
            *(*client.RUN, "nsenter", f"--net=/run/netns/{internet.NAMESPACE}"),
            *("setsid", "--fork", "sh", "-ec", script, str(PID_FILE), *this.command(program)),
        ]
        with this.log.open("a") as log:
            subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, check=True)
    this.wait_until_ready()


def stop() -> None:
    """Kills the server. Its objects stay."""
    if is_running():
        process = os.open(lifecycle.inside(f"/proc/{int(PID_FILE.read_text())}"), os.O_DIRECTORY)
        try:
            signal.pidfd_send_signal(process, signal.SIGKILL)
        finally:
            os.close(process)
        wait_for("the bucket's server to end", lambda: not is_running(), timeout=30, pause=0.05)


def settings() -> dict[str, str]:
    found = client.kubectl(*IN_SYSTEM, "get", "secret", SECRET, "--ignore-not-found", "-ojson")
    data = json.loads(found or "{}").get("data", {})
    return {key: base64.b64decode(value).decode() for key, value in data.items()}


def configure(wanted: dict[str, str]) -> None:
    """Replaces the Secret, or removes it, and waits until the node pods have that."""
    before = settings()
    if not wanted:
        client.kubectl(*IN_SYSTEM, "delete", "secret", SECRET, "--ignore-not-found")
    else:
        metadata = {"namespace": install.NAMESPACE, "name": SECRET}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": wanted}
        verb = "replace" if before else "create"
        client.kubectl(verb, "--filename=-", stdin=json.dumps(secret))

    def arrived() -> bool:
        nodes = [layout.NODE, *workers.running()]
        if all(_read(volume) == wanted for node in nodes for volume in _volumes(node)):
            return True
        # kubelet refreshes a volume about once a minute, and whenever its pod changes.
        pods = ("pods", "--selector=app.kubernetes.io/name=sunaba-node")
        stamp = f"sunaba.test/refreshed={time.time()}"
        client.kubectl(*IN_SYSTEM, "annotate", *pods, "--overwrite", stamp)
        return False

    wait_for("the node pods to have the bucket's settings", arrived, timeout=120, pause=0.5)


def _volumes(node: layout.Node) -> list[Path]:
    pods = lifecycle.inside("/var/lib/kubelet/pods", node)
    return list(pods.glob("*/volumes/kubernetes.io~secret/bucket"))


def _read(volume: Path) -> dict[str, str] | None:
    with contextlib.suppress(OSError):
        return {path.name: path.read_text() for path in (volume / "..data").iterdir()}
    return None
