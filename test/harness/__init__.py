"""What end-to-end tests use to drive the test cluster. docs/development.md has an example."""

from harness import diagnostics, manifests
from harness.cluster import Cluster
from harness.commands import Result, eventually
from harness.manifests import BUSYBOX, TOOLS
from harness.namespace import Namespace, Pod

__all__ = [
    "BUSYBOX",
    "TOOLS",
    "Cluster",
    "Namespace",
    "Pod",
    "Result",
    "diagnostics",
    "eventually",
    "manifests",
]
