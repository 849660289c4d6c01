"""Credentials that the proxy adds, and keeps from the guest."""

import base64
import ssl

import pytest

from component.proxy_rig import (
    ORIGIN,
    eventually,
    read_response,
    spawn,
)
from component.proxy_terms import API, TOKEN, get, holding, keyed, reply, rule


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


def test_several_headers_are_all_sent_and_all_masked(proxy, net):
    second = "second-" + TOKEN[::-1]
    several = keyed()
    several["credential"]["more"] = [{"field": "X-Org", "prefix": "Org ", "secret": second}]
    net.script = lambda peer, _: peer.sendall(reply(f"{TOKEN} {second}\n".encode()))
    response = proxy.attach([several]).fetch(get("/", "x_org: mine", "X-Org: mine"))
    assert net.requests[0].fields == {
        "host": API,
        "accept-encoding": "identity",
        "authorization": f"Bearer {TOKEN}",
        "x-org": f"Org {second}",
    }
    assert response.body == f"{'*' * len(TOKEN)} {'*' * len(second)}\n".encode()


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
    ([holding("basic", user="a", expires=1)], get(), 403, "has expired"),
    ([keyed(f"{TOKEN}\r\nX: y")], get(), 403, "cannot be sent"),
    ([keyed()], get(method="TRACE"), 403, "never allowed"),
    ([keyed()], get(f"{API}:443", method="CONNECT"), 403, "never allowed"),
    ([keyed()], get("/", "Upgrade: SPDY/3.1", "Connection: upgrade"), 501, "not supported"),
    ([keyed(), rule("b.example.test")], get(host="b.example.test"), 421, "its TLS is for"),
    ([keyed(), keyed("another", "b/token")], get(), 403, "neither is sent"),
    (
        [rule(API, credential={"name": "n", "kind": "basic", "unavailable": "it is gone"})],
        get(),
        403,
        "it is gone",
    ),
    ([keyed()], POST + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400, "both"),
    ([keyed()], POST + b"Transfer-Encoding: chunked\r\n\r\n1x\r\n", 400, "chunk"),
    ([keyed()], get("https://b.example.test/"), 400, "different hosts"),
    ([keyed()], get("/", "X: " + "a" * 40000), 431, "larger"),
    ([keyed()], get("/" + "a" * 20000), 414, "target is longer"),
    ([keyed()], get("/" + "a" * 40000), 414, "longer than"),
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


def test_any_header_replaces_the_guests_own(proxy, net):
    narrow = holding("header", field="X-Shop_Key") | {"http": [{"paths": ["/v1"]}]}
    box = proxy.attach([narrow, rule(API)])
    own = ["x-shop-key: mine", "X_SHOP_KEY: mine", "Transfer-Encoding: chunked"]
    for target in ("/v1", "/v2"):
        text = get(target, *own, method="POST") + b"0\r\nX-Shop-Key: mine\r\n\r\n"
        assert box.fetch(text).status == 200
    assert [request.fields.get("x-shop_key") for request in net.requests] == [TOKEN, None]
    assert "mine" not in repr(net.requests)


def test_googles_key_has_a_second_place(proxy, net):
    box = proxy.attach([holding("header", field="x-goog-api-key")])
    assert box.fetch(get("/?key=mine&alt=sse")).status == 200
    assert net.requests[0].target == "/?alt=sse"


def test_a_query_key_replaces_the_guests_own(proxy, net):
    box = proxy.attach([holding("query", field="api_key", secret=f"{TOKEN}&/=")])
    ours = f"api_key={TOKEN}%26%2F%3D"
    cases = {
        "/": f"/?{ours}",
        "/?": f"/?{ours}",
        "/?api_key=dummy": f"/?{ours}",
        "/?API%5Fkey=a&q=api_key%3D+&b;api_key=c&api_keys=": f"/?q=api_key%3D+&b&api_keys=&{ours}",
    }
    assert {box.fetch(get(target)).status for target in cases} == {200}
    assert [request.target for request in net.requests] == list(cases.values())
    assert box.fetch(get("/?access_token=mine")).status == 403


def test_basic_keeps_the_challenge(proxy, net):
    challenge = 'Basic realm="git"'
    answer = reply(b"", f"WWW-Authenticate: {challenge}", "Set-Cookie: a=b", status=401)
    net.script = lambda peer, _: peer.sendall(answer)
    response = proxy.attach([holding("basic", user="git")]).fetch(get("/", "Authorization: a"))
    assert response.fields == {"www-authenticate": challenge, "content-length": "0"}
    scheme, pair = net.requests[0].fields["authorization"].split()
    assert (scheme, base64.b64decode(pair).decode()) == ("Basic", f"git:{TOKEN}")


def test_a_placeholder_elsewhere_is_left_alone(proxy, net):
    env = b"API_KEY=dummy\nAuthorization: Bearer dummy\n"
    fields = ["Authorization: Bearer dummy", f"Content-Length: {len(env)}"]
    assert (
        proxy.attach([keyed()]).fetch(get("/?q=dummy", *fields, method="POST") + env).status == 200
    )
    assert (net.requests[0].target, net.requests[0].body) == ("/?q=dummy", env)


def test_a_credential_stays_with_its_host_port_and_sandbox(proxy, net):
    read = {"http": [{"methods": ["GET"]}]}
    rules = [keyed(ports=[443]), rule("b.example.test", API, ports=[443, 8443], **read)]
    box = proxy.attach(rules, pins=[API, "b.example.test"])
    assert box.fetch(get()).status == 200
    client = box.tls("b.example.test")
    client.sendall(get(host="b.example.test"))
    assert read_response(client).status == 200
    assert proxy.attach(rules, port=8443).fetch(get()).status == 200
    assert proxy.attach([rule(API, **read)]).fetch(get()).status == 200
    assert ["authorization" in request.fields for request in net.requests] == [True] + [False] * 3


def test_sandboxes_share_no_upstream_and_no_tls_session(proxy, net):
    # One context for every connection, so that the origin could resume a session.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(net.directory / "good.crt", net.directory / "good.key")
    resumed = []

    def origin(listener):
        for _ in range(2):
            peer = context.wrap_socket(listener.accept()[0], server_side=True)
            resumed.append(peer.session_reused)
            spawn(net.serve, peer, net.http, net.errors)

    with net.network.bind(ORIGIN, 9443) as listener:
        spawn(origin, listener)
        for _ in range(2):
            client = proxy.attach([keyed(ports=[9443])], port=9443).tls(API)
            client.sendall(get())
            assert read_response(client).status == 200
    assert resumed == [False, False]


def test_each_request_of_a_connection_is_checked_anew(proxy, net):
    box = proxy.attach([keyed(), rule("b.example.test")])
    client = box.tls(API)

    def status(text):
        client.sendall(text)
        return read_response(client).status

    assert [status(get()), status(get(host="b.example.test"))] == [200, 421]
    box.update([keyed("rotated")])
    assert status(get()) == 200
    box.update([holding("header", field="Authorization", unavailable="it is gone")])
    assert status(get()) == 403
    sent = [request.fields["authorization"] for request in net.requests]
    assert (sent, len(net.connections)) == ([f"Bearer {TOKEN}", "Bearer rotated"], 1)
