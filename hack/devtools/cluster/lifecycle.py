"""Starts and ends the cluster's init, and tells whether the one that runs is still good."""

import hashlib
import shutil
import subprocess
from pathlib import Path

from devtools.cluster import cgroups, layout
from devtools.cluster.layout import STATE
from devtools.paths import CACHE, PACKAGE
from devtools.process import SYSTEM_PATH, Failure, tail, wait_for

# "PID START_TIME BOOT_ID" of the init. hack/cluster reads it too.
INIT_FILE = STATE / "init"
FINGERPRINT_FILE = STATE / "fingerprint"
INIT_LOG = layout.LOGS / "init.log"
# The init runs from a copy of this package, so that it does not depend on any checkout.
CODE = STATE / "code"
INNER_SOURCES = ("cluster/inner/*.py", "cluster/layout.py", "mocks/*.py")


def fingerprint(programs: list[Path], cni: Path) -> str:
    """Changes with anything that a running cluster could not pick up."""
    digest = hashlib.sha256(repr((programs, cni)).encode() + layout.ORIGIN_CA.cert.read_bytes())
    for pattern in INNER_SOURCES:
        for source in sorted(PACKAGE.glob(pattern)):
            digest.update(source.read_bytes())
    return digest.hexdigest()


def is_running() -> bool:
    try:
        recorded = INIT_FILE.read_text()
        return recorded == _identify(int(recorded.split()[0]))
    except (OSError, ValueError, IndexError):
        return False


def is_current(expected: str) -> bool:
    return is_running() and FINGERPRINT_FILE.exists() and FINGERPRINT_FILE.read_text() == expected


def start(programs: list[Path], cni: Path) -> None:
    """Returns once the namespaces can be entered. The services are then still starting."""
    STATE.mkdir(mode=0o700)
    for directory in (layout.BIN, layout.CONFIG, layout.LOGS, layout.PKI):
        directory.mkdir()
    for program in programs:
        (layout.BIN / program.name).symlink_to(program)
    layout.CNI_BIN.symlink_to(cni)
    shutil.copytree(PACKAGE, CODE / PACKAGE.name)

    # The init joins the cgroups before it gets a cgroup namespace, which is rooted where it is
    # created. Its parent stays out: version 2 could hand no controller down past it.
    join = 'while [ "$1" != -- ]; do echo 0 >"$1/cgroup.procs"; shift; done; shift; exec "$@"'
    command = [
        *("unshare", "--pid", "--mount", "--net", "--uts", "--ipc"),
        *("--fork", "--kill-child", "--mount-proc", "--propagation=slave"),
        *("sh", "-ec", join, "sh", *map(str, cgroups.create()), "--"),
        *("unshare", "--cgroup", "/usr/bin/python3", "-B", "-m", "devtools.cluster.inner"),
    ]
    environment = {
        "PATH": f"{layout.BIN}:{SYSTEM_PATH}",
        "PYTHONPATH": str(CODE),
        "SUNABA_CACHE": str(CACHE),
    }
    with INIT_LOG.open("w") as log:
        parent = subprocess.Popen(
            command,
            env=environment,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
    assert parent.stdout
    with parent.stdout:
        if parent.stdout.readline() != b"ready\n":
            parent.wait()
            raise Failure(f"the cluster did not start:\n{tail(INIT_LOG.read_text())}")
    INIT_FILE.write_text(_identify(_child_of(parent.pid)))
    FINGERPRINT_FILE.write_text(fingerprint(programs, cni))


def destroy() -> None:
    """Also clears what a killed cluster, or one from before a reboot, left behind."""
    cgroups.destroy()
    wait_for("the cluster's init to end", lambda: not is_running(), timeout=30, pause=0.05)
    if STATE.exists():
        shutil.rmtree(STATE)


def _stat(pid: int | str) -> list[str]:
    """The fields of /proc/PID/stat, from the third on."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def _identify(pid: int) -> str:
    state, *_, started = _stat(pid)[:20]
    if state == "Z":
        raise ProcessLookupError(pid)
    return f"{pid} {started} {Path('/proc/sys/kernel/random/boot_id').read_text()}"


def _child_of(parent: int) -> int:
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if int(_stat(entry.name)[1]) == parent:
                return int(entry.name)
        except OSError:
            continue
    raise Failure(f"the cluster's init ended:\n{tail(INIT_LOG.read_text())}")
