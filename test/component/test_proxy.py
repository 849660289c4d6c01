"""The real sunaba-proxy, between a test that plays node and guest, and a mock internet."""

import base64
import hashlib
import os
import socket
import ssl
import struct
import threading
import time
from pathlib import Path

import pytest

from component.proxy_rig import (
    ORIGIN,
    OTHER,
    RESOLVER,
    Internet,
    Proxy,
    dns_query,
    eventually,
    read_all,
    read_response,
)

API = "api.example.test"
TOKEN = "canary-0f3a9c51d27e48b6"


def rule(*hosts, ports=(80, 443), **more):
    fields = {"hosts": list(hosts)} if hosts else {}
    return {"id": "rule", "ports": [[port, port] for port in ports], **fields, **more}


def keyed(token=TOKEN, name="model/token", **more):
    return rule(API, credential={"name": name, "bearer": token}, **more)


def get(target="/", *fields, host=API, method="GET"):
    return "\r\n".join([f"{method} {target} HTTP/1.1", f"Host: {host}", *fields, "", ""]).encode()


def assert_closed(client):
    with pytest.raises((ConnectionError, ssl.SSLError, EOFError)):
        if not client.recv(1):
            raise EOFError


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("network namespaces need root")
    with Internet(tmp_path_factory.mktemp("proxy")) as internet:
        yield internet


@pytest.fixture
def net(world):
    world.reset()
    return world


@pytest.fixture
def proxy(net):
    with Proxy(net) as proxy:
        yield proxy
    assert proxy.process.returncode == 0, proxy.log
    assert TOKEN not in proxy.log + repr(proxy.records)


def test_it_is_confined(proxy):
    status = Path(f"/proc/{proxy.process.pid}/status").read_text()
    assert "Seccomp:\t2" in status
    limits = Path(f"/proc/{proxy.process.pid}/limits").read_text()
    assert "Max core file size 0 0" in " ".join(limits.split())
    assert "does not know" in proxy.call("novelty")["error"]


# ---- DNS ----


@pytest.mark.parametrize("tcp", [False, True])
def test_an_allowed_name_is_resolved_afresh_and_pinned_first(proxy, net, tcp):
    box = proxy.attach([rule(API)])
    option = b"\0\0\x29\x10\0\0\0\0\0\0\x0a\xff\x00\0\x06hidden"
    assert box.ask(dns_query("ApI.eXample.test", extra=option), tcp) == (0, [ORIGIN])
    assert proxy.pins == [(API, [ORIGIN])]
    assert [query[2:] for query in net.queries] == [dns_query(API)[2:]]
    assert proxy.record(kind="dns") == {
        "kind": "dns",
        "verdict": "allow",
        "host": API,
        "address": ORIGIN,
        "rule": "rule",
    }


def test_a_denied_name_and_other_types_are_never_resolved(proxy, net):
    box = proxy.attach([rule(API)])
    for tcp in (False, True):
        for kind in (1, 16, 28):
            assert box.ask(dns_query("x.example.test", kind), tcp) == (3, [])
    for kind in (28, 64, 65):
        assert box.ask(dns_query(API, kind)) == (0, [])
    assert net.queries == []
    assert proxy.record(verdict="deny")["reason"] == "no rule allows the host x.example.test"


def test_search_list_candidates_are_told_from_refusals(proxy, net):
    search = ["sunaba-system.svc.cluster.local", "svc.cluster.local", "cluster.local"]
    proxy.call("configure", resolvers=[RESOLVER], search=search)
    box = proxy.attach([rule(API)])
    skipped = [f"{API}.{domain}" for domain in ("default.svc.cluster.local", *search[1:])]
    denied = ["db.default.svc.cluster.local", f"{API}.a.b.svc.cluster.local", f"{API}.other.test"]
    for name in skipped * 3:
        for kind in (1, 28):
            assert box.ask(dns_query(name, kind)) == (3, [])
    for name in denied:
        assert box.resolve(name) == (3, [])
    proxy.record(host=denied[-1])
    assert [(record["verdict"], record["host"]) for record in proxy.records] == [
        *(("skip", name) for name in skipped),
        *(("deny", name) for name in denied),
    ]
    assert net.queries == []


def test_answers_are_filtered(proxy, net):
    net.names = {"mixed.example.test": ["127.0.0.1", "10.1.1.1", ORIGIN], API: ["10.1.1.1"]}
    box = proxy.attach([rule("*.example.test")])
    assert box.resolve("mixed.example.test") == (0, [ORIGIN])
    assert box.resolve(API) == (3, [])
    box.update([rule("*.example.test"), rule(cidrs=["0.0.0.0/0"])])
    assert box.resolve("mixed.example.test") == (0, ["10.1.1.1", ORIGIN])


def test_resolver_trouble(proxy):
    box = proxy.attach([rule("*.example.test")])
    assert box.resolve("truncated.example.test") == (0, [ORIGIN])
    assert box.resolve("missing.example.test") == (3, [])
    assert box.resolve("failing.example.test") == (2, [])
    proxy.refuse = {"pin"}
    assert box.resolve(API) == (2, [])


def test_a_flood_of_refusals_is_counted(proxy):
    box = proxy.attach([])
    for _ in range(1500):
        box.resolve("x.example.test")
    proxy.send("detach", attachment=box.id)
    eventually(lambda: sum(record.get("count", 1) for record in proxy.records) == 1500)
    assert proxy.record(kind="dropped")["count"] > 0


# ---- Relays ----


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


def test_connections_are_judged_again_on_accept(proxy, net):
    box = proxy.attach([rule(API, ports=[7]), rule(cidrs=["127.0.0.0/8"], ports=[7])], port=7)
    for address, reason in [(OTHER, "no rule allows port 7"), ("127.0.0.1", "no rule can open")]:
        with pytest.raises(ConnectionError):
            box.connect(address).recv(1)
        assert reason in proxy.record(address=address, verdict="deny")["reason"]
    assert net.connections == []


def test_descriptors_return_to_baseline(proxy):
    empty = proxy.count_descriptors()
    box = proxy.attach([rule(API, ports=[7])], port=7)
    for _ in range(2000):
        with box.connect() as client:
            client.shutdown(socket.SHUT_WR)
            assert read_all(client) == b"hello\nbye\n"
    eventually(lambda: proxy.count_descriptors() < empty + 10)
    proxy.send("detach", attachment=box.id)
    eventually(lambda: proxy.count_descriptors() == empty)


def test_one_sandbox_at_its_limit_leaves_its_neighbour_alone(proxy):
    box = proxy.attach([rule(API)], port=80)
    held = [box.connect() for _ in range(512)]
    with pytest.raises(ConnectionError):
        box.connect().recv(1)
    assert "too many" in proxy.record(verdict="deny")["reason"]
    assert proxy.attach([rule(API)], port=80).fetch(get()).status == 200
    held[0].sendall(get())
    assert read_response(held[0]).status == 200


def test_passthrough_dials_the_name_and_not_the_address(proxy, net):
    box = proxy.attach([rule("*.example.test")], pins=[("decoy.example.test", OTHER)])
    client = box.tls(API, address=OTHER, ca="internet")
    client.sendall(get("/", "Authorization: mine"))
    assert read_response(client).status == 200
    assert net.connections == [(ORIGIN, 443)]
    assert net.requests[0].fields["authorization"] == "mine"


def test_a_client_hello_may_come_one_byte_at_a_time(proxy, net):
    out = ssl.MemoryBIO()
    session = net.client_context("guest").wrap_bio(ssl.MemoryBIO(), out, server_hostname=API)
    with pytest.raises(ssl.SSLWantReadError):
        session.do_handshake()
    records = b"".join(b"\x16\x03\x01\x00\x01" + bytes([byte]) for byte in out.read()[5:])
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


# ---- Credentials ----


def test_the_credential_replaces_the_guests_own(proxy, net):
    box = proxy.attach([keyed()])
    fields = ["Authorization: Bearer dummy", "X-Api-Key: mine", "Connection: authorization"]
    assert box.fetch(get("/o/a%2Fb?q=private", *fields, "X-Note: dummy")).status == 200
    assert net.requests[0].target == "/o/a%2Fb?q=private"
    assert net.requests[0].fields == {
        "host": API,
        "x-note": "dummy",
        "accept-encoding": "identity",
        "authorization": f"Bearer {TOKEN}",
    }
    assert proxy.record(kind="request") == {
        "kind": "request",
        "verdict": "allow",
        "host": API,
        "address": ORIGIN,
        "port": 443,
        "method": "GET",
        "path": "/o/a%2Fb",
        "status": 200,
        "rule": "rule",
        "credential": "model/token",
    }


def test_a_broader_rule_neither_loses_nor_spreads_the_credential(proxy, net):
    broad = [rule("*.example.test"), rule(cidrs=["0.0.0.0/0"])]
    box = proxy.attach([*broad, keyed(http=[{"paths": ["/v1/**"]}])])
    for target in ("/v1/a", "/v2/a"):
        assert box.fetch(get(target, "Authorization: mine")).status == 200
    assert [r.fields.get("authorization") for r in net.requests] == [f"Bearer {TOKEN}", None]
    box.tls("other.example.test", ca="internet")


def test_inspection_on_another_port(proxy, net):
    assert proxy.attach([keyed(ports=[8443])], port=8443).fetch(get()).status == 200
    assert net.requests[0].fields["authorization"] == f"Bearer {TOKEN}"


COSTLY = [keyed(http=[{"paths": ["/*" + "a" * 250 + "b", "/**"]}])]
JSON = [keyed(http=[{"paths": ["/v1/*.json"]}])]
V1 = [keyed(http=[{"methods": ["GET"], "paths": ["/v1/**", "/one/*"]}])]
POST = b"POST / HTTP/1.1\r\nHost: api.example.test\r\n"
REFUSALS = [
    (V1, get("/v2"), 403, f"no rule allows GET /v2 on the host {API}"),
    (V1, get("/v1/a", method="DELETE"), 403, "no rule allows DELETE"),
    (V1, get("/v1/%2e%2e/admin"), 403, "dot segment"),
    (JSON, get("/v1/admin;.json"), 403, "no rule allows GET /v1/admin;"),
    (COSTLY, get("/" + "a" * 16000), 403, "too long to match"),
    (V1, get("/one/a%2Fb"), 403, "%2F"),
    (V1, get("/v1/a", "X-HTTP-Method-Override: DELETE"), 403, "method override"),
    (V1, get("/v1/a?_method=DELETE"), 403, "method override"),
    ([keyed()], get("/?api_key=mine"), 403, "key in the query"),
    ([keyed()], get(method="TRACE"), 403, "never allowed"),
    ([keyed()], get(f"{API}:443", method="CONNECT"), 403, "never allowed"),
    ([keyed()], get("/", "Upgrade: websocket", "Connection: upgrade"), 501, "not supported"),
    ([keyed(), rule("b.example.test")], get(host="b.example.test"), 421, "its TLS is for"),
    ([keyed(), keyed("another", "b/token")], get(), 403, "neither is sent"),
    ([rule(API, credential={"name": "n", "unavailable": "it is gone"})], get(), 403, "it is gone"),
    ([keyed()], POST + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400, "both"),
    ([keyed()], POST + b"Transfer-Encoding: chunked\r\n\r\n1x\r\n", 400, "chunk"),
    ([keyed()], get("https://b.example.test/"), 400, "different hosts"),
    ([keyed()], get("/", "X: " + "a" * 40000), 431, "larger"),
]


@pytest.mark.parametrize(("rules", "text", "status", "why"), REFUSALS, ids=[r[3] for r in REFUSALS])
def test_a_refused_request_is_explained_and_not_sent(proxy, net, rules, text, status, why):
    response = proxy.attach(rules).fetch(text)
    assert response.status == status
    assert why in response.body.decode()
    assert why in proxy.record(kind="request", verdict="deny", status=status)["reason"]
    assert net.requests == []


def test_a_broken_body_does_not_hide_that_the_credential_was_sent(proxy, net):
    box = proxy.attach([keyed()])
    assert box.fetch(get("/early", "Transfer-Encoding: chunked") + b"1x\r\n").status == 400
    assert "credential" not in proxy.record(path="/early", verdict="deny")
    client = box.tls(API)
    client.sendall(get("/late", "Transfer-Encoding: chunked", method="DELETE"))
    eventually(lambda: net.requests)
    client.sendall(b"1x\r\n")
    assert read_response(client).status == 400
    record = proxy.record(path="/late")
    assert (record["verdict"], record["credential"]) == ("allow", "model/token")


def test_plain_http_carries_no_credential(proxy, net):
    response = proxy.attach([keyed()], port=80).fetch(get())
    assert (response.status, b"only over HTTPS" in response.body) == (403, True)
    client = proxy.attach([rule(API)]).connect()
    client.sendall(get())
    assert b"only TLS" in read_response(client).body
    assert net.connections == []


@pytest.mark.parametrize("certificate", ["untrusted", "misnamed", "expired"])
def test_an_unverified_upstream_gets_nothing(proxy, net, certificate):
    net.certificate = certificate
    response = proxy.attach([keyed()]).fetch(get())
    assert (response.status, b"certificate" in response.body) == (502, True)
    assert net.requests == []
    assert "credential" not in proxy.record(kind="request")


def test_without_an_authority_there_is_no_fallback(proxy, net):
    proxy.send("authority")
    with pytest.raises(ssl.SSLError, match="INTERNAL_ERROR"):
        proxy.attach([keyed()]).tls(API)
    assert net.connections == []


def test_leaves_are_cached_until_the_authority_changes(proxy):
    box = proxy.attach([keyed()])
    first = box.tls(API).getpeercert()
    assert box.tls(API).getpeercert() == first
    proxy.send_authority()
    box.update([keyed()])
    assert box.tls(API).getpeercert()["serialNumber"] != first["serialNumber"]


def test_no_socket_from_the_node_is_a_prompt_failure(proxy):
    proxy.refuse = {"sockets"}
    response = proxy.attach([keyed()]).fetch(get())
    assert (response.status, b"no socket" in response.body) == (502, True)


def test_an_echoed_secret_is_masked(proxy, net):
    secret, stars = TOKEN.encode(), b"*" * len(TOKEN)
    encoded = base64.b64encode(b"user:" + secret)

    def echo(peer, _):
        peer.sendall(b"HTTP/1.1 200 %s\r\nX-Echo: %s\r\nSet-Cookie: a=b\r\n" % (secret, secret))
        peer.sendall(b"Alt-Svc: h3\r\nTransfer-Encoding: chunked\r\n\r\n")
        for byte in b"<" + secret + b">" + encoded:
            peer.sendall(b"1\r\n%c\r\n" % byte)
        peer.sendall(b"0\r\nX-Trailer: %s\r\n\r\n" % secret)

    net.script = echo
    response = proxy.attach([keyed()]).fetch(get())
    assert response.line == "HTTP/1.1 200 " + stars.decode()
    assert set(response.fields) == {"x-echo", "transfer-encoding", "x-trailer"}
    assert response.fields["x-echo"] == response.fields["x-trailer"] == stars.decode()
    assert response.body == b"<" + stars + b">" + encoded[:8] + b"*" * 28 + encoded[36:]


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 1\r\n\r\nx",
        b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n",
        b"HTTP/1.1 200 OK\r\n" + TOKEN.encode() + b"\r\n\r\n",
    ],
    ids=["compressed", "101", "malformed"],
)
def test_a_response_that_cannot_be_checked_is_withheld(proxy, net, reply):
    net.script = lambda peer, _: peer.sendall(reply)
    response = proxy.attach([keyed()]).fetch(get())
    assert (response.status, TOKEN.encode() in response.body) == (502, False)


# ---- HTTP ----


def test_pipelined_requests_are_judged_one_by_one(proxy, net):
    box = proxy.attach([rule(API, "b.example.test")], port=80)
    hidden = get("/hidden")
    text = (
        get("/1", f"Content-Length: {len(hidden)}", method="POST")
        + hidden
        + get("/2", host="x.example.test")
        + get("/3", "Transfer-Encoding: chunked", method="PUT")
        + b"2;a=b\r\nhi\r\n0\r\n\r\n"
        + get("/4", "Upgrade: h2c", host="B.example.test.")
    )
    for size in (len(text), 1):
        net.reset()
        client = box.connect()
        for at in range(0, len(text), size):
            client.sendall(text[at : at + size])
        assert [read_response(client).status for _ in range(4)] == [200, 403, 200, 200]
        assert [(r.target, r.body) for r in net.requests] == [
            ("/1", hidden),
            ("/3", b"hi"),
            ("/4", b""),
        ]
        assert "upgrade" not in net.requests[2].fields
        assert len(net.connections) == 2


def test_interim_bodiless_and_unframed_responses(proxy, net):
    replies = {
        "/hints": b"HTTP/1.1 103 Early\r\n\r\nHTTP/1.1 204 None\r\n\r\n",
        "/head": b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n",
        "/cached": b"HTTP/1.1 304 Same\r\nContent-Length: 5\r\n\r\n",
        "/moved": b"HTTP/1.1 302 Found\r\nLocation: /next\r\nContent-Length: 0\r\n\r\n",
        "/old": b"HTTP/1.0 200 OK\r\n\r\nuntil the close",
    }
    net.script = lambda peer, request: (
        peer.sendall(replies[request.target]) or request.target == "/old"
    )
    client = proxy.attach([keyed()]).tls(API)
    client.sendall(get("/hints") + get("/head", method="HEAD") + get("/cached") + get("/moved"))
    responses = [read_response(client, bodiless=True) for _ in range(5)]
    assert [response.status for response in responses] == [103, 204, 200, 304, 302]
    assert responses[2].fields["content-length"] == "5"
    client.sendall(get("/old"))
    assert read_response(client).body == b"until the close"
    assert [request.target for request in net.requests] == list(replies)


def test_expect_continue_and_a_half_closed_client(proxy, net):
    client = proxy.attach([rule(API)], port=80).connect()
    client.sendall(get("/", "Expect: 100-continue", "Content-Length: 2", method="POST"))
    assert read_response(client, bodiless=True).status == 100
    client.sendall(b"hi")
    client.shutdown(socket.SHUT_WR)
    assert read_response(client).status == 200
    assert (read_all(client), net.requests[0].body) == (b"", b"hi")


def test_an_upstream_that_may_have_ignored_a_body_is_not_used_again(proxy, net):
    client = proxy.attach([keyed()]).tls(API)
    for text in (get("/", "Content-Length: 2") + b"hi", get()):
        client.sendall(text)
        assert read_response(client).status == 200
    assert len(net.connections) == 2


def test_events_arrive_at_once_and_a_break_shows(proxy, net):
    seen = threading.Event()

    def stream(peer, _):
        peer.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n9\r\ndata: 1\n\n\r\n")
        return seen.wait(10)

    net.script = stream
    client = proxy.attach([keyed()]).tls(API)
    client.sendall(get())
    read_response(client, bodiless=True)
    assert client.recv(100) == b"9\r\ndata: 1\n\n\r\n"
    seen.set()
    assert read_all(client) == b""


@pytest.mark.parametrize("inspected", [True, False])
def test_large_bodies_pass_a_slow_reader_in_constant_memory(proxy, net, inspected):
    body = os.urandom(1 << 20) * 32
    head = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body)
    net.script = lambda peer, request: peer.sendall(head + request.body)
    box = proxy.attach([keyed() if inspected else rule(API)])
    client = box.tls(API, ca="guest" if inspected else "internet")
    before = proxy.peak_memory()
    client.sendall(get("/", f"Content-Length: {len(body)}", method="POST") + body)
    time.sleep(0.3)
    assert hashlib.sha256(read_response(client).body).digest() == hashlib.sha256(body).digest()
    assert proxy.peak_memory() - before < len(body) // 4


# ---- Updates ----


def test_rotation_and_revocation_apply_to_the_next_request(proxy, net):
    box = proxy.attach([keyed()])
    client = box.tls(API)
    gone = rule(API, credential={"name": "model/token", "unavailable": "it is gone"})
    for rules, status in [([keyed()], 200), ([keyed("rotated")], 200), ([gone], 403)]:
        box.update(rules)
        client.sendall(get())
        assert read_response(client).status == status
    tokens = [request.fields["authorization"] for request in net.requests]
    assert (tokens, len(net.connections)) == ([f"Bearer {TOKEN}", "Bearer rotated"], 1)


def test_an_update_closes_only_what_it_forbids(proxy, net):
    kept, dropped, tightened = (f"{label}.example.test" for label in "abc")
    box = proxy.attach([keyed(), rule(kept, dropped, tightened)])
    clients = {name: box.tls(name, ca="internet") for name in (kept, dropped, tightened)}
    idle, download = box.tls(API), box.tls(API)
    net.script = lambda peer, _: peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n")
    download.sendall(get("/big"))
    read_response(download, bodiless=True)
    net.script = None

    box.update([keyed(http=[{"paths": ["/"]}]), rule(kept), rule(tightened, http=[{}])])
    for client in (clients[dropped], clients[tightened], download):
        assert_closed(client)
    for client, name in [(clients[kept], kept), (idle, API)]:
        client.sendall(get(host=name))
        assert read_response(client).status == 200
    assert "change of policy" in proxy.record(host=dropped, verdict="deny")["reason"]


def test_rules_that_do_not_parse_close_everything(proxy):
    box = proxy.attach([keyed()])
    client = box.tls(API)
    reply = proxy.call("update", attachment=box.id, egress={"rules": [keyed(unless=[])]})
    assert "unknown field" in reply["error"]
    assert_closed(client)
    assert box.resolve(API) == (3, [])


def test_a_reset_reaches_the_other_side(proxy, net):
    client = proxy.attach([rule(API, ports=[7])], port=7).connect()
    assert client.recv(6) == b"hello\n"
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()
    eventually(lambda: any(isinstance(error, ConnectionResetError) for error in net.errors))
