"""The node as its administrator sees it: its disk, logs and processes."""

import os
import signal
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from devtools.cluster import install, layout, lifecycle
from devtools.cluster.client import has_condition
from harness.commands import eventually, run

DAEMONS = ("containerd", "kubelet", "sunaba-node", "sunaba-controller")


@dataclass(frozen=True)
class Process:
    """`pid` is the node's number for it, which is what `Node.kill` takes."""

    pid: int
    argv: list[str]
    proc: Path

    def send(self, name="KILL"):
        """Sends a signal, with none of the delay of entering the cluster."""
        fd = os.open(self.proc, os.O_DIRECTORY)
        try:
            signal.pidfd_send_signal(fd, signal.Signals[f"SIG{name}"])
        finally:
            os.close(fd)

    def descriptors(self):
        """What each one is open on. Empty once the process has gone."""
        try:
            links = list((self.proc / "fd").iterdir())
        except OSError:
            return []
        return [target for link in links if (target := link_target(link))]


def link_target(link):
    try:
        return os.readlink(link)
    except OSError:
        return None


class Node:
    def __init__(self, place=layout.NODE):
        self.place, self.name, self.address = place, place.name, place.address
        # All that the node stores, pod logs included. etcd's data is not part of it.
        self.disk = place.disk
        # The logs of Kubernetes, containerd and the mocks.
        self.logs = place.logs

    def run(self, *argv, **options):
        __tracebackhide__ = True
        return run(f"--node={self.name}", *argv, **options)

    def path(self, path):
        """Where the test's process finds one of the node's paths, such as /run/sunaba."""
        return lifecycle.inside(path, self.place)

    def processes(self, program=None):
        """All of them, or those whose command line starts with a program of that name."""
        found = []
        for proc in self.path("/proc").glob("[0-9]*"):
            try:
                argv = (proc / "cmdline").read_text(errors="replace").split("\0")[:-1]
            except OSError:
                continue
            if argv and program in (None, os.path.basename(argv[0])):
                found.append(Process(int(proc.name), argv, proc))
        return found

    def files_containing(self, *texts):
        """Searches the node's disk, its /run and every log."""
        places = [self.disk, self.logs, f"{self.path('/run')}/"]
        listing = ["find", *places, "-ignore_readdir_race", "-xdev", "-type", "f", "-size", "+0"]
        patterns = [f"--regexp={text}" for text in texts]
        search = subprocess.run(
            [*listing, "-exec", "grep", "--files-with-matches", "-F", *patterns, "{}", "+"],
            env={**os.environ, "LC_ALL": "C"},
            capture_output=True,
            text=True,
        )
        # A file may vanish meanwhile. Any other error would make an empty answer worthless.
        errors = [line for line in search.stderr.splitlines() if "No such file" not in line]
        assert not errors
        return [Path(line) for line in search.stdout.splitlines()]

    def kill(self, pid, name="KILL", **options):
        self.run("busybox", "kill", f"-{name}", pid, **options)

    def daemon(self, program):
        """The one long-lived process of that program, once there is one."""

        def running():
            found = [each for each in self.processes(program) if "job" not in each.argv]
            return found[0] if len(found) == 1 else None  # another is a child, before its exec

        return eventually(running, f"{program} to run")

    def crash(self, program):
        """Kills one of DAEMONS. Something restarts each."""
        self.daemon(program).send()
        if program.startswith("sunaba-"):
            # kubelet would wait twice as long before each restart in the same pod.
            selector = f"--selector=app.kubernetes.io/name={program}"
            run("kubectl", "-n", install.NAMESPACE, "delete", "pod", selector, "--wait=false")

    def wait_for_daemons(self):
        """Until each of Sunaba's workloads has one pod, and that is Ready."""

        def recovered():
            here = f"--field-selector=spec.nodeName={self.name}"
            listing = run("kubectl", "-n", install.NAMESPACE, "get", "pods", here, "--output=json")
            pods = listing.json()["items"]
            leaving = any("deletionTimestamp" in pod["metadata"] for pod in pods)
            ready = [has_condition(pod, "Ready") for pod in pods]
            return not leaving and ready == [True] * len(install.WORKLOADS)

        eventually(recovered, "Sunaba's pods to be Ready", pause=0.5)

    @contextmanager
    def without_containerd(self):
        """It is frozen meanwhile and killed afterwards, so its successor knows nothing of that."""
        containerd = self.daemon("containerd")
        containerd.send("STOP")
        try:
            yield
        finally:
            containerd.send()

    def restart(self, service):
        """Kills a service, such as containerd or kube-apiserver, and waits for its successor."""
        pid_file = layout.RUN / f"{service}.pid"

        def pid():
            return self.run("cat", pid_file).stdout.strip()

        old = pid()
        self.kill(old)
        eventually(lambda: pid() not in ("", old), f"a new {service}")
