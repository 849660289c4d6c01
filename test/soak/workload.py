"""A user who does one thing at a time to a few sandboxes, and so knows what each must hold."""

import copy
import itertools
import json
import random
import time
from functools import partial

from harness import manifests
from harness.faults import on
from harness.kubectl import condition
from harness.snapshots import fork_of, snapshot
from soak.box import ROUTES, Box, Contents, Snapshot
from soak.stage import Setback, Violation
from soak.tenant import LABELS

OPERATIONS = (
    "create",
    *(f"exec by {route}" for route in ROUTES),
    *("upload", "egress", "snapshot", "fork", "restore", "suspend", "resume", "delete"),
)
MAX_BOXES, MAX_SNAPSHOTS = 2, 2
CURL = ("--silent", "--max-time", "30", "--output", "/dev/null", "--write-out", "%{http_code} ")


class User:
    """Its resident is a sandbox that lives through the whole soak, and so shows what builds up."""

    def __init__(self, stage, name, seed, tenant, neighbour, home):
        self.stage, self.name, self.home = stage, name, home
        self.tenant, self.neighbour = tenant, neighbour
        self.dice = random.Random(f"{seed}/{name}")
        self.serials = itertools.count()
        self.resident, self.boxes, self.snapshots = None, [], []
        self.acknowledged = []

    def move_in(self):
        self.resident = self._start(self._manifest(self.home), Contents())
        self.boxes.clear()

    def tour(self):
        """Does each operation once."""
        self.do("create", self.create, self.home)
        for box in self.boxes[-1:]:
            for route in ROUTES:
                self.do(f"exec by {route}", self.exec, box, route)
            for operation in (self.upload, self.egress, self.snapshot, self.suspend, self.resume):
                if box in self.boxes:
                    self.do(operation.__name__, operation, box)
        for each in self.snapshots[-1:]:
            self.do("fork", self.fork, each)

    def work_until(self, deadline):
        while time.monotonic() < deadline:
            weights, choices = zip(*self._choices(), strict=True)
            self.do(*self.dice.choices(choices, weights)[0])
            self.stage.pause(self.dice.uniform(0, 1))

    def clear_out(self):
        """Leaves only the resident. All else is verified before it goes."""
        for box in [each for each in self.boxes if each.suspended]:
            self.do("resume", self.resume, box)
        for box in list(self.boxes):
            self.do("delete", self.delete, box)
        for each in list(self.snapshots):
            self.do("restore", self.restore, each)
        self.do("exec by kubectl", self.exec, self.resident, "kubectl")
        # The names that a pod has resolved stay for its life, so they belong in the baseline.
        self.do("egress", self.egress, self.resident)

    def recover(self):
        """Waits until each running sandbox can be reached in every way again."""
        for box in self._running():
            steps = [partial(box.verify, route) for route in ROUTES] + [partial(self.egress, box)]
            for step in steps:
                self.do("recovery", partial(self.stage.insist, step, f"{box.name} to recover"))

    def do(self, what, operation, *arguments):
        began, outcome, cause = time.monotonic(), "failed", ""
        label = " ".join([self.name, what, *(getattr(each, "name", "") for each in arguments)])
        try:
            operation(*arguments)
            outcome = "done"
        except Setback as setback:
            cause = f": {setback}"
            if not self.stage.stormy:
                self.stage.violated("progress", f"{label} fails with nothing away{cause}")
                self.stage.pause(2)
        except Violation as violation:
            self.stage.violated(violation.promise, f"{label}: {violation}")
            self._abandon_all()
        self.stage.count(what, outcome)
        self.stage.note(f"{label} {outcome} in {time.monotonic() - began:.1f} s{cause}")

    def _running(self):
        return [self.resident, *(each for each in self.boxes if not each.suspended)]

    def _choices(self):
        """Each is a weight, and the arguments of `do`."""
        pick = self.dice.choice
        box, route = pick(self._running()), pick(ROUTES)
        yield 9, (f"exec by {route}", self.exec, box, route)
        yield 2, ("upload", self.upload, box)
        yield 4, ("egress", self.egress, box)
        if len(self.snapshots) < MAX_SNAPSHOTS:
            yield 2, ("snapshot", self.snapshot, box)
        if self.snapshots:
            yield len(self.snapshots), ("restore", self.restore, pick(self.snapshots))
        if len(self.boxes) < MAX_BOXES:
            yield 2, ("create", self.create, pick(self.stage.nodes))
            if self.snapshots:
                yield 3, ("fork", self.fork, pick(self.snapshots))
        for each in self.boxes:
            if each.suspended:
                yield 4, ("resume", self.resume, each)
            else:
                yield 1, ("suspend", self.suspend, each)
                yield 1, ("delete", self.delete, each)

    def _abandon_all(self):
        """Its model may be wrong from here on, and one fault should be reported once."""
        objects, held = self.tenant.objects, [*self.boxes, *self.snapshots]
        self.boxes, self.snapshots = [], []
        names = {each.name for each in held}
        for event in objects.list("events"):
            if (name := event["involvedObject"]["name"]) in names:
                said = (event.get(key) for key in ("firstTimestamp", "reason", "message"))
                self.stage.note(f"  {name}: {' '.join(map(str, said))}")
        for each in held:
            status = (objects.get(each.kind, each.name) or {}).get("status")
            self.stage.note(f"  {each.name}: {json.dumps(status)}")
            objects.delete(each.kind, each.name)

    # ---- Operations ----

    def create(self, node):
        self._start(self._manifest(node, command=self.tenant.prowler), Contents())

    def exec(self, box, route):
        box.write(route)
        box.verify(route)

    def upload(self, box):
        box.upload(self.dice.randbytes(self.dice.randrange(1, 1 << 20)))

    def egress(self, box):
        allowed = self.tenant.allowed_requests()
        requests = allowed + self.tenant.forbidden_requests(self.neighbour)
        options = (self.dice.choice(["--http1.1", "--http2"]), *CURL)
        # Only the first verifies its peer: an emulated guest takes seconds to read the roots.
        arguments = [*options, *requests[0]]
        for each in requests[1:]:
            arguments += ["--next", "--insecure", *options, *each]
        statuses = box.run(self.dice.choice(ROUTES), 'curl "$@"; true', *arguments).split()
        if "200" in statuses[len(allowed) :]:
            raise Violation("egress", f"a forbidden request has succeeded: {statuses}")
        if statuses[: len(allowed)] != ["200"] * len(allowed):
            raise Setback(f"the statuses are {statuses}")

    def snapshot(self, box):
        taken = Snapshot(snapshot(self._new_name(), box.name), box)
        self.snapshots.append(taken)
        ready = taken.wait_for("Ready", or_reason="Failed")
        if ready["status"] != "True":
            self.snapshots.remove(taken)
            taken.delete()
            raise Setback(ready["message"])

    def fork(self, source):
        """One in four has only the disks. Until it is in the bucket, only its node has it."""
        item, node = source.get(), self.dice.choice(self.stage.nodes)
        if condition(item, "Durable").get("status") != "True":
            node = next(each for each in self.stage.nodes if each.name == item["status"]["node"])
        self._fork(source, node, self.dice.choice(["Memory", "Memory", "Memory", "Disks"]))

    def restore(self, source):
        """The end of every snapshot: it is shown to restore, on either node, and then deleted."""
        source.wait_for("Durable")
        fork = self._fork(source, self.dice.choice(self.stage.nodes), "Memory")
        self.boxes.remove(fork)
        self.snapshots.remove(source)
        source.delete()
        fork.delete()

    def suspend(self, box):
        box.objects.patch("sandbox", box.name, {"spec": {"operatingMode": "Suspended"}})
        box.suspended = True
        box.wait_for("Suspended")
        box.objects.wait_until_gone("pod", box.name)

    def resume(self, box):
        """On either node."""
        template = on(self.dice.choice(self.stage.nodes), box.manifest)["spec"]["podTemplate"]
        spec = {"operatingMode": "Running", "podTemplate": template}
        box.objects.patch("sandbox", box.name, {"spec": spec})
        box.suspended = False
        box.wait_for("Ready")
        self._verify(box)

    def delete(self, box):
        self._verify(box)
        box.get()
        box.delete()
        box.objects.wait_until_gone("pod", box.name)
        self.boxes.remove(box)

    def _new_name(self):
        return f"{self.name}-{next(self.serials)}"

    def _manifest(self, node, **options):
        options |= {"image": manifests.TOOLS, "labels": LABELS}
        return on(node, manifests.sandbox(self._new_name(), **options))

    def _fork(self, source, node, mode):
        manifest = on(node, fork_of(source.parent, self._new_name(), source.name, mode))
        manifest["spec"]["podTemplate"]["metadata"]["labels"] = LABELS
        contents = copy.deepcopy(source.contents)
        if mode == "Disks":
            contents.memory.clear()
        return self._start(manifest, contents)

    def _start(self, manifest, contents):
        box = Box(self.tenant, manifest, contents, self.acknowledged)
        self.boxes.append(box)
        box.wait_for("Ready")
        self._verify(box)
        return box

    def _verify(self, box):
        if self.stage.stormy:
            self.stage.insist(box.verify, f"{box.name} to answer", pause=1)
        else:
            box.verify()
