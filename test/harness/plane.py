"""The private control plane, with the helpers that the test cluster has."""

import contextlib
import json
from urllib.parse import urlencode

from devtools.cluster.install import NAMESPACE
from devtools.plane.api import JSON_PATCH, MERGE_PATCH, Refusal
from devtools.plane.kubelet import Kubelet
from devtools.plane.node import NAME, Node
from devtools.plane.plane import Plane
from devtools.plane.relay import Relay
from devtools.process import tail
from harness.commands import TIMEOUT, Result, checked, eventually, run_behind
from harness.kubectl import Kubectl, documents

SELECTORS = {"--selector": "labelSelector", "--field-selector": "fieldSelector"}
CASCADES = {f"--cascade={each.lower()}": each for each in ("Background", "Foreground", "Orphan")}


class Client(Kubectl):
    """Calls the API server itself, and leaves to kubectl only the flags that it does not know."""

    def __init__(self, plane, namespace=""):
        self.plane, self.namespace = plane, namespace

    def run(self, *argv, stdin=b"", check=True, timeout=TIMEOUT):
        __tracebackhide__ = True
        return run_behind(self.plane.command(), argv, stdin, check, timeout)

    def kubectl(self, *args, **options):
        __tracebackhide__ = True
        return self.run("kubectl", f"--namespace={self.namespace or 'default'}", *args, **options)

    def path(self, kind, name=""):
        return self.plane.api.resource(kind).path(self.namespace, name)

    def apply(self, *manifests, check=True):
        """A server-side apply of dicts, YAML text or files. It refuses unknown fields."""
        __tracebackhide__ = True
        applied, refusals = [], []
        for each in documents(manifests):
            try:
                applied.append(self.plane.api.apply(each, self.namespace or "default"))
            except Refusal as refusal:
                refusals.append(str(refusal))
        result = Result(int(bool(refusals)), json.dumps(applied).encode(), "\n".join(refusals))
        return checked(result, "apply") if check else result

    def create(self, manifest):
        return self.plane.api.create(manifest, self.namespace or "default")

    def get(self, kind, name):
        try:
            return self.plane.api.call("GET", self.path(kind, name))
        except Refusal as refusal:
            if refusal.status != 404:
                raise
            return None

    def list(self, kind, *flags):
        options = dict(flag.partition("=")[::2] for flag in flags)
        if "," in kind or options.keys() - SELECTORS.keys():
            return super().list(kind, *flags)
        query = urlencode({SELECTORS[flag]: value for flag, value in options.items()})
        return self.plane.api.call("GET", f"{self.path(kind)}?{query}")["items"]

    def patch(self, kind, name, patch, subresource=""):
        style = MERGE_PATCH if isinstance(patch, dict) else JSON_PATCH
        path = self.path(kind, f"{name}/{subresource}".rstrip("/"))
        return self.plane.api.call("PATCH", path, patch, style)

    def delete(self, kind, name, *flags):
        """Like kubectl, it waits until the object is gone, unless given --wait=false."""
        __tracebackhide__ = True
        if name.startswith("-") or set(flags) - {"--wait=false", "--ignore-not-found", *CASCADES}:
            return super().delete(kind, name, *flags)
        if not (item := self.get(kind, name)):
            assert "--ignore-not-found" in flags, f"{kind}/{name} does not exist"
            return None
        policy = next((CASCADES[flag] for flag in flags if flag in CASCADES), "Background")
        self.plane.api.call("DELETE", self.path(kind, name), {"propagationPolicy": policy})

        def is_gone():
            now = self.get(kind, name)
            return not now or now["metadata"]["uid"] != item["metadata"]["uid"]

        return "--wait=false" in flags or eventually(is_gone, f"{kind}/{name} to be gone")

    def mark(self):
        """The present, for `writes`."""
        return self.plane.requests.mark()

    def writes(self, since=0):
        """What the controllers have tried to write here since a `mark`, Leases aside."""
        writes = [each for each in self.plane.requests.since(since) if each.is_write]
        return [each for each in writes if self.namespace in ("", each.namespace)]


class PlaneNamespace(Client):
    def __init__(self, plane, name):
        super().__init__(plane, name)
        self.name = name

    def remove(self):
        self.delete("namespace", self.name, "--wait=false", "--ignore-not-found")
        # No kubelet will confirm their end, and cluster policies would wait for their node.
        self.plane.api.call("DELETE", self.path("pods"), {"gracePeriodSeconds": 0})


class ControlPlane(Client):
    """Has every attribute of a `Plane` too: `api`, `start_controller`, `restart_api_server`..."""

    def __init__(self, stack, crds=None):
        super().__init__(Plane(stack, crds))
        self.system = PlaneNamespace(self.plane, NAMESPACE)

    def __getattr__(self, name):
        return getattr(self.plane, name)

    def create_namespace(self, name):
        self.plane.create_namespace(name)
        return PlaneNamespace(self.plane, name)

    def relay(self):
        return Relay(self.plane)

    def node(self, name=NAME, **status):
        """Plays a node's daemon, for as long as the `with` lasts."""
        return contextlib.closing(Node(self.plane, name, **status))

    @contextlib.contextmanager
    def simulation(self, name=NAME):
        """The same, and every pod turns Ready on that node. Only for tests of scale."""
        with self.node(name) as played, contextlib.closing(Kubelet(self.plane.api, name)):
            yield played

    def diagnostics(self):
        return [(each.name, tail(each.log)) for each in self.plane.controllers[-3:]]
