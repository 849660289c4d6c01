"""Connections that the proxy passes on unread."""

import random
import socket
import ssl
from pathlib import Path

import pytest

from component.proxy_ends import (
    KINDS,
    PORT,
    RAW,
    begin_download,
    client_hello,
    https,
    pipes,
    raw_origin,
    reset,
    rules_for,
    send_and_end,
    serve_zeros,
    stuff,
)
from component.proxy_rig import (
    ORIGIN,
    OTHER,
    Proxy,
    eventually,
    read_all,
    read_exactly,
    read_response,
)
from component.proxy_terms import API, get, keyed, rule

# Sockets that the proxy keeps ready for a while.
SPARE = 20


def test_it_is_confined(proxy):
    status = Path(f"/proc/{proxy.process.pid}/status").read_text()
    assert "Seccomp:\t2" in status
    limits = Path(f"/proc/{proxy.process.pid}/limits").read_text()
    assert "Max core file size 0 0" in " ".join(limits.split())
    assert "does not know" in proxy.call("novelty")["error"]


def test_raw_tcp_waits_for_no_client_bytes_and_passes_half_closes(proxy):
    for rules, pins in [
        ([rule(cidrs=["203.0.113.0/24"], ports=[7])], []),
        ([rule(API, ports=[7])], [API]),
    ]:
        client = proxy.attach(rules, port=7, pins=pins).connect()
        assert client.recv(6) == b"hello\n"
        client.sendall(b"abc")
        client.shutdown(socket.SHUT_WR)
        assert read_all(client) == b"abcbye\n"


def test_the_end_of_a_burst_does_not_wait_for_more(proxy, net):
    """Many small pieces in a row have the proxy gather its input."""
    with raw_origin(net) as connect:
        client, server = connect(proxy.attach(RAW, port=PORT))
        for sender, receiver in [(server, client), (client, server)] * 2:
            for _ in range(12):
                sender.sendall(piece := random.randbytes(10000))
                assert read_exactly(receiver, len(piece)) == piece


def test_connections_are_judged_again_on_accept(proxy, net):
    box = proxy.attach([rule(API, ports=[7]), rule(cidrs=["127.0.0.0/8"], ports=[7])], port=7)
    for address, reason in [(OTHER, "no rule allows port 7"), ("127.0.0.1", "no rule can open")]:
        with pytest.raises(ConnectionError):
            box.connect(address).recv(1)
        assert reason in proxy.record(address=address, verdict="deny")["reason"]
    assert net.connections == []


@pytest.mark.parametrize("bytes_per_second", [1 << 40, 3 << 20])
def test_bytes_cross_unchanged_in_both_directions_at_once(proxy, net, bytes_per_second):
    box = proxy.attach(RAW, port=PORT, limits={"bytesPerSecond": bytes_per_second})
    up, down = random.Random(1).randbytes(4 << 20), random.Random(2).randbytes(4 << 20)
    with raw_origin(net) as connect:
        client, server = connect(box)
        send_and_end(client, up)
        send_and_end(server, down)
        assert read_all(server) == up
        assert read_all(client) == down


def test_a_pipe_is_held_only_while_bytes_wait_in_it(proxy, net):
    box, before = proxy.attach(RAW, port=PORT), pipes(proxy)
    with raw_origin(net) as connect:
        client, server = connect(box)
        sent = stuff(server)
        eventually(lambda: pipes(proxy) > before)
        assert read_exactly(client, sent) == b"x" * sent
        eventually(lambda: pipes(proxy) == before)
        client.sendall(b"still open")
        assert server.recv(100) == b"still open"


def test_bytes_left_in_a_pipe_reach_nobody_else(proxy, net):
    box = proxy.attach(RAW, port=PORT, limits={"bytesPerSecond": 1})
    neighbour = proxy.attach(RAW, port=PORT)
    with raw_origin(net) as connect:
        theirs, their_server = connect(neighbour)
        client, server = connect(box)
        server.sendall(b"private" * 100)
        assert client.recv(1) == b"p"
        box.update([])
        send_and_end(their_server, b"public")
        assert read_all(theirs) == b"public"


def test_urgent_data_neither_stalls_nor_ends_a_relay(proxy, net):
    with raw_origin(net) as connect:
        client, server = connect(proxy.attach(RAW, port=PORT))
        client.sendall(b"before")
        assert read_exactly(server, 6) == b"before"
        client.send(b"!", socket.MSG_OOB)
        send_and_end(client, b"after")
        assert read_all(server) == b"after"


@pytest.mark.parametrize("guest_first", [True, False])
def test_a_reset_arrives_as_one_after_the_bytes_before_it(proxy, net, guest_first):
    with raw_origin(net) as connect:
        ends = connect(proxy.attach(RAW, port=PORT))
        first, second = ends if guest_first else reversed(ends)
        second.sendall(b"ready")
        assert read_exactly(first, 5) == b"ready"
        first.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        first.sendall(b"last words")
        reset(first)
        assert read_exactly(second, 10) == b"last words"
        with pytest.raises(ConnectionResetError):
            second.recv(1)


def test_both_ends_see_a_reset_if_the_proxy_dies(net):
    with Proxy(net) as proxy, raw_origin(net) as connect:
        client, server = connect(proxy.attach(RAW, port=PORT))
        server.sendall(b"part")
        assert read_exactly(client, 4) == b"part"
        proxy.process.kill()
        for end in (client, server):
            with pytest.raises(ConnectionResetError):
                end.recv(1)


@pytest.mark.parametrize("guest_first", [True, False])
def test_thousands_of_half_closes_are_passed_on_and_leave_nothing_open(proxy, net, guest_first):
    empty = proxy.count_descriptors()
    box = proxy.attach(RAW, port=PORT)
    with raw_origin(net) as connect:
        for _ in range(2000):
            ends = connect(box)
            first, second = ends if guest_first else reversed(ends)
            with first, second:
                first.shutdown(socket.SHUT_WR)
                assert second.recv(1) == b""
                second.sendall(b"bye")
                second.shutdown(socket.SHUT_WR)
                assert read_all(first) == b"bye"
    eventually(lambda: proxy.count_descriptors() < empty + SPARE)
    proxy.send("detach", attachment=box.id)
    eventually(lambda: proxy.count_descriptors() == empty)


@pytest.mark.parametrize(
    "kind", ["plain", *(pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS)]
)
def test_2000_short_clients_of_an_origin_that_never_closes_first(proxy, net, kind):
    limits = {"requestsPerSecond": 100_000}
    if kind == "plain":
        box = proxy.attach([rule(API)], port=80, limits=limits)
    else:
        box = proxy.attach(rules_for(kind), limits=limits)
    idle = proxy.count_descriptors()
    for _ in range(2000):
        with box.connect() if kind == "plain" else https(box, kind) as client:
            client.sendall(get())
            assert read_response(client).body == b"ok"
    # The origin notes the end of each connection as an error.
    eventually(lambda: len(net.errors) == len(net.connections) == 2000)
    eventually(lambda: proxy.count_descriptors() < idle + SPARE)


@pytest.mark.parametrize("kind", KINDS)
def test_removing_a_rule_cuts_its_download_and_no_other(proxy, net, kind):
    size, other = 32 << 20, "other.example.test"
    net.names, net.script = {other: [OTHER]}, serve_zeros
    box = proxy.attach([*rules_for(kind), rule(other)], pins=[API, (other, OTHER)])
    cut = begin_download(https(box, kind), size)
    kept = begin_download(box.tls(other, address=OTHER, ca="internet"), size)

    box.update([rule(other)])
    with pytest.raises((ConnectionError, ssl.SSLError, EOFError)):
        read_exactly(cut, size)
    eventually(lambda: net.errors)
    assert "closed by a change of policy" in proxy.record(verdict="deny")["reason"]
    assert read_exactly(kept, size) == bytes(size)
    assert len(net.errors) == 1


def test_passthrough_dials_the_name_and_not_the_address(proxy, net):
    box = proxy.attach([rule("*.example.test")], pins=[("decoy.example.test", OTHER)])
    client = box.tls(API, address=OTHER, ca="internet")
    client.sendall(get("/", "Authorization: mine"))
    assert read_response(client).status == 200
    assert net.connections == [(ORIGIN, 443)]
    assert net.requests[0].fields["authorization"] == "mine"


def test_a_client_hello_may_come_one_byte_at_a_time(proxy, net):
    hello = client_hello(net, API)[5:]
    records = b"".join(b"\x16\x03\x01\x00\x01" + bytes([byte]) for byte in hello)
    for rules in ([rule(API)], [keyed()]):
        client = proxy.attach(rules).connect()
        for byte in records:
            client.send(bytes([byte]))
        assert client.recv(6)[::5] == b"\x16\x02"


@pytest.mark.parametrize("name", ["x.example.test", None])
def test_a_denied_or_missing_server_name_gets_an_alert(proxy, net, name):
    with pytest.raises(ssl.SSLError, match="ACCESS_DENIED"):
        proxy.attach([rule(API)]).tls(name)
    assert (name or "names no server") in proxy.record(verdict="deny")["reason"]
    assert net.connections == net.queries == []


def test_a_name_that_turns_private_is_not_dialled(proxy, net):
    net.names = {API: ["10.1.1.1"]}
    box = proxy.attach([keyed(), rule(cidrs=["10.0.0.0/8"], ports=[5432])])
    assert box.fetch(get()).status == 403
    assert net.connections == []
    box.update([keyed(), rule(cidrs=["10.0.0.0/8"])])
    assert box.fetch(get()).status == 200
