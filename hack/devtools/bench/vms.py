"""A Sandbox's VM, as its node shows it."""

import os
import re
from contextlib import suppress
from pathlib import Path

from devtools.bench.pods import Pods
from devtools.cluster import layout
from devtools.process import Failure, wait_for


def _shims() -> dict[str, Path]:
    """The directory in /proc of each, by the id of its pod's sandbox."""
    found = {}
    for proc in Path("/proc").glob("[0-9]*"):
        argv = _command_line(proc)
        if argv and os.path.basename(argv[0]).startswith("containerd-shim-") and "-id" in argv:
            found[argv[argv.index("-id") + 1]] = proc
    return found


def _command_line(proc: Path) -> list[str]:
    try:
        return (proc / "cmdline").read_text(errors="replace").split("\0")[:-1]
    except OSError:
        return []


def shim_of(pods: Pods, name: str) -> Path:
    everyone = _shims()
    running = [everyone[each] for each in pods.ids(name, "sandbox") if each in everyone]
    if len(running) != 1:
        raise Failure(f"{name} has {len(running)} shims")
    return running[0]


def vmm_command(shim: Path) -> list[str]:
    """Empty while the VM sleeps."""
    for proc in Path("/proc").glob("[0-9]*"):
        argv = _command_line(proc)
        if argv and os.path.basename(argv[0]).startswith("qemu-system-"):
            with suppress(OSError):
                if f"PPid:\t{shim.name}\n" in (proc / "status").read_text():
                    return argv
    return []


def answer_times(pods: Pods, name: str, count: int) -> list[float]:
    """The milliseconds from each start of a VMM on saved state until the guest answered."""
    line = rf"shim {pods.namespace}/{name}: the guest answered ([\d.]+) ms after the VMM's start"

    def logged() -> list[str]:
        return re.findall(line, (layout.LOGS / "containerd.log").read_text(errors="replace"))

    wait_for(f"the shim of {name} to log its times", lambda: len(logged()) >= count, timeout=10)
    return [float(each) for each in logged()[-count:]]
