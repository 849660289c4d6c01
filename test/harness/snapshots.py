"""Snapshots, forks, and a program whose state shows where it has come from."""

import copy
import json

from harness import manifests
from harness.commands import eventually
from harness.namespace import Pod

RESTORE_FROM = "sunaba.dev/restore-from"
RESTORE_MODE = "sunaba.dev/restore-mode"

# It holds MIB of random state and an open file, prints a count, and does what a file says.
KEEPER = """
import hashlib, json, os, socket, sys, time
state = bytearray(os.urandom(int(sys.argv[1]) << 20))
journal = open(sys.argv[2], "a+b", buffering=0)
born, steps = os.urandom(8).hex(), []
server = socket.create_server(("", 7000))
print("born", born, flush=True)
while True:
    with server.accept()[0] as client:
        step = client.makefile().readline().strip()
        if not step:
            continue
        if step != "look":
            steps.append(step)
            state[: len(step)] = step.encode()
            journal.write(f"{step}\\n".encode())
            print("did", step, flush=True)
        journal.seek(0)
        client.sendall(json.dumps({
            "born": born, "steps": steps, "journal": journal.read().decode().split(),
            "state": hashlib.md5(state[:64] + state[::509]).hexdigest(),
            "random": os.urandom(16).hex(),
            "time": time.time(), "host": socket.gethostname(),
        }).encode())
"""
ASK = "exec 3<>/dev/tcp/127.0.0.1/7000; echo $0 >&3; cat <&3"


def snapshot(name, sandbox, **spec):
    return {
        "apiVersion": "sunaba.dev/v1beta1",
        "kind": "SandboxSnapshot",
        "metadata": {"name": name},
        "spec": {"sandboxName": sandbox} | spec,
    }


def take(ns, name, sandbox, **spec):
    """Returns the status, once it is Ready."""
    __tracebackhide__ = True
    ns.apply(snapshot(name, sandbox, **spec))
    ns.wait_for("sandboxsnapshot", name, "Ready")
    return ns.get("sandboxsnapshot", name)["status"]


def fork_of(parent, name, snapshot_name, mode=None):
    """The parent's manifest under another name and label."""
    fork = copy.deepcopy(parent)
    fork["metadata"] = {"name": name}
    annotations = {RESTORE_FROM: snapshot_name} | ({RESTORE_MODE: mode} if mode else {})
    fork["spec"]["podTemplate"]["metadata"] = {"labels": {"app": name}, "annotations": annotations}
    return fork


def keeper(name, mib=1, journal="/journal", **options):
    """A Sandbox that runs KEEPER. Takes the options of `manifests.pod`."""
    command = ("python3", "-c", KEEPER, str(mib), journal)
    return manifests.sandbox(name, image=manifests.TOOLS, command=command, **options)


def ask(pod, step="look", **options):
    """Has a keeper take a step, and returns its report."""
    __tracebackhide__ = True
    return json.loads(pod.exec("bash", "-ec", ASK, step, **options).stdout)


def start_keeper(ns, manifest):
    __tracebackhide__ = True
    pod = ns.start(manifest)
    eventually(lambda: ask(pod, container="main"), "the keeper to listen")
    return pod


def set_mode(ns, name, mode):
    ns.patch("sandbox", name, {"spec": {"operatingMode": mode}})


def suspend(ns, name):
    __tracebackhide__ = True
    set_mode(ns, name, "Suspended")
    ns.wait_for("sandbox", name, "Suspended")
    ns.wait_until_gone("pod", name)


def resume(ns, name):
    __tracebackhide__ = True
    set_mode(ns, name, "Running")
    ns.wait_for("sandbox", name, "Ready")
    return Pod(ns, name)


def reasons(ns, name):
    return {event["reason"] for event in ns.events(name)}
