"""What the threads of a soak share: the cluster, and the record of what they did to it."""

import socket
import threading
import time
from collections import Counter, defaultdict

from devtools.cluster import layout
from devtools.cluster.inner import pki
from devtools.plane.api import DISCONNECTED, MERGE_PATCH, Api, Refusal
from harness.inbound import Client

# For anything to end. It may span several faults, each with a backoff behind it.
PATIENCE = 300


class Setback(Exception):
    """An operation has failed, as it may while a part is away."""


class Violation(Exception):
    """A promise is broken. `promise` is "data", "egress" or "progress"."""

    def __init__(self, promise, message):
        super().__init__(message)
        self.promise = promise


class Stage:
    def __init__(self, nodes, gateway, timeline):
        self.nodes, self.gateway = nodes, gateway
        self.phase = "warm-up"
        self.ending = threading.Event()
        # By (phase, operation or fault, outcome).
        self.tally = Counter()
        self.violations = defaultdict(list)
        self._timeline, self._lock = timeline, threading.Lock()
        self._tls = pki.admin_context()
        self.api = Api(self._dial)
        self.api.resource("sandbox")  # discovery, while nothing is away

    @property
    def stormy(self):
        return self.phase == "storm"

    def note(self, text):
        with self._lock:
            print(time.strftime("%T", time.gmtime()), text, file=self._timeline, flush=True)

    def count(self, what, outcome="done"):
        with self._lock:
            self.tally[self.phase, what, outcome] += 1

    def violated(self, promise, message):
        self.note(f"VIOLATION {message}")
        print(f"VIOLATION in the {self.phase}: {message}", flush=True)
        self.violations[promise].append(f"in the {self.phase}: {message}")

    def pause(self, seconds):
        if self.ending.wait(seconds):
            raise KeyboardInterrupt

    def insist(self, attempt, what, pause=0.5):
        """Returns what the first attempt without a Setback does."""
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                return attempt()
            except Setback as setback:
                if time.monotonic() > deadline:
                    message = f"waited {PATIENCE} s for {what}: {setback}"
                    raise Violation("progress", message) from None
            self.pause(pause)

    def _dial(self):
        raw = Client(self.nodes[0]).open(socket.SOCK_STREAM)
        try:
            raw.settimeout(30)
            raw.connect((layout.NODE.address, 6443))
            return self._tls.wrap_socket(raw, server_hostname="localhost")
        except OSError:
            raw.close()
            raise


class Objects:
    """One namespace of an API server that comes and goes. No call starts a kubectl."""

    def __init__(self, stage, namespace):
        self.stage, self.namespace = stage, namespace

    def get(self, kind, name):
        return self._call("GET", kind, name, unless=404)

    def list(self, kind):
        return self._call("GET", kind)["items"]

    def create(self, item):
        """An attempt whose answer was lost may have made it."""
        made = self._call("POST", item["kind"], body=item, unless=409)
        return made or self.get(item["kind"], item["metadata"]["name"])

    def patch(self, kind, name, patch):
        return self._call("PATCH", kind, name, patch)

    def delete(self, kind, name):
        self._call("DELETE", kind, name, unless=404)

    def wait_until_gone(self, kind, name):
        def gone():
            if item := self.get(kind, name):
                raise Setback(item.get("status"))

        self.stage.insist(gone, f"{kind} {name} to go")

    def _call(self, method, kind, name="", body=None, unless=None):
        api = self.stage.api
        path = api.resource(kind).path(self.namespace, name)
        content_type = MERGE_PATCH if method == "PATCH" else "application/json"

        def attempt():
            try:
                return api.call(method, path, body, content_type)
            except DISCONNECTED as error:
                raise Setback(error) from error
            except Refusal as refusal:
                if refusal.status == unless:
                    return None
                if refusal.status in (429, 500, 503, 504) or "not yet ready" in str(refusal):
                    raise Setback(refusal) from refusal
                raise

        return self.stage.insist(attempt, f"{method} {path}")
