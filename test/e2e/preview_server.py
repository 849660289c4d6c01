"""Runs in a guest, on its loopback, and answers as well or as badly as it is asked to."""

import base64
import contextlib
import hashlib
import json
import socket
import threading
import time
from urllib.parse import parse_qsl

PORTS = (8000, 8001, 8002)
OK = b"HTTP/1.1 200 OK\r\n"
BLOCK = bytes(range(256)) * 256
state = {"heads": [], "flooded": 0, "open": 0}


def pieces(stream, fields):
    if fields.get("transfer-encoding") == "chunked":
        while size := int(stream.readline(), 16):
            yield stream.read(size)
            stream.readline()
        stream.readline()
    left = int(fields.get("content-length", 0))
    while left and (piece := stream.read1(min(left, 1 << 16))):
        left -= len(piece)
        yield piece


def reply(peer, value):
    body = json.dumps(value).encode()
    peer.sendall(OK + b"Content-Type: application/json\r\n")
    peer.sendall(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))


def tunnel(peer, stream, fields):
    key = fields["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
    accept = base64.b64encode(hashlib.sha1(key.encode()).digest())
    peer.sendall(b"HTTP/1.1 101 Go\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n")
    peer.sendall(b"Sec-WebSocket-Accept: %s\r\n\r\n\x81\x05hello" % accept)
    while start := stream.read(2):
        mask, data = stream.read(4), stream.read(start[1] & 0x7F)
        peer.sendall(bytes([start[0], len(data), *(b ^ mask[i % 4] for i, b in enumerate(data))]))


def answer(peer, stream):
    head = []
    while line := stream.readline().decode().rstrip():
        head.append(line)
    path, _, query = head[0].split()[1].partition("?")
    asked = dict(parse_qsl(query))
    fields = {name.lower(): value for name, _, value in (x.partition(": ") for x in head[1:])}
    if path == "/state":
        return reply(peer, state)
    state["heads"] = [*state["heads"][-50:], head]

    if "raw" in asked:
        peer.sendall(bytes.fromhex(asked["raw"]) * int(asked.get("times", 1)))
    elif fields.get("upgrade") == "websocket":
        tunnel(peer, stream, fields)
    elif path == "/mirror":
        peer.sendall(OK + b"\r\n")
        for piece in pieces(stream, fields):
            peer.sendall(piece)
    elif path == "/flood":
        peer.sendall(OK + b"\r\n")
        for state["flooded"] in range(1, int(asked["blocks"]) + 1):
            peer.sendall(BLOCK)
    elif path == "/deaf":
        time.sleep(int(asked["seconds"]))
    elif path == "/hold":
        peer.sendall(OK + b"\r\nheld")
        stream.read()
    else:
        digest = hashlib.sha256()
        for piece in pieces(stream, fields):
            digest.update(piece)
        reply(peer, {"head": head, "fields": fields, "sha256": digest.hexdigest()})


def serve(peer):
    state["open"] += 1
    with contextlib.suppress(OSError, IndexError, ValueError), peer, peer.makefile("rb") as stream:
        answer(peer, stream)
    state["open"] -= 1


def listen(listener):
    while True:
        threading.Thread(target=serve, args=listener.accept()[:1]).start()


for listener in [socket.create_server(("127.0.0.1", port), backlog=256) for port in PORTS]:
    threading.Thread(target=listen, args=[listener]).start()
print("listening", flush=True)
