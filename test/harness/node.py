"""The node as its administrator sees it: its disk, logs and processes."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from devtools.cluster import layout, lifecycle
from harness.commands import eventually, run


@dataclass(frozen=True)
class Process:
    """`pid` is the node's number for it, which is what `Node.kill` takes."""

    pid: int
    argv: list[str]
    proc: Path


class Node:
    name = layout.NODE.name
    address = layout.NODE.address
    # All that the node stores, pod logs included. etcd's data is not part of it.
    disk = layout.NODE.disk
    # The logs of Kubernetes, containerd and the mocks.
    logs = layout.LOGS

    def path(self, path):
        """Where the test's process finds one of the node's paths, such as /run/sunaba."""
        init = lifecycle.INIT_FILE.read_text().split()[0]
        return Path(f"/proc/{init}/root{path}")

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

    def kill(self, pid, signal="KILL"):
        run("busybox", "kill", f"-{signal}", pid)

    def restart(self, service):
        """Kills a service, such as containerd or kube-apiserver, and waits for its successor."""
        pid_file = layout.RUN / f"{service}.pid"
        old = run("cat", pid_file).stdout.strip()
        self.kill(old)
        eventually(lambda: run("cat", pid_file).stdout.strip() not in ("", old), f"a new {service}")
