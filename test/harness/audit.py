"""Audit records, which the node pod writes to its standard output."""

import json

from devtools.cluster.install import NAMESPACE, WORKLOADS
from harness.commands import matching, run


def records(**fields):
    """The records so far that have these values. They lag a little: wait with `eventually`."""
    log = run("kubectl", "--namespace", NAMESPACE, "logs", WORKLOADS["sunaba-node"]).stdout
    # Kubernetes merges the daemon's own messages into the same log, and may cut the last line.
    lines = [line for line in log.splitlines() if line.startswith("{") and line.endswith("}")]
    return matching([each for each in map(json.loads, lines) if "verdict" in each], fields)
