"""Turns a copy of the machine's mounts into a node's, without changing the machine.

The node sees the machine's files. What a node writes goes to its own disk, a directory of the
cluster's state, or to a tmpfs.
"""

import os
import subprocess
from pathlib import Path

from devtools.cluster import cgroups
from devtools.cluster.layout import RUN, Node
from devtools.mocks import RESOLVER_ADDRESS
from devtools.process import Arg, run

NODE_DIRECTORIES = {
    Path("/var/lib"): ["cni", "containerd", "kubelet", "sunaba", "volumes"],
    Path("/var/log"): ["containers", "pods"],
}

# kubelet sets these, and no namespace confines them. It is shown the values it wants instead.
KUBELET_SYSCTLS = {
    "kernel/keys/root_maxbytes": 25000000,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}


def set_up(node: Node) -> None:
    _mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run")
    RUN.mkdir()
    _mount_sys()
    for parent, names in NODE_DIRECTORIES.items():
        _graft(parent, names, node.disk)
    for name, value in KUBELET_SYSCTLS.items():
        _cover(Path("/proc/sys", name), f"{value}\n")
    _cover(Path("/etc/resolv.conf"), f"nameserver {RESOLVER_ADDRESS}\n")
    _cover(Path("/etc/hosts"), f"127.0.0.1 localhost\n{node.address} {node.name}\n")
    # Pods need mount propagation. These are slaves of the machine's, so none flows back to it.
    _mount("--make-rshared", "/")


def _mount(*args: Arg) -> None:
    run("mount", "--no-mtab", *args)


def _mount_sys() -> None:
    """A new sysfs shows our network devices, and new cgroup mounts start at our own cgroups."""
    hierarchies = cgroups.hierarchies()
    aliases = {path: os.readlink(path) for path in cgroups.ROOT.iterdir() if path.is_symlink()}
    # Left in place, the covered mounts would still mislead whatever reads mountinfo.
    subprocess.run(["umount", "--no-mtab", "--lazy", "/sys"], check=False)
    _mount("-t", "sysfs", "sysfs", "/sys")
    _mount("-t", "bpf", "-o", "mode=700", "bpf", "/sys/fs/bpf")

    if [each.mount_point for each in hierarchies] == [cgroups.ROOT]:
        _mount("-t", "cgroup2", "cgroup2", cgroups.ROOT)
        _vacate_root_cgroup()
        return
    _mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", cgroups.ROOT)
    for each in hierarchies:
        each.mount_point.mkdir()
        named_only = each.controllers.startswith("name=")
        options = f"none,{each.controllers}" if named_only else each.controllers or "rw"
        _mount("-t", each.filesystem, "-o", options, each.filesystem, each.mount_point)
    for path, target in aliases.items():
        path.symlink_to(target)


def _vacate_root_cgroup() -> None:
    """Version 2 lets a cgroup hold processes or hand down controllers, but not both."""
    (cgroups.ROOT / "system").mkdir()
    (cgroups.ROOT / "system/cgroup.procs").write_text("0")
    cgroups.delegate_controllers(cgroups.ROOT)


def _graft(parent: Path, names: list[str], disk: Path) -> None:
    """Adds directories of the node's disk to `parent`, which the machine must not see gain them.

    A tmpfs takes the place of `parent`, with each of the machine's other entries bound into it.
    """
    staging = RUN / "staging"
    staging.mkdir()
    _mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", staging)
    sources = {path.name: path for path in parent.iterdir()}
    for name in names:
        sources[name] = disk / parent.relative_to("/") / name
        sources[name].mkdir(parents=True)
    for name, source in sources.items():
        if source.is_symlink():
            (staging / name).symlink_to(os.readlink(source))
            continue
        if source.is_dir():
            (staging / name).mkdir()
        else:
            (staging / name).touch()
        _mount("--rbind", source, staging / name)
    _mount("--move", staging, parent)
    staging.rmdir()


def _cover(path: Path, content: str) -> None:
    target = path.resolve()
    if target.is_relative_to("/run"):
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(content)
    elif target.exists():
        substitute = RUN / path.name
        substitute.write_text(content)
        _mount("--bind", substitute, target)
