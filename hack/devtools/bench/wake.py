"""An exec in a Sandbox that sleeps, beside one in a runc pod that has first to be started."""

from statistics import median

from devtools.bench import Comparison, exec_time, starts, vms
from devtools.bench.pods import PROFILES, RUNC, SPEC, Pods, sandbox
from devtools.process import wait_for
from devtools.progress import step

NAME = "sleeper"
PROFILE = {
    "apiVersion": "sunaba.dev/v1beta1",
    "kind": "SandboxProfile",
    "metadata": {"name": NAME},
    "spec": {"podSelector": {"matchLabels": {"app": NAME}}, "sleep": {"after": "2s"}},
}


def measure(pods: Pods, rounds: int) -> Comparison:
    rounds = max(2, rounds // 3)
    samples = {}
    with step(f"Waking a Sandbox {rounds} times and starting {rounds} runc pods, in turn"):
        pods.api.call("POST", pods.path(PROFILES), PROFILE)
        pods.start(sandbox(SPEC, labels={"app": NAME}), NAME)
        for number, phase in enumerate(starts.phases(rounds)):
            wait_for("the Sandbox to sleep", lambda: not vms.vmm_command(pods, NAME), timeout=60)
            name = f"woken-runc-{number}"
            anew = starts.timed(pods, RUNC, [name], phase).ready_ms + exec_time.times(pods, name)[0]
            starts.settle(pods)
            samples[phase] = (anew, *exec_time.times(pods, NAME, NAME))
        answers = vms.answer_times(pods, NAME, rounds)
    baseline, ours, awake = map(list, zip(*map(samples.__getitem__, sorted(samples)), strict=True))
    notes = [
        f"from the VMM's start until the guest answers: {median(answers):.0f} ms",
        f"the exec after that one: {median(awake):.0f} ms",
    ]
    return Comparison(ours, baseline, "ms", "a new runc pod", notes, by_phase=True)
