"""A Kubernetes namespace, and the pods in it."""

from harness import audit, manifests
from harness.commands import TIMEOUT
from harness.kubectl import Kubectl


class Namespace(Kubectl):
    def __init__(self, name):
        super().__init__(f"--namespace={name}")
        self.name = name

    def start(self, manifest, timeout=TIMEOUT):
        """Applies a Pod or a Sandbox, and returns its pod once it is Ready."""
        __tracebackhide__ = True
        name = manifest["metadata"]["name"]
        self.apply(manifest)
        self.wait_for(manifest["kind"].lower(), name, "Ready", timeout=timeout)
        return Pod(self, name)

    def sandbox(self, name="box", **options):
        return self.start(manifests.sandbox(name, **options))

    def pod(self, name="plain", **options):
        return self.start(manifests.pod(name, **options))

    def allow(self, name, *rules, **options):
        """Applies an EgressPolicy, and waits until it is enforced."""
        self.apply(manifests.egress_policy(name, *rules, **options))
        self.wait_for("egresspolicy", name, "Enforced")

    def audit(self, **fields):
        return audit.records(namespace=self.name, **fields)

    def remove(self):
        self.delete("namespace", self.name, "--wait=false", "--ignore-not-found")


class Pod:
    def __init__(self, namespace, name):
        self.namespace = namespace
        self.name = name

    def get(self):
        return self.namespace.get("pod", self.name)

    @property
    def uid(self):
        return self.get()["metadata"]["uid"]

    @property
    def ip(self):
        return self.get()["status"]["podIP"]

    def exec(self, *argv, stdin=None, container=None, **options):
        """Returns a Result. A status other than 0 fails the test, unless `check` is false."""
        __tracebackhide__ = True
        flags = [f"--container={container}"] if container else []
        if stdin is not None:
            flags.append("--stdin")
            options["stdin"] = stdin
        return self.namespace.kubectl("exec", *flags, self.name, "--", *argv, **options)

    def sh(self, script, **options):
        __tracebackhide__ = True
        return self.exec("sh", "-ec", script, **options)

    def curl(self, *args, **options):
        __tracebackhide__ = True
        return self.exec("curl", "--silent", "--show-error", "--max-time", "60", *args, **options)

    def logs(self, *flags):
        return self.namespace.kubectl("logs", self.name, *flags).stdout

    def audit(self, **fields):
        return self.namespace.audit(pod=self.name, **fields)
