"""The real writer, readers and verifier of an audit store, on a directory of the test's."""

import base64
import json
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from devtools.paths import BUILD
from harness.audit_verifier import LINE, digest, lines_of, start, statement
from harness.commands import eventually

BIN = BUILD / "bin"
PROGRAM = BIN / "sunaba-node"
MIB = 1 << 20
DAY = 86400


def line(namespace="team", pod="box", uid="u1", time="2026-01-01T00:00:00.000Z", **fields):
    subject = {"namespace": namespace, "pod": pod, "uid": uid}
    record = {"version": 1, "time": time, **subject, "kind": "dns", **fields}
    return json.dumps(record, separators=(",", ":")) + "\n"


def flood(namespace, pod, count, **fields):
    return [line(namespace, pod, n=n, path="x" * 900, **fields) for n in range(count)]


def chained(records, seq, head):
    """Lines for these records, with numbers and hashes as root on a node could work them out."""
    for record in records:
        seq += 1
        fields = {key: value for key, value in record.items() if key not in ("seq", "hash")}
        body = json.dumps({**fields, "seq": seq}, separators=(",", ":"))[:-1]
        head = digest(head + digest(body))
        yield f'{body},"hash":"{head}"}}\n'


class Notary:
    """Plays the controller, with a clock that a test can put forward."""

    def __init__(self, node="node-1"):
        self.node, self.anchor, self.ahead = node, {}, timedelta()
        self.key = Ed25519PrivateKey.generate()

    @property
    def pem(self):
        return self.key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)

    def __call__(self, call):
        last, head = self.anchor.get(call["store"]), call["head"]
        follows = last and (last["entry"], last["head"]) == (call["entry"], head)
        if last and not (follows and call["links"]):
            return {"checkpoint": last}
        for link in call["links"]:
            head = digest(head + link)
        time = f"{datetime.now(UTC) + self.ahead:%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z"
        entry = call["entry"] + len(call["links"])
        new = {"node": self.node, "store": call["store"], "entry": entry, "head": head}
        new |= {"time": time, "key": digest(self.key.public_key().public_bytes_raw())[:16]}
        self.anchor[call["store"]] = new | {"signature": self.key.sign(statement(new)).hex()}
        return {"checkpoint": self.anchor[call["store"]]}

    def config_map(self):
        data = {store: json.dumps(each) for store, each in dict(self.anchor).items()}
        return {"metadata": {"name": f"sunaba-checkpoint-{self.node}"}, "data": data}


class Writer:
    """Plays the daemon to a writer. `answer` takes a checkpoint call, and may return None."""

    def __init__(self, store, answer, **settings):
        self.store, self.answer, self.figures = store, answer, []
        self._relay, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        command = store.command(
            "4>&1 >/dev/null", **{"checkpointMs": 50, "size": 1024 * MIB, **settings}
        )
        with theirs:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=theirs, text=True
            )
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def _serve(self):
        with self._relay, suppress(ConnectionError):
            while packet := self._relay.recv(MIB):
                if (message := json.loads(packet))["type"] == "figures":
                    self.figures.append(message)
                elif (answer := self.answer(message)) is not None:
                    self._relay.send(json.dumps(answer).encode())

    def add(self, *lines):
        self.process.stdin.write("".join(lines))
        self.process.stdin.flush()

    def sign(self, *lines):
        """Adds the lines, and waits until the last is under a checkpoint that the ledger has."""
        self.add(*lines)
        last = json.loads(lines[-1])

        def signed():
            files = self.store.root.glob(f"v2/{last['namespace']}/{last['pod']}/*")
            ends = [each for path in files for each in lines_of(path)[-1:]]
            heads = [LINE.fullmatch(e)[3].decode() for e in ends if lines[-1][:-2].encode() in e]
            entries = self.store.entries()
            sealed = [each["seq"] for each in entries if each.get("head") in heads]
            covered = [each["checkpoint"]["entry"] for each in entries if "checkpoint" in each]
            news = [each["seq"] for each in entries if "checkpoint" not in each]
            return sealed and covered and covered[-1] >= news[-1]

        eventually(lambda: _unless_it_vanishes(signed), "a checkpoint", pause=0.02)

    def close(self):
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        self.process.wait()
        self._thread.join()


def _unless_it_vanishes(read):
    with suppress(FileNotFoundError):
        return read()


class Store:
    def __init__(self, root):
        self.root = root

    def command(self, redirections="", size=8 * MIB, **settings):
        job = {"root": str(self.root), "maxBytes": size, "maxAgeMs": 30 * DAY * 1000, **settings}
        script = f'exec "$0" job scribe "$1" 3<&0 {redirections}'
        return ["sh", "-c", script, PROGRAM, json.dumps(job)]

    def writer(self, **settings):
        """One with no daemon to have its checkpoints signed."""
        pipe = subprocess.PIPE
        return subprocess.Popen(self.command(**settings), stdin=pipe, stdout=pipe, text=True)

    def write(self, *lines, **settings):
        with self.writer(**settings) as writer:
            output, _ = writer.communicate("".join(lines))
        assert writer.returncode == 0
        return output

    @contextmanager
    def running(self, answer, **settings):
        writer = Writer(self, answer, **settings)
        try:
            yield writer
        finally:
            writer.close()

    def ask(self, *flags):
        command = [PROGRAM, "audit", f"--store={self.root}", *flags]
        return subprocess.run(command, capture_output=True, text=True)

    def records(self, *flags):
        answer = self.ask("--output=json", *flags)
        assert (answer.returncode, answer.stderr) == (0, "")
        return [json.loads(each) for each in answer.stdout.splitlines()]

    def account(self, namespace, pod):
        """The numbers of a sandbox's records that are kept, and how many are said to be dropped."""
        records = self.records(f"--namespace={namespace}", f"--pod={pod}")
        return [r["n"] for r in records if "n" in r], sum(r.get("count", 0) for r in records)

    def size(self):
        return sum(path.stat().st_size for path in self.root.rglob("*.jsonl"))

    def ledger(self):
        return sorted(self.root.glob("v2/_ledger/*.jsonl"))

    def entries(self):
        return [json.loads(each) for path in self.ledger() for each in lines_of(path)]

    def segment(self, trail="team/box", which="egress"):
        return min(self.root.glob(f"v2/{trail}/*.{which}.jsonl"))

    def rechain(self, path, records):
        """Replaces a file's lines by a chain that is sound in itself. Returns its head."""
        name = "_ledger" if path in self.ledger() else "/".join(path.parts[-3:])
        lines = list(chained(records, 0, start(self.entries()[0]["store"], name)))
        path.write_text("".join(lines))
        return json.loads(lines[-1])["hash"]

    def desk(self, **question):
        """The lines of the desk's answer."""
        ours, theirs = socket.socketpair()
        context = json.dumps({"audit": str(self.root)})
        command = ["sh", "-c", 'exec "$0" job desk "$1" 3<&0', PROGRAM, context]
        with ours, subprocess.Popen(command, stdin=theirs), ours.makefile("rw") as stream:
            theirs.close()
            print(json.dumps({"version": 1, **question}), file=stream, flush=True)
            for each in stream:
                assert each[0] != "!", each
                if each[0] == "+":
                    yield each[1:-1]

    def copy_to(self, root, meanwhile=lambda: None):
        """Through the desk. It calls `meanwhile` once the first segment is on its way."""
        root.mkdir()
        for name, *piece in map(str.split, self.desk(about="audit-copy")):
            path = root / name
            if "_ledger" not in name:
                meanwhile, _ = lambda: None, meanwhile()
            if piece:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("ab" if int(piece[0]) else "wb") as file:
                    file.write(base64.b64decode(piece[1]))
            else:
                path.unlink()
        return Store(root)

    def verify(self, anchor, pem, *flags):
        """Runs `sunaba audit verify`, with the anchor as `sunaba audit save` would have put it."""
        self.root.mkdir(exist_ok=True)
        (self.root / "anchor.json").write_text(json.dumps(anchor))
        (key := self.root.with_suffix(".pem")).write_bytes(pem)
        command = [BIN / "sunaba", "audit", "verify", f"--from={self.root}", f"--key={key}"]
        return subprocess.run([*command, *flags], capture_output=True, text=True)

    def report(self, notary, anchor=None):
        flags = ("-ojson", f"--node={notary.node}")
        done = self.verify(anchor or notary.config_map(), notary.pem, *flags)
        report = json.loads(done.stdout)
        assert done.returncode == ("intact", "changed", "unknown").index(report["result"])
        return report

    def intact(self, notary, anchor=None):
        report = self.report(notary, anchor)
        assert (report["problems"], report["doubts"]) == ([], [])
        return report
