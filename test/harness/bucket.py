"""The test cluster's bucket, as its operator and its provider see it."""

import re
from contextlib import contextmanager

from devtools.cluster import bucket, layout
from devtools.s3 import new_key
from harness.commands import run

__all__ = ["Bucket", "new_key"]


class Bucket:
    """`names`, `read`, `write` and `delete` work on the raw objects."""

    def __init__(self):
        server = bucket.server()
        self.names, self.read = server.names, server.read
        self.write, self.delete = server.write, server.delete

    def parts(self, namespace, snapshot_id):
        """The names of the objects that hold a snapshot's own files, in order."""
        names = self.names(f"snapshots/{namespace}/{snapshot_id}/")
        return [name for name in names if re.search(r"/[0-9a-f]{32}-\d+$", name)]

    @property
    def keys(self):
        """The first is the current one."""
        return bucket.settings()["keys"].split()

    @contextmanager
    def configured(self, **changes):
        """Changes keys of the Secret for a while. Lists are joined, and _ stands for -."""
        before = bucket.settings()
        texts = {k: v if isinstance(v, str) else "\n".join(v) for k, v in changes.items()}
        try:
            bucket.configure(before | {k.replace("_", "-"): v for k, v in texts.items()})
            yield
        finally:
            bucket.configure(before)

    @contextmanager
    def stopped(self):
        """Afterwards SeaweedFS needs about 20 seconds until it takes writes."""
        bucket.stop()
        try:
            yield
        finally:
            bucket.start()

    def command(self, *args, **options):
        """Runs `sunaba-node bucket` in the first node's pod."""
        kubectl = ("kubectl", *bucket.IN_SYSTEM)
        pod = run(
            *(*kubectl, "get", "pods", "--selector=app.kubernetes.io/name=sunaba-node"),
            f"--field-selector=spec.nodeName={layout.NODE.name},status.phase=Running",
            "--output=name",
        ).stdout.split()[0]
        return run(*kubectl, "exec", pod, "--", "sunaba-node", "bucket", *args, **options)
