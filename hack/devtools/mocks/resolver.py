"""Answers A queries under example.test, over UDP and TCP. No other name exists."""

import socket
import socketserver
import struct

from devtools.mocks import DOMAIN, ORIGIN_ADDRESS, RESOLVER_ADDRESS
from devtools.mocks.journal import Journal
from devtools.mocks.listener import Listener

HEADER = struct.Struct("!6H")
TYPE_A, CLASS_IN = 1, 1
TYPE_NAMES = {TYPE_A: "A", 5: "CNAME", 12: "PTR", 16: "TXT", 28: "AAAA", 33: "SRV", 65: "HTTPS"}
RESPONSE, RECURSION_DESIRED, RECURSION_AVAILABLE, NXDOMAIN = 0x8000, 0x0100, 0x0080, 3
POINTER_TO_QUESTION = 0xC000 | HEADER.size
TTL = 30


def answer(query: bytes, client: str, journal: Journal) -> bytes | None:
    try:
        ident, flags, *_ = HEADER.unpack_from(query)
        labels, offset = [], HEADER.size
        while length := query[offset]:
            labels.append(query[offset + 1 : offset + 1 + length].decode("latin-1"))
            offset += 1 + length
        kind, _ = struct.unpack_from("!2H", query, offset + 1)
    except (IndexError, struct.error):
        journal.record(client=client, name=None, type="malformed")
        return None

    name = ".".join(labels).lower()
    journal.record(client=client, name=name, type=TYPE_NAMES.get(kind, str(kind)))

    flags = RESPONSE | RECURSION_AVAILABLE | (flags & RECURSION_DESIRED)
    records = []
    if not f".{name}".endswith(f".{DOMAIN}"):
        flags |= NXDOMAIN
    elif kind == TYPE_A:
        address = socket.inet_aton(ORIGIN_ADDRESS)
        records.append(
            struct.pack("!3HIH4s", POINTER_TO_QUESTION, TYPE_A, CLASS_IN, TTL, 4, address)
        )
    question = query[HEADER.size : offset + 5]
    return HEADER.pack(ident, flags, 1, len(records), 0, 0) + question + b"".join(records)


def servers(journal: Journal) -> list[socketserver.BaseServer]:
    class Datagram(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            query, sock = self.request
            if reply := answer(query, self.client_address[0], journal):
                sock.sendto(reply, self.client_address)

    class Stream(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            while length := int.from_bytes(self.rfile.read(2)):
                if reply := answer(self.rfile.read(length), self.client_address[0], journal):
                    self.wfile.write(len(reply).to_bytes(2) + reply)

    address = (RESOLVER_ADDRESS, 53)
    return [socketserver.UDPServer(address, Datagram), Listener(address, Stream)]
