"""An exec in a Sandbox that sleeps, beside one in a runc pod that has first to be started."""

import statistics

from devtools.bench import Comparison, cold_start, exec_time, vms
from devtools.bench.pods import RUNC, SANDBOX, SPEC, Kind, Pods
from devtools.process import wait_for
from devtools.progress import step

NAME = "sleeper"
PROFILES = "/apis/sunaba.dev/v1beta1/namespaces/{}/sandboxprofiles"
PROFILE = {
    "apiVersion": "sunaba.dev/v1beta1",
    "kind": "SandboxProfile",
    "metadata": {"name": NAME},
    "spec": {"podSelector": {"matchLabels": {"app": NAME}}, "sleep": {"after": "2s"}},
}
TEMPLATE = {"metadata": {"labels": {"app": NAME}}, "spec": SPEC}
SLEEPER = Kind(SANDBOX.collection, SANDBOX.manifest | {"spec": {"podTemplate": TEMPLATE}})


def measure(pods: Pods, rounds: int) -> Comparison:
    rounds, profiles = max(2, rounds // 3), PROFILES.format(pods.namespace)
    ours, awake, baseline = [], [], []
    with step(f"Waking a Sandbox {rounds} times and starting {rounds} runc pods, in turn"):
        pods.api.call("POST", profiles, PROFILE)
        pods.start(SLEEPER, NAME)
        shim = vms.shim_of(pods, NAME)
        for number in range(rounds):
            wait_for("the Sandbox to sleep", lambda: not vms.vmm_command(shim), timeout=60)
            name = f"woken-runc-{number}"
            started = cold_start.time_to_ready(pods, RUNC, name)
            baseline.append(started + exec_time.times(pods, name)[0])
            pods.remove(RUNC, name)
            first, second = exec_time.times(pods, NAME, NAME)
            ours.append(first)
            awake.append(second)
        answers = vms.answer_times(pods, NAME, rounds)
        pods.remove(SLEEPER, NAME)
        pods.api.call("DELETE", f"{profiles}/{NAME}")
    print(
        f"wake, from the VMM's start until the guest answers: {statistics.median(answers):.0f} ms"
    )
    print(f"wake, the exec after that one: {statistics.median(awake):.0f} ms")
    return Comparison(ours, baseline, "ms", "a new runc pod")
