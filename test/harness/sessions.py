"""A client of docs/sessions.md, over `kubectl exec`."""

import contextlib
import json
import socket
import subprocess
import time
from dataclasses import dataclass, field

from harness.commands import TIMEOUT, spawn
from harness.lines import DATA, MAX_DATA, MESSAGE, frame
from harness.lines import SESSION as COMMAND

LIMITED = {"resources": {"limits": {"memory": "96Mi"}}}


@dataclass
class Answer:
    messages: list = field(default_factory=list)
    data: bytearray = field(default_factory=bytearray)
    errors: bytearray = field(default_factory=bytearray)

    def all(self, kind):
        return [each for each in self.messages if each["type"] == kind]

    @property
    def done(self):
        assert self.messages[-1]["type"] == "done", self.messages[-1]
        return self.messages[-1]

    @property
    def code(self):
        """That of a failure, or None."""
        return self.messages[-1].get("code")

    @property
    def text(self):
        """The output of a command that has succeeded."""
        assert self.done["status"] == 0, self
        return self.data.decode()


class Session:
    """As a context manager, it goes at the end of the block, whatever is under way."""

    def __init__(self, pod, kind=None, container=None, **fields):
        flags = [f"--container={container}"] if container else []
        command = (*pod.namespace.command, "exec", "-i", *flags, pod.name, "--", COMMAND)
        self.socket, theirs = socket.socketpair()
        with theirs:
            self.process = spawn(*command, stdin=theirs, stdout=theirs)
        self.socket.settimeout(TIMEOUT)
        self.unread = bytearray()
        self.answer = Answer()
        self.written_at = time.monotonic()
        if kind:
            self.say(kind, **{"version": 1} | fields)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # kubectl fails to pass on the end of its input a minute after it last sent any.
        if time.monotonic() - self.written_at > 30:
            self.say("nothing")
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)
            while self.socket.recv(1 << 20):
                pass
        self.socket.close()
        try:
            self.process.wait(TIMEOUT)
        except subprocess.TimeoutExpired:
            self.process.terminate()
            raise

    def write(self, data):
        """After the agent's last frame, nobody takes the rest."""
        with contextlib.suppress(ConnectionError):
            self.socket.sendall(data)
        self.written_at = time.monotonic()

    def say(self, kind, **fields):
        self.write(frame(MESSAGE, json.dumps({"type": kind} | fields).encode()))

    def send(self, data, end=False):
        for at in range(0, len(data), MAX_DATA):
            self.write(frame(DATA, data[at : at + MAX_DATA]))
        if end:
            self.write(frame(DATA, b""))

    def _read(self, size):
        while len(self.unread) < size:
            more = self.socket.recv(1 << 20)
            assert more, f"the stream ended after {self.answer.messages[-3:]}"
            self.unread += more
        taken, self.unread = self.unread[:size], self.unread[size:]
        return taken

    def until(self, check):
        """Reads frames into the answer until that passes the check, and returns it."""
        while not check(self.answer):
            header = self._read(4)
            payload = self._read(int.from_bytes(header[1:], "big"))
            if header[0] == MESSAGE:
                self.answer.messages.append(json.loads(payload))
            else:
                (self.answer.data if header[0] == DATA else self.answer.errors).extend(payload)
        return self.answer

    def expect(self, kind):
        return self.until(lambda answer: answer.all(kind)).all(kind)[0]

    def expect_output(self, text):
        self.until(lambda answer: text in answer.data)

    def finish(self):
        ends = ("done", "failed")
        return self.until(lambda answer: answer.messages and answer.messages[-1]["type"] in ends)


def ask(pod, kind, data=None, **fields):
    """One whole session. `data` is sent with its end."""
    with Session(pod, kind, **fields) as session:
        if data is not None:
            session.send(data, end=True)
        return session.finish()


def sh(pod, script, **fields):
    return ask(pod, "start", argv=["sh", "-ec", script], **fields)


def leave_running(pod, script, **fields):
    """Returns the pid of a command whose session has gone."""
    with Session(pod, "start", argv=["sh", "-ec", script], **fields) as session:
        return session.expect("started")["pid"]


@contextlib.contextmanager
def sandbox(namespace, name, **options):
    """With the user ann, who is in the group crew and cannot enter /closed."""
    pod = namespace.sandbox(name, **options)
    try:
        pod.sh(
            "echo ann:x:1000:1001::/home/ann:/bin/sh >>/etc/passwd; "
            "printf 'ann:x:1001:\\ncrew:x:50:bob,ann\\n' >>/etc/group; "
            "mkdir -p /home/ann /closed/open; chown 1000:1001 /home/ann; chmod 700 /closed"
        )
        yield pod
    finally:
        namespace.delete("sandbox", name, "--wait=false")
