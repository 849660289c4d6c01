"""The real writer of the audit store and the real sender, with a test in place of their daemon."""

import json
import socket
import struct
import subprocess
import threading
from contextlib import suppress

from devtools.paths import BUILD
from harness.commands import eventually

PROGRAM = BUILD / "bin/sunaba-node"
HEADER = struct.Struct(">IHH")
MIB = 1 << 20
TIME = "2026-01-01T00:00:00.123Z"


def job(kind, settings, **options):
    """Its descriptor is what `stdin` would be."""
    command = ["sh", "-c", f'exec "$0" job {kind} "$1" 3<&0', PROGRAM, json.dumps(settings)]
    return subprocess.Popen(command, **options)


def record(n, namespace="team", kind="dns", **fields):
    subject = {"namespace": namespace, "pod": "box", "uid": "u1", "sandbox": "s1"}
    return {"version": 1, "time": TIME, **subject, "kind": kind, "n": n, **fields}


class Node:
    def __init__(self, directory, url):
        self.store, self.spool = directory / "audit", directory / "export"
        self.secret, self.log_file = directory / "secret", directory / "log"
        self.url, self.bound = url, 8 * MIB
        self.scribe = self.sender = None
        self.status, self.notices = {}, []
        self.lock = threading.Lock()
        self.secret.mkdir()

    def start(self):
        export = {"directory": str(self.spool / "audit"), "maxBytes": self.bound}
        store = {"root": str(self.store), "maxBytes": 1024 * MIB, "maxAgeMs": 10**10}
        sender = {"root": str(self.spool), "endpoint": self.url, "secret": str(self.secret)}
        self.channel, theirs = socket.socketpair()
        with theirs, self.log_file.open("a") as log:
            self.scribe = job(
                "scribe", store | {"export": export}, stdin=subprocess.PIPE, stderr=log
            )
            self.sender = job(
                "export", sender | {"node": "node-1", "pollMs": 10}, stdin=theirs, stderr=log
            )
        self.thread = threading.Thread(target=self._serve, daemon=True)
        self.thread.start()
        return self

    def stop(self):
        """As the daemon does: the writer files what is left, and the sender is killed."""
        if not self.sender:
            return
        assert self.sender.poll() is None, self.log
        self.sender.kill()
        self.sender.wait()
        self.thread.join()
        self.channel.close()
        self.scribe.communicate()
        assert self.scribe.returncode == 0, self.log
        self.scribe = self.sender = None

    def _serve(self):
        with self.channel.makefile("rb") as frames, suppress(OSError, struct.error):
            while True:
                message = json.loads(frames.read(HEADER.unpack(frames.read(HEADER.size))[0]))
                if message["type"] == "status":
                    self.status = message["streams"].get("audit", self.status)
                    continue
                self.write(*({"version": 1, "time": TIME} | each for each in message["records"]))
                self.notices += message["records"]
                reply = json.dumps({"type": "reply", "id": message["id"]}).encode()
                self.channel.sendall(HEADER.pack(len(reply), 1, 0) + reply)

    @property
    def log(self):
        return self.log_file.read_text()

    def write(self, *records):
        lines = "".join(json.dumps(each, separators=(",", ":")) + "\n" for each in records)
        with self.lock:
            self.scribe.stdin.write(lines.encode())
            self.scribe.stdin.flush()

    def stored(self):
        files = sorted(self.store.rglob("*.jsonl"))
        return [line for each in files for line in each.read_text().split("\n")[:-1]]

    def store_all(self, *records):
        """Returns once the store has the last."""
        self.write(*records)
        mark = f'"n":{records[-1]["n"]}'
        eventually(lambda: any(mark in each for each in self.stored()), "the store", pause=0.02)

    def buffered(self):
        return sum(each.stat().st_size for each in self.spool.glob("audit/*.spool"))

    def lost_in_trail(self, cause=None):
        notices = [json.loads(each) for each in self.stored() if '"of":"export"' in each]
        return sum(each["count"] for each in notices if cause in (None, each["cause"]))
