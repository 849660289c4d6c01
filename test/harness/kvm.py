"""The node that has systemd, cgroup v2 and KVM, as its administrator sees it."""

import subprocess
from pathlib import Path

from devtools.cluster import layout
from devtools.cluster.kvm import machine, membership, shell
from devtools.paths import HACK
from harness.commands import Result, checked


class KvmNode:
    name = layout.KVM_NODE.name
    address = layout.KVM_NODE.address
    daemon_set = membership.DAEMON_SET
    # For any wait on it. It is emulated, and its guests are nested in that.
    timeout = 900

    def __init__(self):
        self.was_running = machine.is_running()

    def join(self):
        subprocess.run([HACK / "cluster", "up", "--kvm-node"], check=True)

    def leave(self):
        subprocess.run([HACK / "cluster", "down", "--kvm-node"], check=True)

    def run(self, *argv, stdin=b"", check=True, timeout=timeout):
        """Runs a command as root, with `ctr` on its PATH. `stdin` is text or bytes."""
        __tracebackhide__ = True
        data = stdin.encode() if isinstance(stdin, str) else stdin
        done = shell.call(*argv, stdin=data, timeout=timeout)
        return checked(Result.of(done), done.args) if check else Result.of(done)

    def sh(self, script, **options):
        __tracebackhide__ = True
        return self.run("sh", "-ec", script, **options)

    def put(self, path, content, mode="644"):
        """Writes a file, and the directories above it. `content` is a Path, text or bytes."""
        data = content.read_bytes() if isinstance(content, Path) else content
        script = 'mkdir -p "${1%/*}"; cat >"$1.new"; chmod "$2" "$1.new"; mv "$1.new" "$1"'
        self.run("sh", "-ec", script, "sh", path, mode, stdin=data)

    def restart(self, service):
        """Restarts containerd or kubelet. The former is serving again when this returns."""
        self.run("systemctl", "restart", service)

    def log(self, service):
        """The shim's messages are in containerd's."""
        return self.run("journalctl", "--output=cat", f"--unit={service}").stdout
