"""The real `sunaba`, before an agent that a test plays."""

import io
import json
import struct
import subprocess
import tarfile

from component.cli_rig import POD, SANDBOX, SUCCESS, Rig, accept_upgrade, frame_head
from devtools.paths import BUILD

MESSAGE, DATA, ERRORS = range(3)
MAX_DATA = 64 << 10


def archive(*members):
    """Each is a name, with bytes for a file, None for a directory, or a type and a link."""
    with io.BytesIO() as out:
        with tarfile.open(fileobj=out, mode="w") as tar:
            for name, what in members:
                entry = tarfile.TarInfo(name)
                entry.mode = 0o6755
                if isinstance(what, bytes):
                    entry.size = len(what)
                else:
                    entry.type, entry.linkname = what or (tarfile.DIRTYPE, "")
                tar.addfile(entry, io.BytesIO(what) if entry.size else None)
        return out.getvalue()


class Peer:
    """The agent's end of a session. Reading raises EOFError once the client has gone."""

    def __init__(self, handler):
        self.handler, self.unread = handler, b""
        self.request = self.receive()

    def _read(self, size):
        if len(data := self.handler.rfile.read(size)) < size:
            raise EOFError
        return data

    def read_websocket(self):
        """The opcode and the payload of the client's next frame."""
        first, size = struct.unpack("!BB", self._read(2))
        if (size := size & 0x7F) > 125:
            size = int.from_bytes(self._read(2 if size == 126 else 8))
        mask = int.from_bytes((self._read(4) * (size // 4 + 1))[:size])
        return first & 0xF, (int.from_bytes(self._read(size)) ^ mask).to_bytes(size)

    def _take(self, size):
        while len(self.unread) < size:
            self.unread += self.read_websocket()[1][1:]
        taken, self.unread = self.unread[:size], self.unread[size:]
        return taken

    def receive(self):
        """A message, or data."""
        head = self._take(4)
        payload = self._take(int.from_bytes(head[1:]))
        return json.loads(payload) if head[0] == MESSAGE else payload

    def send_raw(self, data, channel=1):
        self.handler.wfile.write(frame_head(len(data) + 1) + bytes([channel]) + data)

    def send(self, data, kind=DATA):
        for at in range(0, len(data), MAX_DATA):
            piece = data[at : at + MAX_DATA]
            self.send_raw(bytes([kind]) + len(piece).to_bytes(3) + piece)

    def say(self, kind, **fields):
        self.send(json.dumps({"type": kind, **fields}).encode(), MESSAGE)

    def done(self, **fields):
        self.say("done", **fields)
        self.send_raw(json.dumps(SUCCESS).encode(), channel=3)
        self.wait_for_the_end()

    def wait_for_the_end(self):
        while True:
            self.receive()


class SessionRig(Rig):
    """`play(peer)` serves each session of the Sandbox "box"; `ended` has those that are over."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.play, self.peers, self.ended = None, [], []

    def _answer(self, request, handler):
        if request.path.endswith("/exec"):
            accept_upgrade(handler)
            self.peers.append(peer := Peer(handler))
            try:
                self.play(peer)
            except (EOFError, OSError):
                self.ended.append(peer)
            return None
        if not request.path.endswith("/box"):
            return 200, {}, {"metadata": {}, "items": []}
        return 200, {}, SANDBOX if "/sandboxes/" in request.path else POD

    def packs(self, data):
        def play(peer):
            peer.send(data)
            peer.done()

        self.play = play

    def spawn(self, *arguments, **streams):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [BUILD / "bin/sunaba", *arguments],
            env={"HOME": self.home, "PATH": f"{self.home}/bin:/usr/bin:/bin"},
            cwd=self.out,
            **pipes | streams,
        )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def run(self, *arguments, stdin=b""):
        """The status, the output and the errors."""
        process = self.spawn(*arguments)
        out, errors = process.communicate(stdin, timeout=60)
        return process.returncode, out, errors.decode()
