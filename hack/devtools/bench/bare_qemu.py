"""Baselines on the runtime root's QEMU alone, with the options of a running Sandbox's VMM."""

import json
import re
import shutil
import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from devtools.cluster import layout
from devtools.paths import BUILD
from devtools.process import Failure, run, tail

ROOT = BUILD / "runtime-root"
LIBRARIES = ROOT / "usr/lib/x86_64-linux-gnu"
LOADER = (str(LIBRARIES / "ld-linux-x86-64.so.2"), "--library-path", str(LIBRARIES))
TIMEOUT_SECONDS = 180
# The default of 128 MiB/s is meant for a network, and would flatter the ratio.
MAX_BANDWIDTH = 1 << 40
FLAGS = ("-nodefaults", "-no-user-config", "-no-reboot", "-S")
KEPT = ("-display", "-machine", "-accel", "-cpu", "-smp", "-m", "-global", "-mon", "-serial")
FEATURES = "^has_journal,quota,project"
DISK = "qcow2,node-name=disk,cache.no-flush=on,file.driver=file,file.filename={}"


@dataclass(frozen=True)
class Qemu:
    pid: int
    streams: dict[str, Any]
    """One for each of its character devices, by id."""


@dataclass(frozen=True)
class Boot:
    proc: Path
    milliseconds: float
    """From QEMU's start until the agent answered."""


def _options(vmm: list[str]) -> list[tuple[str, str]]:
    words = [word for word in vmm[1:] if word not in FLAGS]
    return list(zip(words[0::2], words[1::2], strict=True))


@contextmanager
def _running(vmm: list[str], memory: str, disk: Path, *more: str) -> Iterator[Qemu]:
    """It has no network."""
    argv = [*LOADER, f"{ROOT}{vmm[0]}", "-nodefaults", "-no-user-config", "-no-reboot", *more]
    argv += ["-L", f"{ROOT}/usr/share/qemu", "-L", f"{ROOT}/usr/share/seabios"]
    size = dict(_options(vmm))["-m"]
    argv += ["-object", f"{memory},id=ram,size={size}M", "-blockdev", DISK.format(disk)]
    argv += ["-netdev", "hubport,id=net,hubid=0"]
    with ExitStack() as stack:
        streams, theirs = {}, []
        for option, value in _options(vmm):
            if option in KEPT or option == "-device" or "null-co" in value:
                argv += [option, value]
            elif found := re.match(r"socket,id=(\w+),", value):
                ours, other = map(stack.enter_context, socket.socketpair())
                ours.settimeout(TIMEOUT_SECONDS)
                streams[found[1]] = stack.enter_context(ours.makefile("rwb", buffering=0))
                theirs.append(other)
                argv += [option, f"{found[0]}fd={other.fileno()}"]
        log = stack.enter_context(tempfile.TemporaryFile("w+"))
        fds = [each.fileno() for each in theirs]
        qemu = stack.enter_context(subprocess.Popen(argv, pass_fds=fds, stderr=log))
        stack.callback(qemu.kill)
        for each in theirs:
            each.close()
        try:
            yield Qemu(qemu.pid, streams)
        except (OSError, EOFError) as error:
            log.seek(0)
            raise Failure(f"the baseline's QEMU failed: {error}\n{tail(log.read())}") from error


@contextmanager
def scratch_disk() -> Iterator[Path]:
    """An empty one like a template's, on the filesystem that has the node's snapshots."""
    with tempfile.TemporaryDirectory(dir=layout.STATE) as directory:
        raw, disk = Path(directory, "raw"), Path(directory, "disk")
        run(*LOADER, ROOT / "usr/sbin/mke2fs", "-q", "-text4", f"-O{FEATURES}", raw, "1G")
        run(*LOADER, ROOT / "usr/bin/qemu-img", "convert", "-O", "qcow2", raw, disk)
        yield disk


def _health_check() -> bytes:
    """A ttrpc request on stream 1."""
    names = (b"grpc.Health", b"Check")
    body = b"".join(b"%c%c%b" % (n << 3 | 2, len(name), name) for n, name in enumerate(names, 1))
    return struct.pack("!IIBB", len(body), 1, 1, 0) + body


@contextmanager
def booted(vmm: list[str], kernel_arguments: str, blank: Path) -> Iterator[Boot]:
    disk = shutil.copyfile(blank, blank.with_name("booted"))
    kernel = ("-kernel", f"{ROOT}/guest/vmlinux", "-initrd", f"{ROOT}/guest/initrd")
    with _running(vmm, "memory-backend-ram", disk, *kernel, "-append", kernel_arguments) as qemu:
        started = time.monotonic()
        qemu.streams["port1"].write(_health_check())
        if not qemu.streams["port1"].read(1):
            raise EOFError(qemu.streams["console"].read(4096).decode(errors="replace"))
        yield Boot(Path(f"/proc/{qemu.pid}"), (time.monotonic() - started) * 1000)


def _receive(monitor: Any) -> Any:
    if not (line := monitor.readline()):
        raise EOFError("its monitor closed")
    message = json.loads(line)
    if "error" in message or message.get("data", {}).get("status") == "failed":
        raise Failure(f"the baseline's QEMU said {message}")
    return message


def _execute(monitor: Any, command: str, arguments: dict[str, Any]) -> Any:
    monitor.write(json.dumps({"execute": command, "arguments": arguments}).encode())
    while "return" not in (message := _receive(monitor)):
        pass
    return message["return"]


def _migrate_ms(vmm: list[str], memory: Path, blank: Path, uri: str) -> float:
    """Of a stopped VM with that memory. Every page is mapped before it begins."""
    backend = f"memory-backend-file,mem-path={memory},share=off,readonly=on,rom=off,prealloc=on"
    with _running(vmm, backend, blank, "-S") as qemu:
        monitor = qemu.streams["monitor"]
        events = {"capability": "events", "state": True}
        _execute(monitor, "qmp_capabilities", {})
        _execute(monitor, "migrate-set-capabilities", {"capabilities": [events]})
        _execute(monitor, "migrate-set-parameters", {"max-bandwidth": MAX_BANDWIDTH})
        started = time.monotonic()
        _execute(monitor, "migrate", {"uri": uri})
        while _receive(monitor).get("data", {}).get("status") != "completed":
            pass
        return (time.monotonic() - started) * 1000


def migration_ms(vmm: list[str], memory: Path, blank: Path) -> float:
    """Into a second QEMU, whose memory is a file that forks could map."""
    target, address = blank.with_name("migrated"), blank.with_name("socket")
    disk = shutil.copyfile(blank, blank.with_name("receiving"))
    backend = f"memory-backend-file,mem-path={target},share=on"
    target.touch()
    with _running(vmm, backend, disk, "-S", "-incoming", "defer") as qemu:
        _execute(qemu.streams["monitor"], "qmp_capabilities", {})
        _execute(qemu.streams["monitor"], "migrate-incoming", {"uri": f"unix:{address}"})
        milliseconds = _migrate_ms(vmm, memory, blank, f"unix:{address}")
    target.unlink()
    return milliseconds


def dump_ms(vmm: list[str], memory: Path, blank: Path) -> float:
    """To a file, as a stream that each fork would have to read in whole."""
    target = blank.with_name("dumped")
    milliseconds = _migrate_ms(vmm, memory, blank, f"file:{target}")
    target.unlink()
    return milliseconds
