"""The gateway's door: who gets in, how often, and what bad requests cost."""

import contextlib
import json
import socket
import ssl
import struct
import subprocess
import time
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

import jwt
import pytest

from devtools.cluster import layout
from harness import gateway as gateways
from harness import manifests
from harness.commands import eventually
from harness.gateway import account, sandbox_id

API_PORT = 6443
LIST = "/v2/sandboxes"
READ_ONLY = [
    {"apiGroups": ["agents.x-k8s.io"], "resources": ["sandboxes"], "verbs": ["get", "list"]}
]


@dataclass(frozen=True)
class Route:
    method: str
    pattern: str
    right: str

    @property
    def is_inside(self):
        return self.right == "create pods/exec" and "{id}" not in self.pattern

    @property
    def names_sandbox(self):
        return self.is_inside or "{id}" in self.pattern

    def call(self, gateway, identity, headers):
        parts = [
            identity if each == "{id}" else "8080" if each.startswith("{") else each
            for each in self.pattern.split("/")
        ]
        headers = headers | ({"E2b-Sandbox-Id": identity} if self.is_inside else {})
        return gateway.request(self.method, "/".join(parts), headers=headers)


def routes():
    listing = subprocess.check_output([gateways.PROGRAM, "--routes"], text=True)
    return [Route(*[*line.split(" ", 2), ""][:3]) for line in listing.splitlines()]


def guarded_routes():
    return [route for route in routes() if route.right]


def enveloped(message):
    text = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(text)) + text


def post(user, length, field, path="/sandboxes"):
    """The head of one."""
    fields = ["Host: a", f"X-API-KEY: {user.key}", f"Content-Length: {length}", field]
    return "\r\n".join([f"POST {path} HTTP/1.1", *fields, "", ""]).encode()


def read_to_end(connection):
    received = b""
    with contextlib.suppress(ConnectionError, ssl.SSLError):
        while data := connection.recv(65536):
            received += data
    return received


def statuses(received):
    return [int(part[:3]) for part in received.split(b"HTTP/1.1 ")[1:]]


def used(gateway):
    """A connection that may stay idle for long, which a new one may not."""
    connection = gateway.http()
    connection.request("GET", "/healthz")
    connection.getresponse().read()
    return connection


def hoard(stack, gateway):
    """A connection that has asked for more than the kernel can buffer, and read one byte of it."""
    connection = stack.enter_context(gateway.connect())
    connection.sendall(b"GET /console/xterm.mjs HTTP/1.1\r\nHost: a\r\n\r\n" * 60)
    assert connection.recv(1) == b"H"
    return connection


def suspended(ns, name):
    """A Sandbox that costs no VM."""
    manifest = manifests.sandbox(name)
    manifest["spec"]["operatingMode"] = "Suspended"
    ns.apply(manifest)
    return sandbox_id(ns.get("sandbox", name))


@pytest.fixture(scope="module")
def owner(shared_ns):
    return account(shared_ns)


@pytest.fixture(scope="module")
def stranger(module_ns):
    """Has every right, but in another namespace."""
    return account(module_ns)


@pytest.fixture(scope="module")
def victim(shared_ns):
    shared_ns.sandbox("gateway-victim")
    yield sandbox_id(shared_ns.get("sandbox", "gateway-victim"))
    shared_ns.delete("sandbox", "gateway-victim", "--wait=false")


@pytest.fixture(scope="module")
def door(cluster):
    """A replica of its own, since what is tried here uses up an address's share of attempts."""
    with contextlib.ExitStack() as stack:
        yield gateways.replica(stack, cluster, "--requests-per-second=10000")


# ---- Tenants ----


def test_only_what_is_the_same_for_all_is_public():
    public = {(each.method, each.pattern) for each in routes() if not each.right}
    assert public == {("GET", "/"), ("GET", "/console/{name}"), ("GET", "/healthz")}


def test_every_route_refuses_another_namespace(door, shared_ns, module_ns, victim, stranger):
    before = shared_ns.get("sandbox", "gateway-victim")
    absent = victim[:8] + "0" * 32
    own = suspended(module_ns, "own")
    aimed = {"X-API-KEY": stranger.key, "X-Sunaba-Namespace": shared_ns.name}

    for route in guarded_routes():
        attempts = [aimed, {"Authorization": f"Bearer {stranger.token}"}]
        for headers in attempts if route.names_sandbox else [aimed]:
            real, unreal = (route.call(door, each, headers) for each in (victim, absent))
            assert real.status == 403, (route, real.text)
            assert (real.status, real.body) == (unreal.status, unreal.body), route
            assert "gateway-victim" not in real.text

    # The victim's UID under the stranger's own tag is no sandbox at all.
    forged = door.request("GET", f"/sandboxes/{own[:8]}{victim[8:]}", stranger.key)
    assert forged.status == 404
    assert [each["sandboxID"] for each in door.request("GET", LIST, stranger.key).json()] == [own]
    assert shared_ns.get("sandbox", "gateway-victim")["spec"] == before["spec"]


def test_every_route_admits_the_owner(door, shared_ns, owner):
    """Or the test above would pass for a route that refuses everyone."""
    identity = suspended(shared_ns, "gateway-control")
    harmless_first = sorted(
        guarded_routes(), key=lambda route: (route.method == "DELETE", -len(route.pattern))
    )
    # A body that is no JSON stops a call after it was admitted, and before it does anything.
    for route in harmless_first:
        answer = route.call(
            door, identity, {"X-API-KEY": owner.key, "Content-Type": "application/proto"}
        )
        assert answer.status not in (401, 403), (route, answer.text)
    shared_ns.delete("sandbox", "gateway-control", "--ignore-not-found", "--wait=false")


def test_every_route_refuses_a_wrong_credential(door, victim, owner):
    damaged = owner.token[:-8] + "AAAAAAAA"
    for route in guarded_routes():
        for headers in ({}, {"X-API-KEY": "e2b_zz"}, {"X-API-KEY": gateways.as_key(damaged)}):
            answer = route.call(door, victim, headers)
            assert answer.status == 401, (route, answer.text)
            assert damaged not in answer.text


def test_an_expired_token_is_refused(door, owner):
    """None is issued for less than ten minutes, so these are signed with the test cluster's key."""
    signer = (layout.PKI / "service-accounts.key").read_text()
    head = jwt.get_unverified_header(owner.token)
    claims = jwt.decode(owner.token, options={"verify_signature": False})
    issued = claims["iat"] - 7200
    for lifetime, status in ((30000, 200), (3600, 401)):
        times = {"iat": issued, "nbf": issued, "exp": issued + lifetime}
        token = jwt.encode(claims | times, signer, head["alg"], head)
        assert door.request("GET", LIST, gateways.as_key(token)).status == status


def test_a_sandboxs_token_is_for_that_sandbox_alone(door, shared_ns, victim, owner):
    tokens = door.request("POST", f"/v2/sandboxes/{victim}/connect", owner.key, {}).json()
    other = suspended(shared_ns, "gateway-other")

    def health(identity, token):
        headers = {"E2b-Sandbox-Id": identity, "X-Access-Token": token}
        return door.request("GET", "/health", headers=headers).status

    assert health(victim, tokens["envdAccessToken"]) == 204
    assert health(other, tokens["envdAccessToken"]) == 401
    assert health(victim, tokens["trafficAccessToken"]) == 401
    assert (
        door.request("GET", LIST, headers={"X-Access-Token": tokens["envdAccessToken"]}).status
        == 401
    )
    shared_ns.delete("sandbox", "gateway-other", "--wait=false")


def test_commands_and_files_take_pods_exec(door, shared_ns, victim):
    reader = {"X-API-KEY": account(shared_ns, READ_ONLY).key}
    assert door.request("GET", f"/sandboxes/{victim}", headers=reader).status == 200
    for route in guarded_routes():
        if route.right.split()[0] not in ("get", "list"):
            assert route.call(door, victim, reader).status == 403, route
    inside = {each.pattern for each in guarded_routes() if each.is_inside}
    assert {"/files", "/process.Process/Start", "/filesystem.Filesystem/Remove"} <= inside


def test_a_role_can_name_one_sandbox(door, shared_ns, victim):
    rule = {"apiGroups": [""], "resources": ["pods/exec"], "verbs": ["create"]}
    for name, status in (("gateway-victim", 204), ("another", 403)):
        key = account(shared_ns, [rule | {"resourceNames": [name]}]).key
        answer = door.request("GET", "/health", key, headers={"E2b-Sandbox-Id": victim})
        assert answer.status == status
        assert "gateway-victim" not in answer.text


def test_the_gateway_can_do_nothing_by_itself(cluster):
    gateway = "--as=system:serviceaccount:sunaba-system:sunaba-gateway"
    listing = cluster.kubectl("auth", "can-i", "--list", "--no-headers", gateway).stdout
    rights = [line for line in listing.splitlines() if line[0] != " " and "selfsubject" not in line]
    assert rights
    assert all(line.endswith("[list watch]") for line in rights), listing
    assert "secrets" not in listing


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "code"), [("secret", b"unauthenticated"), ("rolebinding", b"permission_denied")]
)
def test_revoking_ends_what_is_open(door, shared_ns, victim, kind, code):
    user = account(shared_ns)
    tokens = door.request("POST", f"/v2/sandboxes/{victim}/connect", user.key, {}).json()
    headers = {"E2b-Sandbox-Id": victim, "X-Access-Token": tokens["envdAccessToken"]}
    start = enveloped({"process": {"cmd": "sleep", "args": ["600"]}})
    with contextlib.closing(door.http()) as connection:
        streaming = headers | {"Content-Type": "application/connect+json"}
        connection.request("POST", "/process.Process/Start", start, streaming)
        response = connection.getresponse()
        assert b"start" in response.read1()
        shared_ns.delete(kind, user.name)
        assert code in response.read()
    assert door.request("GET", "/health", headers=headers).status in (401, 403)
    assert door.request("GET", LIST, user.key).status in (401, 403)


# ---- Limits ----


def test_the_rate_is_for_each_caller_whatever_the_token(start_gateway, shared_ns, owner, stranger):
    gateway = start_gateway("--requests-per-second=1")
    tokens = [
        owner.token,
        *(shared_ns.kubectl("create", "token", owner.name).stdout.strip() for _ in "ab"),
    ]

    def refusal():
        answers = [gateway.request("GET", LIST, token) for token in tokens]
        return next((each for each in answers if each.status == 429), None)

    assert eventually(refusal, "a 429", timeout=0).headers["Retry-After"] == "1"
    assert gateway.request("GET", LIST, stranger.key).status == 200


def test_made_up_tokens_do_not_flood_the_api_server(start_gateway, owner):
    gateway = start_gateway()
    assert gateway.request("GET", LIST, owner.key).status == 200
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(contextlib.closing(used(gateway))) for _ in range(200)]
        for n, connection in enumerate(connections):
            connection.request("GET", LIST, headers={"X-API-KEY": f"guess-{n}"})
        # A busy API server may not take all of those that are let through.
        assert {each.getresponse().status for each in connections} - {503} == {401, 429}
    assert gateway.request("GET", LIST, owner.key).status == 200


def test_idle_connections_keep_nobody_out(start_gateway, owner):
    gateway = start_gateway("--max-connections=8", "--max-open-requests=1")
    with contextlib.ExitStack() as stack:
        busy = stack.enter_context(gateway.connect())
        busy.sendall(post(owner, 2, "Expect: 100-continue"))
        assert statuses(busy.recv(100)) == [100]
        idle = [stack.enter_context(gateway.dial()) for _ in range(20)]

        assert gateway.request("GET", "/healthz").status == 204
        assert idle[0].recv(1) == b""
        assert "open" in gateway.request("GET", LIST, owner.key).json()["message"]
        busy.sendall(b"[]")
        assert statuses(busy.recv(1000)) == [400]


def test_answers_that_nobody_reads_do_not_pile_up(start_gateway):
    gateway = start_gateway("--max-connections=16")
    before = gateway.descriptors()
    with contextlib.ExitStack() as stack:
        for _ in range(10):
            hoard(stack, gateway)
        eventually(lambda: gateway.descriptors() <= before + 4, "most to be closed", timeout=30)
        assert gateway.request("GET", "/console/xterm.mjs").status == 200


# ---- Bad requests ----


@pytest.mark.parametrize(
    ("rest", "status"),
    [
        ("Content-Length: 3\r\n\r\n{x}", 400),
        ('Content-Length: 13\r\n\r\n{"a":1,"a":2}', 400),
        ('Content-Length: 9011\r\n\r\n{"\\"":[' + "{}," * 3000 + "{}]}", 413),
        ('Content-Length: 40009\r\n\r\n{"a":[' + "0," * 20000 + "0]}", 413),
        ('Content-Length: 40008\r\n\r\n{"a":"' + "{," * 20000 + '"}', 501),
        ("Content-Length: 9999999999\r\n\r\n", 413),
        ("Transfer-Encoding: chunked\r\n\r\n200000\r\n" + " " * 0x200000, 413),
        ("Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
        ("Transfer-Encoding: chunked\r\nContent-Length: 2\r\n\r\n{}", 400),
        ("Host: b\r\n\r\n", 400),
        ("X-Sunaba-Namespace: a/../b\r\n\r\n", 400),
        ("X-Long: " + "x" * 40000 + "\r\n\r\n", 431),
    ],
    ids=[
        "json",
        "duplicate",
        "objects",
        "values",
        "text",
        "length",
        "endless",
        "chunk",
        "framing",
        "hosts",
        "namespace",
        "head",
    ],
)
def test_a_bad_request_is_refused_with_its_cause(door, owner, rest, status):
    head = f"POST /sandboxes HTTP/1.1\r\nHost: a\r\nConnection: close\r\nX-API-KEY: {owner.key}\r\n"
    with door.connect() as connection:
        connection.sendall((head + rest).encode())
        received = read_to_end(connection)
    assert statuses(received) == [status]
    assert json.loads(received.partition(b"\r\n\r\n")[2])["message"]


def test_what_is_not_supported_says_so(door, owner):
    answer = door.request("POST", "/v3/templates", owner.key, {})
    assert (answer.status, answer.json()["message"]) == (
        501,
        "Sunaba does not support POST /v3/templates",
    )


def test_an_unread_body_never_passes_for_a_request(door, owner):
    hidden = "GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"
    refused = (
        f"POST /sandboxes HTTP/1.1\r\nHost: a\r\nContent-Length: {len(hidden)}\r\n\r\n{hidden}"
    )
    listing = f"GET {LIST} HTTP/1.1\r\nHost: a\r\nX-API-KEY: {owner.key}\r\n"
    with door.connect() as connection:
        connection.sendall(
            f"{refused}{listing}\r\n{refused}{listing}Connection: close\r\n\r\n".encode()
        )
        assert statuses(read_to_end(connection)) == [401, 200, 401, 200]


def test_what_is_public_answers_head(door):
    assert door.request("HEAD", "/healthz").status == 204
    page, head = (door.request(method, "/") for method in ("GET", "HEAD"))
    assert (head.status, head.headers["Content-Length"]) == (200, str(len(page.body)))
    assert abs(parsedate_to_datetime(head.headers["Date"]).timestamp() - time.time()) < 600


def test_a_long_target_has_its_own_status(door):
    assert door.request("GET", "/" + "x" * 20000).status == 414


def test_a_weak_tag_matches(door):
    tag = door.request("GET", "/").headers["ETag"]
    for tags, status in ((f'"a", W/{tag}', 304), ('"a"', 200)):
        assert door.request("GET", "/", headers={"If-None-Match": tags}).status == status


def test_http_1_0_gets_no_interim_answer(door, owner):
    with door.connect() as connection:
        connection.sendall(post(owner, 2, "Expect: 100-continue").replace(b"1.1", b"1.0") + b"[]")
        assert statuses(read_to_end(connection)) == [400]


def test_it_speaks_only_tls(gateway):
    assert gateway.request("GET", "/healthz").status == 204
    with gateway.dial() as plain:
        plain.sendall(b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n")
        assert b"HTTP" not in read_to_end(plain)


def test_clients_that_leave_leak_nothing(start_gateway, owner, victim):
    gateway = start_gateway("--max-open-requests=30")
    assert gateway.request("GET", LIST, owner.key).status == 200

    def clients():
        table = gateway.proc("net/tcp6").read_text() + gateway.proc("net/tcp").read_text()
        held = {path.readlink().name[8:-1] for path in gateway.proc("fd").iterdir()}
        rows = [row.split() for row in table.splitlines()]
        return [
            row
            for row in rows
            if row[9] in held and row[3] != "0A" and not row[2].endswith(f":{API_PORT:X}")
        ]

    for n in range(60):
        path = "/files?path=/tmp/left" if n % 10 == 9 else "/sandboxes"
        whole = post(owner, 99999, f"E2b-Sandbox-Id: {victim}", path) + b"{"
        with gateway.connect() as connection:
            connection.sendall(whole if n % 3 != 1 else whole[: n * 20])
            if n % 2:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    eventually(lambda: clients() == [], "every connection to be closed")
    assert gateway.request("GET", LIST, owner.key).status == 200


@pytest.mark.slow
def test_slow_requests_are_cut_off(door, owner):
    with door.connect() as head, door.connect() as body, door.dial() as silent:
        head.sendall(b"GET /healthz HTTP/1.1\r\nHo")
        body.sendall(post(owner, 9, "Connection: close") + b"{")
        assert statuses(read_to_end(head)) == [408]
        assert statuses(read_to_end(body)) == [408]
        assert silent.recv(1) == b""


def test_a_replica_that_is_stopped_finishes_its_requests(start_gateway, owner):
    gateway = start_gateway()
    with gateway.connect() as connection:
        connection.sendall(post(owner, 2, "Expect: 100-continue"))
        assert statuses(connection.recv(100)) == [100]
        gateway.cluster.run("kill", gateway.pid)
        eventually(lambda: "stopping" in gateway.log.read_text(), "it to stop", pause=0.05)
        connection.sendall(b"[]")
        assert statuses(read_to_end(connection)) == [400]
    assert gateway.process.wait() == 0


def test_a_replica_that_is_stopped_sends_the_rest_of_an_answer(start_gateway):
    gateway = start_gateway()
    script = gateway.request("GET", "/console/xterm.mjs").body
    with contextlib.ExitStack() as stack:
        connection = hoard(stack, gateway)
        gateway.cluster.run("kill", gateway.pid)
        eventually(lambda: "stopping" in gateway.log.read_text(), "it to stop", pause=0.05)
        is_whole = read_to_end(connection).endswith(script)
    assert is_whole
    assert gateway.process.wait() == 0
