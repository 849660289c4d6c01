"""The test cluster as a whole."""

import subprocess

from devtools.cluster import install, layout, lifecycle, workers
from devtools.cluster.kvm import membership
from devtools.paths import HACK
from harness import audit, commands
from harness.internet import Internet
from harness.kubectl import Kubectl
from harness.namespace import Namespace
from harness.node import Node


class Cluster(Kubectl):
    run = staticmethod(commands.run)
    spawn = staticmethod(commands.spawn)
    audit = staticmethod(audit.records)
    is_running = staticmethod(lifecycle.is_running)

    def __init__(self):
        super().__init__()
        self.node = Node()
        self.internet = Internet()
        self.system = Namespace(install.NAMESPACE)

    def up(self, *flags):
        subprocess.run([HACK / "cluster", "up", *flags], check=True)

    def down(self):
        subprocess.run([HACK / "cluster", "down"], check=True)

    def remove_node(self):
        """Destroys node-2 without warning, with its disk, its Node and its pods."""
        workers.remove(layout.WORKERS[0])

    def add_node(self):
        """Gives a fresh node-2, unless there is one."""
        self.up(f"--nodes={max(len(workers.running()) + 1, 2)}")

    def create_namespace(self, name, on_kvm_node=False):
        if on_kvm_node:
            self.apply(membership.namespace(name))
        else:
            self.kubectl("create", "namespace", name)
        namespace = Namespace(name)
        # The API server refuses pods until this exists.
        commands.eventually(lambda: namespace.get("serviceaccount", "default"), "a service account")
        return namespace
