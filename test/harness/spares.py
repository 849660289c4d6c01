"""The shims that stand by with a spare VM."""

from harness.commands import eventually
from harness.vm import SHIM, parent, vmm_of


def standbys(node):
    return [each for each in node.processes(SHIM) if each.argv[-1] == "standby"]


def left_by(node, uid):
    """The one that is modelled on that pod, or None."""
    found = [each for each in standbys(node) if each.argv[1] == uid and parent(each) == 1]
    return found[0] if found else None


def end_all(node):
    """More come only when another pod starts."""

    def ended():
        present = standbys(node)
        for each in present:
            node.kill(each.pid, "TERM", check=False)
        return not present

    eventually(ended, "the spare VMs to end")


def wait_until_stopped(node, shim):
    """Returns its VMM, once that has rested for a second. The node then knows it as ready."""
    before = None

    def rests():
        nonlocal before
        vmm = vmm_of(node, shim)
        if not vmm:
            return None
        threads = sorted(vmm.proc.glob("task/*/stat"))
        now = [each.read_text().rpartition(")")[2].split()[:13] for each in threads]
        before, same = now, now == before and all(each[0] == "S" for each in now)
        return same and vmm

    return eventually(rests, "the spare VM to be stopped", pause=1)
