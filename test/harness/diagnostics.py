"""What a failed test's report shows of the cluster, which may be gone by the time it is read."""

import subprocess

from devtools.cluster.install import NAMESPACE, WORKLOADS
from devtools.cluster.layout import LOGS
from devtools.process import tail
from harness.commands import run


def collect(namespaces):
    """Returns (title, text) sections."""
    sections = []
    for namespace in namespaces:
        for args in (["get", "pods,sandboxes,egresspolicies"], ["events"]):
            sections.append(_kubectl(namespace.name, *args))
    sections.append(_kubectl(NAMESPACE, "get", "pods"))
    sections += [_kubectl(NAMESPACE, "logs", "--tail=30", each) for each in WORKLOADS.values()]

    # The shim's messages land in containerd's log, amid a great deal of routine.
    log = LOGS / "containerd.log"
    lines = log.read_text(errors="replace").splitlines() if log.exists() else []
    notable = "\n".join(line[:400] for line in lines if "level=info" not in line)
    return [*sections, (str(log), tail(notable))]


def _kubectl(namespace, *args):
    argv = ["kubectl", "--namespace", namespace, *args]
    try:
        result = run(*argv, check=False, timeout=15)
    except subprocess.TimeoutExpired:
        return " ".join(argv), "no answer"
    return " ".join(argv), tail(result.stdout + result.stderr)
