"""Catching a snapshot at one of its stages, and seeing what a fault has left."""

import threading
from contextlib import contextmanager, suppress

from devtools.cluster import layout, lifecycle
from harness import manifests
from harness.commands import eventually
from harness.kubectl import condition
from harness.node import Process
from harness.snapshots import fork_of, resume, set_mode, snapshot
from harness.vm import Vm

SHELF = "/var/lib/sunaba/snapshots"
COPIER = "sunaba-pages"
# It counts in its memory alone, so a count that goes on shows that the process has.
COUNTER = "n=0; mkfifo /in /out; while read -r _ </in; do n=$((n+1)); echo $n >/out; done"


def on(node, manifest):
    manifest["spec"]["podTemplate"]["spec"]["nodeSelector"] = {"kubernetes.io/hostname": node.name}
    return manifest


class Subject:
    """A Sandbox that counts, and that is saved when it is suspended."""

    def __init__(self, cluster, ns, name, node=layout.NODE):
        self.cluster, self.ns, self.name, self.node = cluster, ns, name, node
        self.manifest = on(node, manifests.sandbox(name, command=("sh", "-c", COUNTER)))
        ns.apply(manifests.profile(name, save={"onSuspend": True}))
        self.pod = ns.start(self.manifest)
        self.uid, self.last = self.pod.uid, 0
        self.runs_on()

    def runs_on(self):
        """In the same pod, from where it was."""
        __tracebackhide__ = True
        assert (count(self.pod), self.pod.uid) == (self.last + 1, self.uid)
        self.last += 1

    def begin_snapshot(self, name):
        self.ns.apply(snapshot(name, self.name))

    def begin_save(self):
        set_mode(self.ns, self.name, "Suspended")

    def save_fails(self):
        """Calls the suspension off once it has, and returns the cause."""
        __tracebackhide__ = True
        failure = self.ns.wait_for(
            "sandbox", self.name, "Suspended", "False", "SaveFailed", timeout=180
        )
        set_mode(self.ns, self.name, "Running")
        return failure["message"]

    def suspends_and_resumes(self):
        __tracebackhide__ = True
        self.ns.wait_for("sandbox", self.name, "Suspended")
        self.ns.wait_until_gone("pod", self.name)
        self.uid = resume(self.ns, self.name).uid
        self.runs_on()

    def fork(self, name, snapshot_name, node=None, mode=None):
        return on(node or self.node, fork_of(self.manifest, name, snapshot_name, mode))

    def count_of_fork(self, snapshot_name, node=None):
        __tracebackhide__ = True
        name = f"of-{snapshot_name}"
        first = count(self.ns.start(self.fork(name, snapshot_name, node)))
        self.ns.delete("sandbox", name, "--cascade=foreground")
        return first

    def catching(self, stage):
        """A stage is COPIER, or the kind of a job. For the first node only."""
        node = self.cluster.node
        parent = Vm(node, self.pod).shim if stage == COPIER else node.daemon("sunaba-node")
        return catching(parent, stage)


def count(pod):
    __tracebackhide__ = True
    return int(pod.sh("until [ -p /out ]; do sleep .05; done; echo >/in; cat /out").stdout)


@contextmanager
def catching(parent, what):
    """Stops the parent's next child of that name, or its next job of that kind.

    Gives a function that waits for that, and returns the process.
    """
    caught, over = [], threading.Event()

    def watch():
        while not caught and not over.wait(0.002):
            for pid in (parent.proc / f"task/{parent.pid}/children").read_text().split():
                proc = parent.proc.parent / pid
                try:
                    argv = (proc / "cmdline").read_text().split("\0")
                    if argv[1:3] == ["job", what] or (proc / "comm").read_text() == f"{what}\n":
                        child = Process(int(pid), argv, proc)
                        child.send("STOP")
                        caught.append(child)
                except OSError:
                    continue

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield lambda: eventually(lambda: caught, f"{what} to begin", pause=0.02)[0]
    finally:
        over.set()
        watcher.join()
        for child in caught:
            with suppress(OSError):
                child.send("CONT")


def strike(node, victim, caught):
    """Kills the process that was caught, or a daemon while that process stands still."""
    if victim == "process":
        caught.send()
    else:
        node.crash(victim)


def shelved(snapshot_id, node=layout.NODE):
    """What follows the id in each name that the node has for that snapshot."""
    paths = lifecycle.inside(SHELF, node).glob(f"{snapshot_id}*")
    return sorted(path.name.removeprefix(snapshot_id) for path in paths)


def snapshot_id(ns, name):
    return ns.get("sandboxsnapshot", name)["metadata"]["uid"]


def failure_of(ns, name):
    __tracebackhide__ = True
    return ns.wait_for("sandboxsnapshot", name, "Ready", "False", "Failed")["message"]


def assert_refused(ns, manifest, *causes):
    """By the controller or by the node: the cause is shown, and no container ever runs."""
    __tracebackhide__ = True
    name = manifest["metadata"]["name"]
    ns.apply(manifest)

    def shown():
        said = [event["message"] for event in ns.events(name)]
        said.append(condition(ns.get("sandbox", name), "Ready").get("message", ""))
        assert any(all(cause in each for cause in causes) for each in said), said
        return True

    eventually(shown, f"{name} to be refused")
    statuses = (ns.get("pod", name) or {}).get("status", {}).get("containerStatuses", [])
    assert not any("containerID" in each for each in statuses)
    ns.delete("sandbox", name, "--cascade=foreground")


@contextmanager
def node_settings(cluster, **variables):
    """Runs the node daemons with more flags for a while."""

    def roll_out(*changes):
        cluster.system.kubectl("set", "env", "daemonset/sunaba-node", *changes)
        cluster.system.kubectl("rollout", "status", "daemonset/sunaba-node")

    try:
        roll_out(*(f"SUNABA_{name.upper()}={value}" for name, value in variables.items()))
        yield
    finally:
        roll_out(*(f"SUNABA_{name.upper()}-" for name in variables))
