"""The proportional set size of idle Sandboxes, beside that of a kernel that has booted alone."""

import time
from statistics import median

from devtools.bench import Comparison, bare_qemu, scaled, starts, vms
from devtools.bench.pods import SANDBOX, Pods
from devtools.progress import step

SANDBOXES = 50
AT_ONCE = 10
BOOTS = 2
IDLE_SECONDS = 10


def _booted_mib(vmm: list[str], kernel_arguments: str) -> float:
    with bare_qemu.scratch_disk() as disk, bare_qemu.booted(vmm, kernel_arguments, disk) as boot:
        time.sleep(IDLE_SECONDS)
        return vms.field(boot.proc / "smaps_rollup", "Pss") / 1024


def measure(pods: Pods, _rounds: int) -> dict[str, Comparison]:
    names = [f"idle-{number}" for number in range(scaled(SANDBOXES))]
    with step(f"Weighing {len(names)} idle Sandboxes, and a cold boot"):
        pods.start(SANDBOX, "model")
        vmm = vms.vmm_command(pods, "model")
        kernel_arguments = pods.shell("model", "cat /proc/cmdline").strip()
        pods.remove_all()
        waves = [names[at : at + AT_ONCE] for at in range(0, len(names), AT_ONCE)]
        served = [name for wave in waves for name in starts.timed(pods, SANDBOX, wave).served]
        # Its QEMU is another copy of the files, so it shares no page with the node's.
        baseline = [_booted_mib(vmm, kernel_arguments) for _ in range(BOOTS)]
        running, spares = vms.of(pods), vms.spares()
        ours = [vms.pss_kib(running[name].processes) / 1024 for name in names]
        own = median(vms.own_kib(running[name].processes) for name in names) / 1024
        spare_mib = [vms.pss_kib(each.processes) / 1024 for each in spares]

    notes = [
        f"anonymous memory and page tables: {own:.1f} MiB",
        f"a spare VM served {len(served)} of {len(names)} starts",
        f"the node's {len(spares)} spare VMs (not counted): {sum(spare_mib):.1f} MiB in all",
    ]
    if served:
        theirs = median(ours[names.index(name)] for name in served)
        notes.insert(2, f"the median of those alone: {theirs:.1f} MiB")
    results = {"idle_memory": Comparison(ours, baseline, "MiB", "a cold boot", notes)}
    if spares:
        results["spare_memory"] = Comparison(spare_mib[-1:], [], "MiB", "")
    return results
