"""The proxy's HTTP/1.1 framing against h11's, on seeded corruptions of valid messages.

The proxy may refuse what h11 takes. But what it passes on, h11 must find in the input too, and
must read back from the output.
"""

import contextlib
import random
import socket

import h11
import pytest

from component.proxy_rig import ORIGIN, TIMEOUT, read_all, spawn
from component.proxy_terms import API, get, rule

PORT, ROUNDS = 8080, 400
INNER = get("/inner")
BODIES = [
    b"Content-Length: 0\r\n\r\n",
    b"Content-Length: %d\r\n\r\n%s" % (len(INNER), INNER),
    b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(INNER), INNER),
    b'Transfer-Encoding: Chunked\r\n\r\n2;a = "b"\r\nhi\r\n05\r\n0\r\n\r\n\r\n0\r\nA: b\r\n\r\n',
]
SPLINTERS = [
    *(bytes([byte]) for byte in b'\r\n\t\0\v 019a+-,;:="_\xa0'),
    b"\r\n",
    b"\r\n ",
    b"0x",
    b"0\r\n\r\n",
    b", identity",
    b"Content-Length: 3\r\n",
    b"Transfer-Encoding: chunked\r\n",
    b"Connection: content-length, transfer-encoding\r\n",
]


def corrupt(rng, text):
    for _ in range(rng.randrange(3)):
        edges = [at for at, byte in enumerate(text) if byte in b"\r\n:"]
        at = rng.choice(edges) + rng.randrange(2) if rng.randrange(4) else rng.randrange(len(text))
        text = text[:at] + rng.choice([b"", *SPLINTERS]) + text[at + rng.randrange(2) :]
    return text


def messages(text, role):
    """The start and body of each whole message that h11 finds before the end or an error."""
    found = []
    with contextlib.suppress(h11.RemoteProtocolError):
        while text:
            parser, start, body = h11.Connection(role), None, b""
            if role is h11.CLIENT:
                parser.send(h11.Request(method="GET", target="/", headers=[("Host", API)]))
                parser.send(h11.EndOfMessage())
            parser.receive_data(text)
            parser.receive_data(b"")
            while not isinstance(event := parser.next_event(), h11.EndOfMessage):
                if isinstance(event, h11.Data):
                    body += event.data
                elif isinstance(event, h11.Request):
                    start = (event.method, event.target)
                else:
                    start = event.status_code
            found.append((start, body))
            # RFC 9112 lets a server skip empty lines between requests, and h11 does not.
            text = parser.trailing_data[0].lstrip(b"\r\n")
    return found


class Origin:
    """Notes what reaches it. It answers each whole request with a 200, or once with its reply."""

    def __init__(self, listener):
        self.listener, self.reply = listener, None
        self.seen = []

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                spawn(self.serve, self.listener.accept()[0])

    def serve(self, peer):
        text, answered = b"", 0
        with peer, contextlib.suppress(OSError):
            while piece := peer.recv(65536):
                text += piece
                for message in messages(text, h11.SERVER)[answered:]:
                    answered += 1
                    self.seen.append(message)
                    if self.reply:
                        return peer.sendall(self.reply)
                    peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


@pytest.fixture
def origin(net):
    with net.network.bind(ORIGIN, PORT) as listener:
        origin = Origin(listener)
        thread = spawn(origin.accept)
        yield origin
        listener.shutdown(socket.SHUT_RDWR)
        thread.join(TIMEOUT)


@pytest.fixture
def box(proxy):
    rules = [rule(API, ports=[PORT], http=[{}])]
    return proxy.attach(rules, port=PORT, limits={"requestsPerSecond": 1000000})


def converse(box, text):
    with box.connect() as client, contextlib.suppress(ConnectionError):
        client.sendall(text)
        client.shutdown(socket.SHUT_WR)
        return read_all(client)
    return b""


def test_requests_are_framed_as_h11_frames_them(box, origin):
    rng, passed = random.Random(1), 0
    for _ in range(ROUNDS):
        head = get("/first", method="POST")[:-2]
        text = head + corrupt(rng, rng.choice(BODIES)) + get("/second")
        origin.seen = []
        statuses = [status for status, _ in messages(converse(box, text), h11.CLIENT)]
        assert set(statuses) <= {200, 400, 403}, text
        assert origin.seen == messages(text, h11.SERVER)[: statuses.count(200)], text
        passed += statuses == [200, 200]
    assert ROUNDS / 4 < passed < ROUNDS * 3 / 4


def test_responses_are_framed_as_h11_frames_them(box, origin):
    rng, passed = random.Random(2), 0
    for _ in range(ROUNDS):
        origin.reply = corrupt(rng, b"HTTP/1.1 200 OK\r\n" + rng.choice(BODIES))
        got = messages(converse(box, get()), h11.CLIENT)
        if got and got[0][0] != 502:
            assert got == messages(origin.reply, h11.CLIENT)[:1], origin.reply
            passed += 1
    assert ROUNDS / 4 < passed < ROUNDS * 3 / 4
