"""Previews of a sandbox's ports, with a server in the guest that misbehaves when asked to."""

import contextlib
import hashlib
import http.client
import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import previews
from harness.commands import eventually
from harness.gateway import CA, PREVIEW_DOMAIN, account
from harness.previews import (
    COOKIE,
    PORT,
    PUBLIC,
    SIBLING,
    VACANT,
    Previews,
    WebSocket,
    document,
    raw,
    read_to_end,
    read_until,
)

TYPED = {"Sec-Fetch-Mode": "navigate", "Sec-Fetch-Site": "none"}
OK = "HTTP/1.1 200 OK\r\n"
SANDBOXES = {"apiGroups": ["agents.x-k8s.io"], "resources": ["sandboxes"]}


@pytest.fixture(scope="module")
def box(gateway, shared_ns):
    with previews.serving(gateway, shared_ns, "previews") as box:
        yield box


@contextlib.contextmanager
def public(box, port=PUBLIC):
    box.set_public(port)
    try:
        yield
    finally:
        box.set_public(port, False)


def test_curl_needs_only_the_link(box):
    route = f"::127.0.0.1:{box.gateway.port}"
    command = ["curl", "-fsS", "--noproxy", "*", "--cacert", CA, "--connect-to", route]
    said = subprocess.run([*command, box.link() + "&a=%zz"], capture_output=True, check=True)
    assert b'"GET /?a=%zz HTTP/1.1"' in said.stdout


def test_a_browser_exchanges_the_link_for_a_cookie(box):
    signature = box.signature(seconds=600)
    answer = box.get(f"/\\other.example.test/?a=1&sunaba-link={signature}&b=2", TYPED)
    assert answer.status == 303
    assert answer.headers["Location"] == f"https://{box.host()}/\\other.example.test/?a=1&b=2"
    cookie, age, *attributes = answer.headers["Set-Cookie"].split("; ")
    assert cookie == f"{COOKIE}={signature}"
    assert 0 < int(age.removeprefix("Max-Age=")) <= 601
    assert attributes == ["Path=/", "Secure", "HttpOnly", "SameSite=Lax"]
    assert box.get("/", TYPED | {"Cookie": cookie}).status == 200


def test_a_stranger_cannot_tell_a_private_sandbox_from_none(box):
    absent = f"{PORT}-{box.id[:-8]}{'0' * 8}.{PREVIEW_DOMAIN}"
    other = box.signature(SIBLING)
    version, issued, expires, mac = box.signature().split(".")
    for target, headers in [
        ("/", {}),
        ("/", {"X-API-KEY": box.user.key}),
        ("/sw.js", {"Service-Worker": "script"}),
        ("/", {"Cookie": f"{COOKIE}={other}"}),
        ("/", {"e2b-traffic-access-token": "AQID"}),
        (f"/?sunaba-link={other}", TYPED),
        (f"/?sunaba-link={version}.{issued}.{int(expires) + 1}.{mac}", {}),
    ]:
        real = box.get(target, headers)
        unreal = box.gateway.request("GET", target, headers=headers, host=absent)
        assert real.status == unreal.status == 401
        assert "WWW-Authenticate" in real.headers
        del real.headers["Date"], unreal.headers["Date"]
        assert (real.headers.items(), real.body) == (unreal.headers.items(), unreal.body)


def test_the_guest_gets_its_own_credentials_and_none_of_ours(box):
    signature, user = box.signature(), box.user
    ours = {
        "Cookie": f"a=1; {COOKIE}={signature}; b=2",
        "Referer": f"https://{box.host()}/?sunaba-link={signature}",
        "X-API-KEY": user.key,
        "X-Access-Token": user.key,
        "E2B-Traffic-Access-Token": user.key,
        "X-Forwarded-Host": "forged.example.test",
    }
    for bearer in (user.key, user.token, "the-applications"):
        headers = ours | {"Authorization": f"Bearer {bearer}"}
        arrived = box.get(f"/?sunaba-link={signature}", headers)
        assert not any(each in arrived.text for each in (signature, user.key, user.token, "forged"))
    fields = arrived.json()["fields"]
    assert fields["cookie"] == "a=1; b=2"
    assert fields["authorization"] == "Bearer the-applications"
    assert fields["host"] == box.host()


def test_the_guest_cannot_set_our_cookie_or_its_siblings(box):
    hostile = document(
        "hello",
        f"Set-Cookie: {COOKIE}=mine; Secure; Path=/",
        f"Set-Cookie: wide=1; Domain={PREVIEW_DOMAIN}; Path=/",
        "Set-Cookie: own=2; HttpOnly",
        'Clear-Site-Data: "cookies"',
    )
    answer = box.get(hostile, box.cookie())
    assert answer.text == "hello"
    assert answer.headers.get_all("Set-Cookie") == ["wide=1; Path=/", "own=2; HttpOnly"]
    assert "Clear-Site-Data" not in answer.headers


def test_an_answer_has_one_date(box):
    date = "Tue, 15 Nov 1994 08:12:31 GMT"
    assert box.get(document("", f"Date: {date}"), box.cookie()).headers.get_all("Date") == [date]
    assert len(box.get(document(""), box.cookie()).headers.get_all("Date")) == 1


def test_another_origin_cannot_ride_the_cookie(box):
    cookie = box.cookie()
    for method, mode in [("GET", "no-cors"), ("GET", "navigate"), ("POST", "navigate")]:
        headers = cookie | {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Mode": mode}
        # A forged receipt must not buy the page that goes on as the preview's own.
        answer = box.get(f"/?sunaba-link={'0' * 64}", headers, method=method)
        assert answer.status == 403 and "Refresh" not in answer.headers
    origin = {"Origin": f"https://{box.host(SIBLING)}"}
    with WebSocket(box.gateway, box.host(), "/", cookie | origin) as socket:
        assert socket.status == 403


def test_a_websocket_works_until_its_link_is_revoked(box):
    headers = box.cookie() | {"Origin": f"https://{box.host()}"}
    with WebSocket(box.gateway, box.host(), "/", headers) as socket:
        assert socket.status == 101
        assert socket.receive() == (socket.TEXT, b"hello")
        socket.send(b"\0\xff")
        assert socket.receive() == (socket.BINARY, b"\0\xff")
        assert box.call("DELETE", "links").status == 204
        assert read_to_end(socket.connection) == b""
    refused = box.get("/", headers)
    assert refused.status == 401 and "revoked" in refused.text
    assert box.get("/", box.cookie()).status == 200


def test_only_the_named_port_is_public(box):
    with public(box):
        assert box.get(port=PUBLIC).status == 200
        assert box.get(port=PORT).status == 401
    assert box.get(port=PUBLIC).status == 401


def test_a_closed_port_says_so(box):
    answer = box.get("/", box.cookie(VACANT), VACANT)
    assert answer.status == 502
    assert answer.text == f"Nothing listens on port {VACANT} in this sandbox.\n"
    assert answer.headers.get_content_type() == "text/plain"


@pytest.mark.slow
def test_a_connection_ends_when_its_link_expires_or_its_port_turns_private(box):
    cookie = box.cookie(seconds=8)
    with box.send("/hold", cookie) as connection:
        read_until(connection, b"held\r\n")
        assert read_to_end(connection) == b""
    assert "expired" in box.get("/", cookie).text

    with public(box):
        connection = box.send("/hold", {}, PUBLIC)
        read_until(connection, b"held\r\n")
    with connection:
        assert read_to_end(connection) == b""


@pytest.mark.slow
def test_the_traffic_token_stands_for_the_right_to_forward(box):
    def connect(user):
        answer = box.gateway.request("POST", f"/v2/sandboxes/{box.id}/connect", user.key, {})
        assert answer.status == 200, answer.text
        return answer.json()

    header, tokens = "e2b-traffic-access-token", connect(box.user)
    token = tokens["trafficAccessToken"]
    arrived = box.get("/", {header: token, "Authorization": f"Bearer {token}"})
    assert arrived.status == 200 and token not in arrived.text
    assert box.get("/", {header: tokens["envdAccessToken"]}).status == 401

    rules = [
        SANDBOXES | {"verbs": ["get", "patch"]},
        {"apiGroups": [""], "resources": ["pods/exec"], "verbs": ["create"]},
    ]
    lesser = account(box.pod.namespace, rules)
    assert box.get("/", {header: connect(lesser)["trafficAccessToken"]}).status == 403
    assert box.call("POST", f"ports/{PORT}/links", {}, lesser).status == 403


@pytest.mark.slow
def test_the_routes_refuse_bad_input(box):
    for method, path, body, cause in [
        ("POST", "ports/0/links", {}, "1 to 65535"),
        ("POST", "ports/http/links", {}, "1 to 65535"),
        ("POST", "ports/49983/links", {}, "SDKs"),
        ("POST", "ports/80/links", {"seconds": "60"}, "seconds"),
        ("POST", "ports/80/links", {"seconds": 7 * 24 * 3600 + 1}, "seconds"),
        ("POST", "ports/80/links", {"second": 1}, "second"),
        ("PUT", "ports/80", {}, "true or false"),
        ("PUT", "ports/80", {"public": "false"}, "true or false"),
    ]:
        answer = box.call(method, path, body)
        assert answer.status == 400 and cause in answer.json()["message"], path

    reader = account(box.pod.namespace, [SANDBOXES | {"verbs": ["get", "list"]}])
    assert box.call("PUT", "ports/80", {"public": True}, reader).status == 403
    assert box.call("DELETE", "links", None, reader).status == 403


@pytest.mark.slow
def test_calls_at_once_lose_no_port(box):
    def listed():
        annotations = box.pod.namespace.get("sandbox", box.pod.name)["metadata"]["annotations"]
        return annotations.get("sunaba.dev/public-ports")

    ports = range(9000, 9005)
    with ThreadPoolExecutor(len(ports)) as threads:
        list(threads.map(box.set_public, ports))
        assert sorted(map(int, listed().split(","))) == list(ports)
        list(threads.map(lambda port: box.set_public(port, False), ports))
    assert listed() is None


@pytest.mark.slow
def test_the_operator_can_forbid_public_ports(box, start_gateway):
    with public(box):
        strict = Previews(start_gateway("--private-previews-only"), box.pod, box.user)
        assert strict.get(port=PUBLIC).status == 401
        assert strict.call("PUT", f"ports/{PORT}", {"public": True}).status == 403
        assert strict.get("/", box.cookie()).status == 200


@pytest.mark.slow
def test_a_bad_answer_is_refused_or_cut(box):
    cookie = box.cookie()
    for target in [
        raw("SSH-2.0-OpenSSH\r\n"),
        raw(OK),
        raw(OK + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"),
        raw(OK + "A: b\rSet-Cookie: c=d\r\n\r\n"),
        raw("HTTP/1.1 101 Go\r\nUpgrade: h2c\r\n\r\n"),
        raw("HTTP/1.1 103 Hints\r\n\r\n", times=100),
        raw("a" * 1000, times=100),
    ]:
        answer = box.get(target, cookie)
        assert answer.status == 502 and f"ort {PORT}" in answer.text, target
    for short in ("Content-Length: 9\r\n\r\nab", "Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n"):
        with pytest.raises(http.client.IncompleteRead):
            box.get(raw(OK + short), cookie)

    # The viewer's connection may next be for another host, so a second answer must not wait in it.
    with contextlib.closing(box.gateway.http(box.host())) as connection:
        for method, target, body in [
            ("GET", raw(OK + "Content-Length: 1\r\n\r\na", times=2), b"a"),
            ("HEAD", raw(OK + "Content-Length: 1\r\n\r\nb"), b""),
            ("GET", raw("HTTP/1.1 304 Same\r\nContent-Length: 1\r\n\r\nc"), b""),
            ("GET", raw("HTTP/1.0 200 OK\r\n\r\nd"), b"d"),
        ]:
            connection.request(method, target, headers=cookie)
            assert connection.getresponse().read() == body


@pytest.mark.slow
def test_bodies_stream_both_ways(box):
    cookie, body = box.cookie(), os.urandom(8 << 20)
    for sent in (body, (body[at : at + 70001] for at in range(0, len(body), 70001))):
        arrived = box.get("/", cookie, method="PUT", body=sent).json()
        assert arrived["sha256"] == hashlib.sha256(body).hexdigest()
    assert box.get("/flood?blocks=128", cookie).body == bytes(range(256)) * 256 * 128

    with box.send("/mirror", cookie | {"Transfer-Encoding": "chunked"}, method="POST") as peer:
        for word in (b"first", b"again"):
            peer.sendall(b"5\r\n%s\r\n" % word)
            read_until(peer, word)


@pytest.mark.slow
def test_a_side_that_does_not_read_holds_the_other_back(box):
    def resident_mib():
        return int(re.search(r"VmRSS:\s*(\d+)", box.gateway.proc("status").read_text())[1]) >> 10

    def has_stalled():
        before = box.state()["flooded"]
        time.sleep(2)
        return box.state()["flooded"] == before

    cookie, before = box.cookie(), resident_mib()
    with box.send("/flood?blocks=16384", cookie) as connection:
        read_until(connection, b"\r\n\r\n")
        eventually(has_stalled, "the flood to stall")
        assert resident_mib() - before < 8
        stalled_at = box.state()["flooded"]
        eventually(
            lambda: (
                all(connection.recv(1 << 16) for _ in range(256))
                and box.state()["flooded"] > stalled_at
            ),
            "the flood to go on",
        )

    with box.send("/deaf?seconds=25", cookie | {"Content-Length": 1 << 30}, method="PUT") as peer:
        peer.settimeout(3)
        with pytest.raises(TimeoutError):
            for _ in range(1 << 10):
                peer.sendall(bytes(1 << 20))
        assert resident_mib() - before < 8
    eventually(lambda: box.state()["open"] == 1, "the guest's connections to end")


@pytest.mark.slow
def test_anonymous_viewers_cannot_keep_others_out(box):
    with public(box), contextlib.ExitStack() as stack:
        for connection in [stack.enter_context(box.send("/hold", {}, PUBLIC)) for _ in range(64)]:
            read_until(connection, b"held")
        assert box.get(port=PUBLIC).status == 429
        assert box.get("/", box.cookie(PUBLIC), PUBLIC).status == 200
        stack.close()
        eventually(lambda: box.get(port=PUBLIC).status == 200, "a free seat")
        eventually(lambda: box.state()["open"] == 1, "the guest's connections to end")


@pytest.mark.slow
def test_a_sandbox_that_is_paused_or_gone_says_so_to_its_viewers_alone(gateway, shared_ns):
    box = Previews(gateway, shared_ns.sandbox("previews-paused"))
    cookie = box.cookie()
    shared_ns.patch("sandbox", box.pod.name, {"spec": {"operatingMode": "Suspended"}})
    eventually(lambda: "is paused" in box.get("/", cookie).text, "the pause")
    assert (box.get("/", cookie).status, box.get().status) == (503, 401)
    shared_ns.delete("sandbox", box.pod.name)
    eventually(lambda: "no longer exists" in box.get("/", cookie).text, "the deletion")
    assert (box.get("/", cookie).status, box.get().status) == (404, 401)
