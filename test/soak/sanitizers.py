"""What the sanitizers have said, and what they know of a heap. witness.c is the other half."""

import os
import re
import shutil
import signal
import struct
import subprocess
import threading
from contextlib import suppress
from functools import cache

from devtools.cluster import install, layout
from harness import audit

JOURNAL, ENTRY_SIZE = "var/lib/sunaba/sanitizers", 64 * 1024
DRILL_BYTES = 54321
USE_AFTER_FREE, OVERFLOW, LEAK = range(signal.SIGRTMIN, signal.SIGRTMIN + 3)
# The last is what is left of a worker's report, if the node daemon has had to leave that out.
ALARM = re.compile(r"Sanitizer|runtime error|proxy \d+ exited with status 1$", re.MULTILINE)
# On the nodes' filesystem, for the links.
KEPT_LOGS = layout.LOGS / "soak"


class Reports:
    """Each program has one way out for a report, and none of them is lost with a pod.

    | The node daemon, its jobs, and shims | The journal on the node's disk |
    | The controller and the gateway | Their pods' logs |
    | The proxy, and the agent as a template boots | The node pod's log |
    | The agent | The audit record of its VM's end |
    """

    def __init__(self, nodes, namespaces):
        self.nodes, self.namespaces = nodes, namespaces
        self._closed = threading.Event()
        self._keeper = threading.Thread(target=self._keep_logs)

    def __enter__(self):
        shutil.rmtree(KEPT_LOGS, ignore_errors=True)
        KEPT_LOGS.mkdir()
        self._keeper.start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._keeper.join()

    def all(self):
        """Pairs of where a report is, and its text."""
        assert self._keeper.is_alive()
        return [*self._in_journals(), *self._in_logs(), *self._in_audit_trails()]

    def _keep_logs(self):
        """kubelet removes a pod's logs with the pod, so each gets a second name."""
        while not self._closed.is_set():
            for node in self.nodes:
                with suppress(FileNotFoundError):
                    for log in node.disk.glob(f"var/log/pods/{install.NAMESPACE}_*/*/*.log"):
                        pod = log.parent.parent.name.split("_")[1]
                        with suppress(FileExistsError):
                            os.link(log, KEPT_LOGS / f"{pod}.{node.name}.{log.stat().st_ino}.log")
            self._closed.wait(0.25)

    def _in_journals(self):
        for node in self.nodes:
            with suppress(FileNotFoundError), (node.disk / JOURNAL).open("rb") as journal:
                journal.seek(ENTRY_SIZE)
                while text := journal.read(ENTRY_SIZE).rstrip(b"\0"):
                    program, _, report = text.decode(errors="replace").partition("\n")
                    yield f"{program} on {node.name}", report

    def _in_logs(self):
        for log in sorted(KEPT_LOGS.iterdir()):
            # Each line begins with its time, stream and flag.
            text = re.sub(r"(?m)^\S+ \S+ \S ", "", log.read_text(errors="replace"))
            if first := ALARM.search(text):
                yield log.name, text[text.rfind("\n", 0, first.start()) + 1 :]

    def _in_audit_trails(self):
        for node in self.nodes:
            for namespace in self.namespaces:
                for record in audit.records(node, namespace=namespace, event="failed"):
                    # Whatever its last words, no guest should stop by itself.
                    if re.search("the guest stopped|the VMM ended", record.get("reason", "")):
                        yield f"the agent of {record['pod']}", record["reason"]


def symbolize(report):
    """The images have no symbolizer, so a frame comes as a program and an address."""

    def name(frame):
        # Only the proxy has no /proc in which to find its name.
        program = install.SANITIZED / "bin" / ("sunaba-proxy" if frame[1] == "exe" else frame[1])
        if not program.exists():
            return frame[0]
        command = ["addr2line", "--functions", "--pretty-print", "--exe", program, frame[2]]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    return re.sub(r"\((?:\S*/)?([\w-]+)\+(0x[0-9a-f]+)\)( \(BuildId: \w+\))?", name, report)


def heap_bytes(process):
    program = os.path.basename(process.argv[0])
    with (process.proc / "mem").open("rb", buffering=0) as memory:
        return struct.unpack("q", os.pread(memory.fileno(), 8, _heap_address(program)))[0]


@cache
def _heap_address(program):
    """The programs are not position-independent."""
    symbols = subprocess.check_output(["nm", install.SANITIZED / "bin" / program], text=True)
    return int(re.search(r"(\w+) B witness_heap_bytes", symbols)[1], 16)


def drill(process, error):
    fd = os.open(process.proc, os.O_DIRECTORY)
    try:
        signal.pidfd_send_signal(fd, error)
    finally:
        os.close(fd)
