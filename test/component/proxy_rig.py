"""What surrounds sunaba-proxy in its tests: a node, guests, and an internet with no way out.

Each guest has a network namespace in which every test address is local, so that a listener on one
port sees what the filter would have steered to it.
"""

import contextlib
import ctypes
import itertools
import json
import os
import queue
import socket
import ssl
import struct
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from devtools.paths import BUILD

ORIGIN, OTHER, RESOLVER = "203.0.113.10", "203.0.113.66", "203.0.113.53"
ORIGIN6 = "2001:db8::10"
SEARCH = ["sunaba-system.svc.cluster.local", "svc.cluster.local", "cluster.local"]
TIMEOUT = 15
P256 = "ec -pkeyopt ec_paramgen_curve:P-256"
CLONE_NEWNET = 0x40000000
IP_PKTINFO = 8


def eventually(probe):
    deadline = time.monotonic() + TIMEOUT
    while not (result := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def spawn(function, *args):
    thread = threading.Thread(target=function, args=args, daemon=True)
    thread.start()
    return thread


def unshare_network():
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "unshare")


def family_of(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


class Network:
    """A network namespace, held by a thread of its own."""

    def __init__(self):
        self.thread = ThreadPoolExecutor(1, initializer=unshare_network)
        script = "link set lo up\n"
        for prefix in ("203.0.113.0/24", "10.0.0.0/8", "198.18.0.0/15"):
            script += f"route add local {prefix} dev lo src 127.0.0.1\n"
        if Path("/proc/net/if_inet6").exists():
            script += f"address add {ORIGIN6} dev lo nodad\n"
        self.run(subprocess.run, ["ip", "-batch", "-"], input=script, text=True, check=True)

    def run(self, function, *args, **options):
        return self.thread.submit(function, *args, **options).result()

    def new_socket(self, kind=socket.SOCK_STREAM, family=socket.AF_INET):
        return self.run(socket.socket, family, kind)

    def bind(self, address, port, kind=socket.SOCK_STREAM):
        sock = self.new_socket(kind, family_of(address))
        sock.setsockopt(socket.IPPROTO_IP, socket.IP_TRANSPARENT, 1)
        # An earlier test's connections to the same port may still be closing.
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, kind == socket.SOCK_STREAM)
        sock.bind((address, port))
        if kind == socket.SOCK_STREAM:
            sock.listen(1024)
        return sock


def read_exactly(sock, size):
    data = bytearray()
    while len(data) < size:
        if not (piece := sock.recv(min(size - len(data), 1 << 20))):
            raise EOFError
        data += piece
    return bytes(data)


def read_all(sock):
    return b"".join(iter(lambda: sock.recv(65536), b""))


def read_line(sock):
    line = b""
    while not line.endswith(b"\r\n"):
        line += read_exactly(sock, 1)
    return line[:-2].decode()


@dataclass
class Message:
    line: str
    fields: dict
    body: bytes = b""

    @property
    def status(self):
        return int(self.line.split()[1])

    @property
    def target(self):
        return self.line.split()[1]

    def read_fields(self, sock):
        while line := read_line(sock):
            name, value = line.split(": ", 1)
            name = name.lower()
            self.fields[name] = f"{self.fields[name]}, {value}" if name in self.fields else value

    def read_body(self, sock):
        self.body = read_exactly(sock, int(self.fields.get("content-length", 0)))
        if self.fields.get("transfer-encoding") == "chunked":
            while size := int(read_line(sock), 16):
                self.body += read_exactly(sock, size + 2)[:-2]
            self.read_fields(sock)


def read_response(sock, bodiless=False):
    message = Message(read_line(sock), {})
    message.read_fields(sock)
    if not bodiless:
        message.read_body(sock)
    return message


def dns_query(name, kind=1, extra=b""):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    header = struct.pack(">6H", 7, 0x100, 1, 0, 0, bool(extra))
    return header + labels + struct.pack(">BHH", 0, kind, 1) + extra


def read_question(query):
    """The name, the type, and where the question ends."""
    labels, at = [], 12
    while query[at]:
        labels.append(query[at + 1 : at + 1 + query[at]].decode())
        at += 1 + query[at]
    return ".".join(labels), int.from_bytes(query[at + 1 : at + 3]), at + 5


def read_dns(sock):
    return read_exactly(sock, int.from_bytes(read_exactly(sock, 2)))


def write_dns(sock, message):
    sock.sendall(len(message).to_bytes(2) + message)


class Internet:
    """A resolver, HTTP on 80, HTTPS on 443 and 8443, and an echo on 7. They note all they see."""

    def __init__(self, directory):
        self.directory = directory
        self.network = Network()
        self.reset()
        self.make_certificate("internet")
        self.make_certificate("guest")
        self.make_certificate("node", issuer="guest")
        self.make_certificate("good", "internet", "*.example.test")
        self.make_certificate("untrusted", "guest", "*.example.test")
        self.make_certificate("misnamed", "internet", "elsewhere.test")
        self.make_certificate("expired", "internet", "*.example.test", days=-1)

        self.sockets = [self.network.bind(RESOLVER, 53, socket.SOCK_DGRAM)]
        spawn(self.serve_datagrams, self.sockets[0])
        services = {7: self.echo, 53: self.dns, 80: self.http, 443: self.https, 8443: self.https}
        for port, service in services.items():
            self.listen("0.0.0.0", port, service)
        self.has_ipv6 = Path("/proc/net/if_inet6").exists()
        if self.has_ipv6:
            self.listen(ORIGIN6, 7, self.echo)
            self.listen(ORIGIN6, 443, self.https)

    def listen(self, address, port, service):
        self.sockets.append(self.network.bind(address, port))
        spawn(self.accept, self.sockets[-1], service)

    @property
    def asked(self):
        """The names that the resolver has heard of."""
        return {read_question(query)[0] for query in self.queries}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for sock in self.sockets:
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
            sock.close()
        self.network.thread.shutdown()

    def reset(self):
        self.queries, self.connections, self.requests, self.errors = [], [], [], []
        self.names = {}  # to addresses of either family, or to None for NXDOMAIN
        self.certificate = "good"
        self.tls12_ciphers = None  # with these, the origin has no TLS 1.3
        self.script = None  # answers a request in place of the 200; a true result closes

    def make_certificate(self, name, issuer=None, host=None, days=2, key=P256):
        def openssl(command):
            subprocess.run(
                ["openssl", *command.split()], cwd=self.directory, check=True, capture_output=True
            )

        extensions = "basicConstraints=critical,CA:TRUE\nkeyUsage=critical,keyCertSign"
        (self.directory / "ext").write_text(f"subjectAltName=DNS:{host}" if host else extensions)
        signer = f"-CA {issuer}.crt -CAkey {issuer}.key" if issuer else f"-key {name}.key"
        openssl(f"req -new -newkey {key} -nodes -keyout {name}.key -subj /CN={name} -out csr")
        openssl(f"x509 -req -in csr {signer} -days {days} -extfile ext -out {name}.crt")

    def pem(self, name):
        return (self.directory / name).read_text()

    def client_context(self, ca):
        context = ssl.create_default_context(cadata=self.pem(f"{ca}.crt"))
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.set_alpn_protocols(["http/1.1"])
        return context

    def accept(self, listener, service):
        with contextlib.suppress(OSError):
            while True:
                peer, _ = listener.accept()
                if service != self.dns:
                    self.connections.append(peer.getsockname()[:2])
                spawn(self.serve, peer, service, self.errors)

    def serve(self, peer, service, errors):
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with peer:
            try:
                service(peer)
            except (OSError, EOFError) as error:
                errors.append(error)

    def answer(self, query, tcp):
        self.queries.append(query)
        name, kind, end = read_question(query)
        trouble = {"missing": 3, "failing": 2, "truncated": 0 if tcp else 0x200}
        known = self.names.get(name, [ORIGIN])
        flags = 3 if known is None else trouble.get(name.split(".")[0], 0)
        family = socket.AF_INET6 if kind == 28 else socket.AF_INET
        addresses = [] if flags else [each for each in known if family_of(each) == family]
        reply = query[:2] + struct.pack(">5H", 0x8180 | flags, 1, len(addresses), 0, 0)
        reply += query[12:end]
        for address in addresses:
            packed = socket.inet_pton(family, address)
            reply += struct.pack(">HHHIH", 0xC00C, kind, 1, 60, len(packed)) + packed
        return reply

    def serve_datagrams(self, sock):
        with contextlib.suppress(OSError):
            while (received := sock.recvfrom(4096))[0]:
                sock.sendto(self.answer(received[0], tcp=False), received[1])

    def dns(self, peer):
        write_dns(peer, self.answer(read_dns(peer), tcp=True))

    def echo(self, peer):
        peer.sendall(b"hello\n")
        peer.sendall(read_all(peer) + b"bye\n")

    def https(self, peer):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        stem = self.directory / self.certificate
        context.load_cert_chain(f"{stem}.crt", f"{stem}.key")
        context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
        if self.tls12_ciphers:
            context.maximum_version = ssl.TLSVersion.TLSv1_2
            context.set_ciphers(self.tls12_ciphers)
        with context.wrap_socket(peer, server_side=True) as secured:
            self.http(secured)

    def http(self, peer):
        while True:
            request = read_response(peer, bodiless=True)
            self.requests.append(request)
            if "expect" in request.fields:
                peer.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.read_body(peer)
            if not self.script:
                peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
            elif self.script(peer, request):
                return


class Proxy:
    """The process, and the node's side of its channel."""

    def __init__(self, internet, wrapper=()):
        self.internet = internet
        self.records, self.pins, self.guests = [], [], []
        self.refuse = set()  # the calls, or kinds of socket, to answer with an error
        self.ids = itertools.count(1)
        self.replies = queue.Queue()
        self.lock = threading.Lock()
        self.stderr = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.channel, theirs = socket.socketpair()
        program = BUILD / "bin/sunaba-proxy"
        command = ["unshare", "--net", "sh", "-c", 'exec "$0" --debug 3<&0 </dev/null', program]
        with theirs:
            self.process = subprocess.Popen([*wrapper, *command], stdin=theirs, stderr=self.stderr)
        self.reader = spawn(self.read)
        self.send_authority()
        self.configure()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.shutdown(socket.SHUT_RDWR)
        try:
            self.process.wait(TIMEOUT)
        finally:
            self.process.kill()
            self.reader.join()
            self.channel.close()
            for guest in self.guests:
                guest.close()
            with self.stderr:
                self.stderr.seek(0)
                self.log = self.stderr.read()
            print(self.log, *self.records[-20:], sep="\n")

    def send(self, message_type, sockets=(), **fields):
        body = json.dumps({"type": message_type, **fields}).encode()
        header = struct.pack(">IHH", len(body), 1, len(sockets))
        with self.lock:
            socket.send_fds(self.channel, [header], [sock.fileno() for sock in sockets])
            self.channel.sendall(body)
        for sock in sockets:
            sock.close()

    def configure(self, **settings):
        roots = self.internet.pem("internet.crt")
        assert "error" not in self.call("configure", resolvers=[RESOLVER], roots=roots, **settings)

    def send_authority(self):
        pem = self.internet.pem
        self.send(
            "authority", root=pem("guest.crt"), certificate=pem("node.crt"), key=pem("node.key")
        )

    def call(self, message_type, sockets=(), **fields):
        self.send(message_type, sockets, id=next(self.ids), **fields)
        return self.replies.get(timeout=TIMEOUT)

    def read(self):
        with contextlib.suppress(EOFError, OSError):
            while True:
                size, _, _ = struct.unpack(">IHH", read_exactly(self.channel, 8))
                self.handle(json.loads(read_exactly(self.channel, size)))

    def handle(self, message):
        if message["type"] == "reply":
            self.replies.put(message)
        elif message["type"] == "audit":
            self.records += message["records"]
        elif {message["type"], message.get("kind")} & self.refuse:
            self.send("reply", id=message["id"], error="refused")
        elif message["type"] == "pin":
            self.pins.append((message["name"], message["addresses"]))
            self.send("reply", id=message["id"])
        else:
            kind = socket.SOCK_DGRAM if message["kind"] == "udp" else socket.SOCK_STREAM
            family = socket.AF_INET6 if message["kind"] == "tcp6" else socket.AF_INET
            made = [self.internet.network.new_socket(kind, family) for _ in range(message["count"])]
            self.send("reply", made, id=message["id"])

    def attach(self, rules, port=443, pins=("api.example.test",), **more):
        """A pin is a name at ORIGIN, or a name and an address. More goes beside the rules."""
        pairs = [(pin, ORIGIN) if isinstance(pin, str) else pin for pin in pins]
        guest = Guest(self, next(self.ids), port)
        self.guests.append(guest)
        reply = self.call(
            "attach",
            guest.listen(),
            attachment=guest.id,
            egress={"rules": rules, **more},
            pins=[{"name": name, "address": address} for name, address in pairs],
        )
        assert "error" not in reply
        return guest

    def record(self, **fields):
        """Waits for the first audit record that has these fields."""
        return eventually(lambda: [r for r in self.records if fields.items() <= r.items()])[0]

    def count_descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def peak_memory(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024


class Guest:
    def __init__(self, proxy, number, port):
        self.proxy, self.id, self.port = proxy, number, port
        self.network = Network()
        self.sockets = []

    def close(self):
        for sock in self.sockets:
            sock.close()
        self.network.thread.shutdown()

    def listen(self):
        datagrams = self.network.bind("0.0.0.0", 53, socket.SOCK_DGRAM)
        datagrams.setsockopt(socket.IPPROTO_IP, IP_PKTINFO, 1)
        bind = self.network.bind
        return [bind("0.0.0.0", self.port), datagrams, bind("0.0.0.0", 53)]

    def update(self, rules, **more):
        egress = {"rules": rules, **more}
        assert "error" not in self.proxy.call("update", attachment=self.id, egress=egress)

    def connect(self, address=ORIGIN, port=None, kind=socket.SOCK_STREAM):
        sock = self.network.new_socket(kind)
        self.sockets.append(sock)
        if kind == socket.SOCK_STREAM:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.settimeout(TIMEOUT)
        sock.connect((address, port or self.port))
        return sock

    def tls(self, name, address=ORIGIN, ca="guest"):
        """The CA that verifies tells an inspected connection from one passed through."""
        context = self.proxy.internet.client_context(ca)
        context.check_hostname = name is not None
        self.sockets.append(context.wrap_socket(self.connect(address), server_hostname=name))
        return self.sockets[-1]

    def fetch(self, request):
        with self.connect() if self.port == 80 else self.tls("api.example.test") as client:
            client.sendall(request)
            return read_response(client)

    def ask(self, query, tcp=False):
        """The code and the addresses. Being connected, UDP hears only the address that it asked."""
        with self.connect("10.96.0.10", 53, socket.SOCK_STREAM if tcp else socket.SOCK_DGRAM) as s:
            if tcp:
                write_dns(s, query)
            else:
                s.send(query)
            reply = read_dns(s) if tcp else s.recv(512)
        assert reply[:2] == query[:2]
        count = int.from_bytes(reply[6:8])
        ends = [read_question(reply)[2] + 16 * (i + 1) for i in range(count)]
        return reply[3] & 15, [socket.inet_ntoa(reply[end - 4 : end]) for end in ends]

    def resolve(self, name):
        return self.ask(dns_query(name))
