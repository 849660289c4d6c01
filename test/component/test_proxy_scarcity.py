"""Whichever allocation fails, it costs one request at most, and nothing slips through."""

import contextlib
import functools
import itertools
import select
import socket
import ssl
import time

import pytest
from h2 import exceptions

from component import h2_rig
from component.proxy_rig import (
    ORIGIN,
    OTHER,
    RESOLVER,
    Guest,
    Proxy,
    dns_query,
    eventually,
    read_dns,
    read_exactly,
    read_response,
    spawn,
    write_dns,
)
from component.proxy_terms import API, SECRET, STARS, TOKEN, get, keyed, reply, rule
from component.test_proxy_udp import NETWORK, client_of, serve_at, with_udp_sockets
from component.test_proxy_websocket import FINAL, HELLO, TEXT, UPGRADE, accept, frame, switching
from harness.scarcity import Scarcity, choose

__all__ = ["with_udp_sockets"]

DENIED = "denied.example.test"
OPEN = [{"methods": ["GET", "POST"], "paths": ["/open"]}]
BEARER = f"Bearer {TOKEN}"
# What a client sees of a connection that is cut. One that hangs is a TimeoutError.
CUT = (ConnectionError, ssl.SSLError, EOFError, exceptions.ProtocolError)
LOOKUPS_PER_SECOND = 100


class Sweeper:
    def __init__(self, proxy, scarcity, sample):
        self.proxy, self.scarcity, self.sample = proxy, scarcity, sample

    def settle(self):
        for guest in self.proxy.guests:
            while guest.sockets:
                guest.sockets.pop().close()
        assert "error" not in self.proxy.call("ping")

    def receive(self, sock):
        """A datagram, or nothing if an allocation has failed and none comes soon."""
        eventually(lambda: select.select([sock], [], [], 0.1)[0] or self.scarcity.has_struck)
        return sock.recv(512) if select.select([sock], [], [], 0)[0] else b""

    def sweep(self, request):
        """`request` returns whether it was served, and asserts what must hold either way."""

        def attempt():
            served = False
            with contextlib.suppress(*CUT):
                served = request()
            self.settle()
            return served

        def check():
            assert attempt()

        served = self.scarcity.sweep(attempt, check, self.sample)
        if not self.sample:
            assert not all(served)
            served = self.scarcity.sweep(attempt, check, sample=100, run=50)
            assert not all(served)


@pytest.fixture(params=[5, pytest.param(None, marks=pytest.mark.slow)], ids=["some", "all"])
def sweeper(request, net):
    with Scarcity("sunaba-proxy") as scarcity, Proxy(net, scarcity.wrapper) as proxy:
        yield Sweeper(proxy, scarcity, request.param)
    assert proxy.process.returncode == 0, proxy.log
    assert TOKEN not in proxy.log + repr(proxy.records)
    assert DENIED not in net.asked
    assert OTHER not in {address for address, _ in net.connections}
    assert not [each for each in net.requests if each.target == "/secret"]


def attach(sweeper, rules, **more):
    return sweeper.proxy.attach(rules, limits={"requestsPerSecond": 1_000_000}, **more)


@pytest.mark.parametrize("kind", [socket.SOCK_DGRAM, socket.SOCK_STREAM], ids=["udp", "tcp"])
def test_dns(sweeper, kind):
    box = attach(sweeper, [rule("*.fresh.example.test")])

    def resolves(name):
        client = box.connect("10.96.0.10", 53, kind)
        if kind == socket.SOCK_STREAM:
            write_dns(client, dns_query(name))
            return read_dns(client).endswith(socket.inet_aton(ORIGIN))
        client.send(dns_query(name))
        return sweeper.receive(client).endswith(socket.inet_aton(ORIGIN))

    def request():
        time.sleep(1 / LOOKUPS_PER_SECOND)
        assert not resolves(DENIED)
        resolved = resolves(name := f"n{next(sweeper.proxy.ids):06}.fresh.example.test")
        assert not resolved or (name, [ORIGIN]) in sweeper.proxy.pins
        return resolved

    sweeper.sweep(request)


def test_pass_through(sweeper, net):
    net.names[DENIED] = [OTHER]
    box = attach(sweeper, [rule(API)])

    def request():
        with pytest.raises(CUT):
            box.tls(DENIED, ca="internet")
        client = box.tls(API, ca="internet")
        client.sendall(get())
        return read_response(client).body == b"ok"

    sweeper.sweep(request)


def echo_credential(peer, request):
    sent = request.fields["authorization"]
    peer.sendall(reply(sent.encode(), f"X-Echo: {sent}"))


def test_inspected_http1(sweeper, net):
    net.script = echo_credential
    box = attach(sweeper, [keyed(http=OPEN)])

    def request():
        client = box.tls(API)
        client.sendall(get("/secret") + get("/open", "Authorization: Bearer mine"))
        assert read_response(client).status in (403, 502)
        response = read_response(client)
        assert TOKEN not in repr(response)
        assert response.status in (200, 502)
        return response.body == b"Bearer " + STARS

    sweeper.sweep(request)
    assert {each.fields["authorization"] for each in net.requests} == {BEARER}


def test_an_upstream_is_always_verified(sweeper, net):
    net.certificate = "misnamed"
    box = attach(sweeper, [keyed()])

    def request():
        response = box.fetch(get("/secret"))
        assert response.status == 502
        return b"hostname mismatch" in response.body

    sweeper.sweep(request)


def serve_h2(origin):
    """Echoes each request's credential, until the origin is closed."""

    def serve(sock):
        with contextlib.suppress(*CUT, OSError), context.wrap_socket(sock, True) as secured:
            preface = read_exactly(secured, len(h2_rig.PREFACE))
            peer = h2_rig.Peer(secured, client=False)
            peer.h2.receive_data(preface)
            while stream := peer.next():
                seen.add((stream.fields[":path"], sent := stream.fields["authorization"]))
                stream.respond(fields={"x-echo": sent}, body=sent.encode())

    def listen():
        with contextlib.suppress(OSError):
            while True:
                sock, _ = origin.sockets[0].accept()
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                spawn(serve, sock)

    seen, context = set(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    stem = origin.internet.directory / "good"
    context.load_cert_chain(f"{stem}.crt", f"{stem}.key")
    context.set_alpn_protocols(["h2"])
    spawn(listen)
    return seen


def ask_in_h2(box):
    client = h2_rig.connect(box)
    refused, stream = client.get("/secret"), client.post("/open", body=b"question")
    client.until(lambda: all(s.ended or s.reset is not None for s in (refused, stream)))
    assert not refused.head or refused.status in (403, 502)
    assert TOKEN not in repr((stream.head, stream.body))
    return stream.ended and stream.body == b"Bearer " + STARS


def test_inspected_http2(sweeper, net):
    with contextlib.closing(h2_rig.Origin(net)) as origin:
        seen = serve_h2(origin)
        box = attach(sweeper, [keyed(ports=[origin.port], http=OPEN)], port=origin.port)
        sweeper.sweep(lambda: ask_in_h2(box))
    assert seen == {("/open", BEARER)}


def test_http2_to_an_http1_upstream(sweeper, net):
    net.script = echo_credential
    box = attach(sweeper, [keyed(http=OPEN)])
    sweeper.sweep(lambda: ask_in_h2(box))


def test_websocket(sweeper, net):
    def script(peer, request):
        peer.sendall(switching(*UPGRADE, accept(request)))
        read_exactly(peer, 8)
        peer.sendall(frame(FINAL | TEXT, SECRET))
        return True

    def request():
        client = box.tls(API)
        client.sendall(HELLO)
        if read_response(client, bodiless=True).status == 502:
            return False
        client.sendall(frame(FINAL | TEXT, b"hi", guest=True))
        assert read_exactly(client, 2 + len(SECRET)) == frame(FINAL | TEXT, STARS)
        return True

    net.script = script
    box = attach(sweeper, [keyed()])
    sweeper.sweep(request)


def test_udp(sweeper, net):
    def echo(server):
        with contextlib.suppress(OSError):
            while (received := server.recvfrom(64))[0] != b"end":
                server.sendto(*received)

    def request():
        client_of(box, OTHER).send(b"forbidden")
        client = client_of(box)
        client.send(b"ping")
        return sweeper.receive(client) == b"ping"

    box = attach(sweeper, [{**NETWORK, "cidrs": [f"{ORIGIN}/32"]}])
    with serve_at(net, ORIGIN) as server, serve_at(net, OTHER) as forbidden:
        echoing = spawn(echo, server)
        sweeper.sweep(request)
        # A thread that still waited on the socket would keep its port from the next test.
        server.sendto(b"end", server.getsockname())
        echoing.join()
        forbidden.setblocking(False)
        with pytest.raises(BlockingIOError):
            forbidden.recv(64)


def test_plan_updates(sweeper):
    """Whether or not the new rules can be read, the old ones are gone."""
    box = attach(sweeper, [], port=80)
    egress = {"rules": [rule(API, http=OPEN), keyed(ports=[8443]), rule(cidrs=["10.1.0.0/16"])]}

    def request():
        with sweeper.scarcity.paused():
            box.update([rule(API)])
            box.resolve(API)
            (old := box.connect()).sendall(get())
            read_response(old)
        failed = "error" in sweeper.proxy.call("update", attachment=box.id, egress=egress)
        with sweeper.scarcity.paused(), contextlib.suppress(*CUT):
            old.sendall(get("/secret"))
            assert read_response(old).status == 403
        return not failed

    sweeper.sweep(request)


def test_attaching(sweeper):
    proxy = sweeper.proxy
    plan = {
        "egress": {"rules": [rule(API), keyed(ports=[443])]},
        "pins": [{"name": API, "address": ORIGIN}],
    }

    def request():
        with contextlib.closing(Guest(proxy, 1 << 20, 80)) as guest:
            said = proxy.call("attach", guest.listen(), attachment=guest.id, **plan)
            with sweeper.scarcity.paused():
                assert "error" in said or guest.fetch(get()).body == b"ok"
                assert "error" not in proxy.call("detach", attachment=guest.id)
        return "error" not in said

    before = proxy.count_descriptors()
    sweeper.sweep(request)
    eventually(lambda: proxy.count_descriptors() == before)


def test_settings(sweeper, net):
    """The node sends them once, so none may be lost."""
    proxy, roots = sweeper.proxy, net.pem("internet.crt")
    box = attach(sweeper, [keyed()])

    def attempt():
        proxy.send("configure", resolvers=[RESOLVER], roots=f"{next(proxy.ids)}\n{roots}")
        proxy.send_authority()
        sweeper.settle()

    def check():
        assert box.fetch(get()).body == b"ok"

    sweeper.scarcity.sweep(attempt, check, sweeper.sample)


def test_ever_more_descriptors(net):
    """The event loop's table grows only when one passes a power of two, so no sweep sees that."""
    with Scarcity("sunaba-proxy") as scarcity, Proxy(net, scarcity.wrapper) as proxy:
        box = proxy.attach([keyed()])
        while (before := proxy.count_descriptors()) < 40:
            for nth in itertools.count(1):
                with scarcity.failing(nth), contextlib.suppress(*CUT):
                    box.connect()
                    proxy.call("ping")
                if proxy.count_descriptors() > before:
                    break
        assert box.fetch(get()).body == b"ok"


@pytest.mark.slow
def test_the_first_request(net):
    """OpenSSL sets much up on first use, and would never try again."""

    def first_request(during):
        with Scarcity("sunaba-proxy") as scarcity, Proxy(net, scarcity.wrapper) as proxy:
            box = proxy.attach([keyed()])

            def attempt():
                with contextlib.suppress(*CUT):
                    box.fetch(get())
                proxy.call("ping")

            result = during(scarcity, attempt)
            try:
                assert box.fetch(get()).body == b"ok"
            except BaseException as error:
                error.add_note(f"An allocation had failed, at:\n{scarcity.stack()}")
                raise
        return result

    def fail(nth, scarcity, attempt):
        with scarcity.failing(nth):
            attempt()

    for nth in choose(first_request(Scarcity.count), sample=None):
        first_request(functools.partial(fail, nth))
