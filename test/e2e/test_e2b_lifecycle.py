"""E2B's lifecycle API, driven by its unmodified SDKs."""

import asyncio
import base64
import contextlib
import json
import secrets
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import pytest
from e2b import (
    AsyncSandbox,
    Sandbox,
    SandboxException,
    SandboxNotFoundException,
    SandboxQuery,
    SandboxState,
)

from harness import eventually, manifests, npm_sdk, openapi, pools
from harness.gateway import PROGRAM, account, sandbox_id
from harness.kubectl import condition

slow = pytest.mark.slow
EVERYWHERE = "0.0.0.0/0"
PATIENCE = 240
KINDS = "sandboxclaims,sandboxes,sandboxsnapshots,egresspolicies,secrets"
# A process that outlives its command, and a token that only its memory holds.
REMEMBER = (
    "mkfifo /tmp/ask; "
    "(trap '' PIPE; t=$RANDOM$RANDOM; while :; do echo $t >/tmp/ask; done) &>/dev/null &"
)
RECALL = "head -1 /tmp/ask"


@dataclass
class User:
    """One API key, and a pool for it. What a test creates has the test's `tag` as metadata."""

    ns: object
    gateway: object
    key: str
    pool: str
    tag: dict
    routes_called: set = field(default_factory=set)

    @property
    def options(self):
        return self.gateway.sdk(self.key) | {"request_timeout": PATIENCE}

    def create(self, template=None, metadata=None, **options):
        metadata = self.tag | (metadata or {})
        return Sandbox.create(template or self.pool, metadata=metadata, **self.options | options)

    def list(self, limit=None, order=None, metadata=None, **query):
        """The pages of ids."""
        query = SandboxQuery(metadata=self.tag | (metadata or {}), **query)
        pages, found = Sandbox.list(query, limit, order=order, **self.options), []
        while pages.has_next:
            found.append([each.sandbox_id for each in pages.next_items()])
        return found

    def call(self, method, path, body=None, status=None, **headers):
        """Without an SDK. The answer must be as docs/openapi.yaml says."""
        response = self.gateway.request(method, path, self.key, body, headers)
        assert status in (None, response.status), response.text
        self.routes_called.add((method, openapi.check(method, path, body, response)))
        return response

    def object_of(self, box):
        return next(e for e in self.ns.list("sandboxes") if sandbox_id(e) == box.sandbox_id)

    def owned_by(self, item, kind):
        uid = item["metadata"]["uid"]
        owners = [(e, e["metadata"].get("ownerReferences", [])) for e in self.ns.list(kind)]
        return [each for each, references in owners if uid in [r["uid"] for r in references]]

    def leftovers(self):
        """What the test's requests made."""
        return [e for e in self.ns.list(KINDS) if self.tag["test"] in json.dumps(e["metadata"])]


@pytest.fixture(scope="module")
def pool(shared_ns):
    name = "sdk-pool"
    shared_ns.apply(manifests.template(name, image=manifests.TOOLS), manifests.pool(name))
    yield name
    shared_ns.kubectl("delete", "sandboxwarmpool,sandboxtemplate", name, "--wait=false")


@pytest.fixture(scope="module")
def key(shared_ns):
    return account(shared_ns).key


@pytest.fixture
def user(shared_ns, gateway, key, pool):
    user = User(shared_ns, gateway, key, pool, {"test": secrets.token_hex(6)})
    yield user
    for page in user.list():
        for each in page:
            Sandbox.kill(each, **user.options)


@pytest.fixture
def site(cluster):
    """Makes hosts that send a request's headers back."""
    with contextlib.ExitStack() as stack:

        def make():
            site = stack.enter_context(
                cluster.internet.site(f"h{secrets.token_hex(4)}.example.test")
            )
            site.serve(lambda request: (200, {}, dict(request.headers)))
            return site

        yield make


def sh(box, script):
    return box.commands.run(script, timeout=PATIENCE).stdout.strip()


def reaches(box, target):
    return sh(box, f"curl -so /dev/null -m 20 -w '%{{http_code}}' {target} || true") == "200"


def seconds_left(box):
    return (box.get_info().end_at - datetime.now(UTC)).total_seconds()


def is_never(box):
    return box.get_info().end_at.year == 9999


def with_headers(host, **headers):
    return {"allow_out": [host], "rules": {host: [{"transform": {"headers": headers}}]}}


def assert_ruled_before_it_ran(user, fork, since):
    def first(group, plural, name, holds):
        """The version of the cluster's store at which that first held."""
        path = f"/apis/{group}/v1beta1/namespaces/{user.ns.name}/{plural}?watch=1&timeoutSeconds=2"
        query = f"&resourceVersion={since['metadata']['resourceVersion']}"
        lines = user.ns.kubectl("get", "--raw", f"{path}{query}&fieldSelector=metadata.name={name}")
        versions = (json.loads(line)["object"] for line in lines.stdout.splitlines())
        return next(int(each["metadata"]["resourceVersion"]) for each in versions if holds(each))

    name, policy = fork["metadata"]["name"], f"sdk-{fork['metadata']['uid']}"
    enforced = first(
        "sunaba.dev",
        "egresspolicies",
        policy,
        lambda e: condition(e, "Enforced").get("status") == "True",
    )
    runs = first(
        "agents.x-k8s.io",
        "sandboxes",
        name,
        lambda e: e["spec"].get("operatingMode") != "Suspended",
    )
    assert enforced < runs


def refusal(status, text):
    return pytest.raises(SandboxException, match=f"^{status}: .*{text}")


def test_a_sandbox_is_a_claim_from_creation_to_its_end(user, canary):
    eventually(
        lambda: user.ns.get("swp", user.pool).get("status", {}).get("readyReplicas"), "a member"
    )
    members = pools.members(user.ns, user.pool)
    box = user.create(timeout=100, envs={"KEY": canary}, metadata={"a b": "é&=%"})
    assert sh(box, "echo $KEY") == canary
    item = user.object_of(box)
    assert item["metadata"]["name"] in members
    assert canary not in json.dumps(user.ns.list(f"{KINDS},pods"))

    info = box.get_info()
    assert (info.template_id, info.state) == (user.pool, SandboxState.RUNNING)
    assert (info.cpu_count, info.memory_mb, info.metadata) == (1, 512, user.tag | {"a b": "é&=%"})
    assert 0 < seconds_left(box) <= 101
    box.set_timeout(1000)
    assert 900 < seconds_left(box) <= 1001
    assert user.list(metadata={"a b": "é&=%"}) == [[box.sandbox_id]]
    assert user.list(metadata={"a b": "other"}) == [[]]
    listed = user.call("GET", "/v2/sandboxes", status=200).json()
    assert not {each["name"] for each in listed} & pools.members(user.ns, user.pool).keys()

    assert box.kill()
    assert not box.is_running()
    assert not box.kill()
    with pytest.raises(SandboxNotFoundException):
        box.get_info()
    assert user.leftovers() == []


def test_what_is_not_served_is_named_and_makes_nothing(user):
    for options, named in (
        ({"cpu_count": 2}, "cpuCount"),
        ({"lifecycle": {"on_timeout": "pause", "auto_resume": True}}, "autoResume"),
        ({"network": {"allow_public_traffic": True}}, "network.allowPublicTraffic"),
        ({"network": {"egress_proxy": {"address": "a.test:1"}}}, "network.egressProxy"),
    ):
        with refusal(501, f"option {named} is not supported"):
            user.create(**options)
    with refusal(404, "no SandboxWarmPool or SandboxSnapshot"):
        user.create("absent")
    assert user.leftovers() == []


@slow
def test_the_list_has_filters_an_order_and_pages(user):
    before = datetime.now(UTC)
    first, second, third = (user.create(metadata={"n": n}).sandbox_id for n in "abb")
    assert user.list() == [[third, second, first]]
    assert user.list(limit=2) == [[third, second], [first]]
    assert user.list(limit=1, order="asc") == [[first], [second], [third]]
    assert user.list(metadata={"n": "b"}, template=user.pool) == [[third, second]]
    assert user.list(template="other") == user.list(state=[SandboxState.PAUSED]) == [[]]
    started = Sandbox.get_info(second, **user.options).started_at
    assert before < started
    assert user.list(started_after=started) == [[third, second]]


@slow
def test_a_timeout_ends_it_and_connecting_only_extends(user):
    box = user.create(timeout=600)
    Sandbox.connect(box.sandbox_id, timeout=30, **user.options)
    assert seconds_left(box) > 400
    again = Sandbox.connect(box.sandbox_id, timeout=2000, **user.options)
    assert seconds_left(box) > 1800
    assert sh(again, "echo here") == "here"
    name = user.object_of(box)["metadata"]["name"]
    box.set_timeout(1)
    user.ns.wait_until_gone("sandbox", name)
    assert user.leftovers() == []


@slow
def test_a_cold_start_is_not_taken_out_of_a_short_timeout(user):
    cold = f"cold-{user.tag['test']}"
    user.ns.apply(manifests.pool(cold, replicas=0, template=user.pool))
    for timeout in (3, 10):
        began = datetime.now(UTC)
        box = user.create(cold, timeout=timeout)
        returned, end = datetime.now(UTC), box.get_info().end_at
        assert returned - began < timedelta(seconds=1) or end > returned + timedelta(
            seconds=timeout - 1
        )
        assert end <= returned + timedelta(seconds=timeout + 1)
    user.ns.delete("swp", cold)


@slow
def test_a_pause_keeps_memory_and_disk_and_stops_the_clock(user):
    box = user.create(envs={"KEY": "kept"})
    sh(box, f"echo written >/root/file; {REMEMBER}")
    token, name = sh(box, RECALL), user.object_of(box)["metadata"]["name"]
    assert box.pause()
    assert user.ns.get("pod", name) is None
    assert not box.pause()
    assert box.get_info().state == SandboxState.PAUSED
    assert is_never(box)
    assert user.list(state=[SandboxState.PAUSED]) == [[box.sandbox_id]]
    assert box.get_metrics() == []
    with refusal(409, "paused"):
        box.set_timeout(5)
    with refusal(409, "paused"):
        box.fork()

    resumed = Sandbox.connect(box.sandbox_id, timeout=500, **user.options)
    assert 400 < seconds_left(resumed) <= 501
    assert sh(resumed, f"{RECALL}; cat /root/file; echo $KEY").split() == [token, "written", "kept"]


@slow
def test_one_that_cannot_resume_stays_paused_with_its_save(user):
    box = user.create()
    box.pause()
    item = user.object_of(box)
    edit = [
        {"op": "replace", "path": "/spec/podTemplate/spec/containers/0/command/1", "value": "9"}
    ]
    user.ns.patch("sandbox", item["metadata"]["name"], edit)
    with refusal(500, "RestoreRefused.*differs in its command"):
        box.connect()
    assert box.get_info().state == SandboxState.PAUSED
    assert is_never(box)
    (save,) = user.owned_by(item, "sandboxsnapshots")
    assert not Sandbox.delete_snapshot(save["metadata"]["name"], **user.options)


@slow
def test_it_can_pause_at_its_timeout(user):
    box = user.create(lifecycle={"on_timeout": "pause"})
    assert box.get_info().lifecycle["on_timeout"] == "pause"
    sh(box, REMEMBER)
    token, name = sh(box, RECALL), user.object_of(box)["metadata"]["name"]
    box.set_timeout(1)
    user.ns.wait_for("sandbox", name, "Suspended")
    assert box.get_info().state == SandboxState.PAUSED
    assert sh(box.connect(timeout=200), RECALL) == token
    assert 100 < seconds_left(box) <= 201
    assert "shutdownTime" not in user.leftovers()[0]["spec"]["lifecycle"]


@slow
def test_a_sandbox_made_by_kubectl_works_ready_or_not_and_gets_no_end(user):
    name = f"own-{secrets.token_hex(3)}"
    probe = {"exec": {"command": ["test", "!", "-e", "/root/file"]}, "periodSeconds": 1}
    probe |= {"timeoutSeconds": 60, "failureThreshold": 1}
    user.ns.apply(manifests.profile(name, save={"onSuspend": False}))
    user.ns.sandbox(name, image=manifests.TOOLS, container={"readinessProbe": probe})
    try:
        box = Sandbox.connect(sandbox_id(user.ns.get("sandbox", name)), **user.options)
        assert name in [each["name"] for each in user.call("GET", "/sandboxes").json()]
        sh(box, "echo kept >/root/file")
        user.ns.wait_for("sandbox", name, "Ready", "False")
        box.pause()
        assert sh(box.connect(), "cat /root/file") == "kept"
        assert "shutdownTime" not in user.ns.get("sandbox", name)["spec"]
        assert box.kill()
        assert user.ns.get("sandbox", name) is None
    finally:
        user.ns.delete("sandbox,sandboxprofile", name, "--ignore-not-found")


@slow
def test_forks_continue_their_parent_and_outlive_it(user, site, canary):
    host, other = site(), site()
    user.ns.allow(user.tag["test"], {"hosts": [other.host]}, labels={"app": user.pool})
    try:
        network = with_headers(host.host, Authorization=canary) | {"deny_out": [EVERYWHERE]}
        parent = user.create(network=network)
        sh(parent, REMEMBER)
        token, item = sh(parent, RECALL), user.object_of(parent)
        forks = parent.fork(count=2, timeout=400)
        assert all(isinstance(each, Sandbox) for each in forks), forks
        assert 300 < seconds_left(forks[0]) <= 401
        assert_ruled_before_it_ran(user, user.object_of(forks[0]), since=item)
        parent.kill()
        eventually(lambda: not user.owned_by(item, "secrets"), "the parent's Secret to go")
        assert [sh(each, RECALL) for each in forks] == [token, token]
        assert reaches(forks[1], f"https://{host.host}")
        assert host.requests[-1].headers["Authorization"] == canary
        assert not reaches(forks[0], f"http://{other.host}")
        name = item["metadata"]["name"]
        eventually(
            lambda: (
                name not in [e["spec"]["sandboxName"] for e in user.ns.list("sandboxsnapshots")]
            ),
            "the snapshot to go",
        )
    finally:
        user.ns.delete("egresspolicy", user.tag["test"])


@slow
def test_a_fork_that_is_refused_fails_alone_and_leaves_nothing(user):
    parent = user.create()
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "sdk"}}
    counted = "count/sandboxes.agents.x-k8s.io"
    pools.wait_for_members(user.ns, user.pool, 1)
    room = len(user.ns.list("sandboxes")) + 1
    user.ns.apply(quota | {"spec": {"hard": {counted: str(room)}}})
    try:
        eventually(lambda: user.ns.get("quota", "sdk")["status"].get("used"), "the quota to count")
        made, refused = parent.fork(count=2)
    finally:
        user.ns.delete("quota", "sdk")
    assert isinstance(refused, SandboxException)
    assert "403" in str(refused)
    assert "quota" in str(refused)
    assert user.list() == [[made.sandbox_id, parent.sandbox_id]]


@slow
def test_a_snapshot_is_a_template_after_its_source_has_gone(user):
    source, name = user.create(), f"kept-{user.tag['test']}"
    sh(source, REMEMBER)
    token = sh(source, RECALL)
    named, unnamed = source.create_snapshot(name), source.create_snapshot()
    with refusal(409, "already exists"):
        source.create_snapshot(name)
    pages = source.list_snapshots(limit=1)
    assert {pages.next_items()[0].snapshot_id for _ in range(2)} == {
        named.snapshot_id,
        unnamed.snapshot_id,
    }
    assert Sandbox.list_snapshots(name=name, **user.options).next_items() == [named]
    assert "ttl" not in user.ns.get("sandboxsnapshot", name)["spec"]
    source.kill()

    by_id, by_name = user.create(named.snapshot_id, envs={"KEY": "new"}), user.create(name)
    assert sh(by_id, f"{RECALL}; echo $KEY").split() == [token, "new"]
    assert sh(by_name, RECALL) == token
    for each in (named, unnamed):
        assert Sandbox.delete_snapshot(each.snapshot_id, **user.options)
        assert not Sandbox.delete_snapshot(each.snapshot_id, **user.options)
    with refusal(404, "no SandboxSnapshot"):
        user.create(named.snapshot_id)
    assert not Sandbox.delete_snapshot(user.pool, **user.options)
    assert user.ns.get("swp", user.pool)


@slow
def test_what_continues_a_snapshot_is_as_confined_as_its_source(user):
    source = user.create(allow_internet_access=False)
    snapshot = source.create_snapshot().snapshot_id
    source.kill()
    for network in None, {"allow_out": ["new.example.test"]}:
        again = user.create(snapshot, network=network)
        rules = again.get_info().network
        assert rules["deny_out"] == ["0.0.0.0/0"]
        assert rules.get("allow_out", []) == (network or {}).get("allow_out", [])
        again.kill()
    assert Sandbox.delete_snapshot(snapshot, **user.options)


@slow
def test_header_values_are_in_one_secret_and_reach_only_their_host(user, cluster, site, canary):
    host, plain = site(), site()
    first, second, later = f"{canary}-1", f"{canary}-2", f"{canary}-3"
    network = with_headers(host.host, Authorization=f"Bearer {first}", **{"X-Org": second})
    network["allow_out"].append(plain.host)
    box = user.create(network=network, idempotency_key=user.tag["test"])
    echoed = sh(box, f"curl -sS -H 'X-Org: mine' https://{host.host} https://{plain.host}")
    arrived = host.requests[0].headers
    assert (arrived["Authorization"], arrived.get_all("X-Org")) == (f"Bearer {first}", [second])
    assert "Authorization" not in plain.requests[0].headers

    item = user.object_of(box)
    (secret,) = user.owned_by(item, "secrets")
    assert {base64.b64decode(each).decode() for each in secret["data"].values()} == {first, second}
    bad = with_headers(host.host, Authorization=f"{canary}\r\nX: y")
    with refusal(400, "line break") as refused:
        box.update_network(bad)
    seen = [
        echoed,
        str(refused.value),
        user.call("GET", f"/sandboxes/{box.sandbox_id}", status=200).text,
        user.call("GET", "/v2/sandboxes", status=200).text,
        user.call("PUT", f"/sandboxes/{box.sandbox_id}/network", f'{{"a": {canary}', 400).text,
        json.dumps(user.ns.list("sandboxclaims,sandboxes,egresspolicies,pods,events,netpol")),
        json.dumps(secret["metadata"]),
        json.dumps(user.ns.audit()),
        user.gateway.log.read_text()
        if hasattr(user.gateway, "log")
        else cluster.system.kubectl("logs", f"deployment/{PROGRAM.name}").stdout,
    ]
    for text in seen:
        assert "canary" not in text
        assert not any(value in text for value in secret["data"].values())
    assert box.get_info().network["rules"] == {host.host: [{"transform": {}}]}

    box.update_network(with_headers(host.host, Authorization=later))
    assert not reaches(box, f"https://{plain.host}")
    assert reaches(box, f"https://{host.host}")
    assert host.requests[-1].headers["Authorization"] == later
    assert "X-Org" not in host.requests[-1].headers
    (replacement,) = user.owned_by(item, "secrets")
    assert replacement["metadata"]["name"] != secret["metadata"]["name"]
    box.kill()
    eventually(lambda: not user.owned_by(item, "secrets,egresspolicies"), "its rules to go")


@slow
def test_nothing_is_open_unasked_and_a_restriction_beats_other_policies(user, site):
    usual, other = site(), site()
    box = user.create(allow_internet_access=True)
    assert not reaches(box, f"http://{usual.host}")
    name = user.tag["test"]
    user.ns.allow(name, {"hosts": [usual.host]}, labels={"app": user.pool})
    try:
        assert reaches(box, f"http://{usual.host}")
        box.update_network({"allow_internet_access": False})
        assert not reaches(box, f"http://{usual.host}")
        assert box.get_info().allow_internet_access is False
        box.update_network({"allow_out": [other.address], "deny_out": [usual.address]})
        assert reaches(box, f"http://{other.address}")
        assert not reaches(box, f"http://{usual.host}")
        assert box.get_info().network["deny_out"] == [f"{usual.address}/32"]
        box.update_network({"allow_out": [EVERYWHERE]})
        assert reaches(box, f"http://{other.host}")
        assert not reaches(box, f"http://{other.address}")

        user.ns.patch("egresspolicy", name, {"spec": {"exclusive": True}})
        user.ns.wait_for("egresspolicy", name, "Enforced")
        with refusal(400, f"NotExclusive.*{name}"):
            box.update_network({"deny_out": [EVERYWHERE]})
    finally:
        user.ns.delete("egresspolicy", name)


@slow
def test_a_rule_above_a_ceiling_is_an_error_and_changes_nothing(user, cluster, site, canary):
    inside, outside = site(), site()
    name = f"sdk-{user.tag['test']}"
    spec = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": user.ns.name}},
        "podSelector": {"matchLabels": {"app": user.pool}},
        "ceiling": {"allow": [{"hosts": [inside.host]}]},
    }
    cluster.apply(manifests.egress_policy(name) | {"kind": "ClusterEgressPolicy", "spec": spec})
    try:
        cluster.wait_for("clusteregresspolicy", name, "Enforced")
        with refusal(403, f"AboveCeiling.*{name}"):
            user.create(network={"allow_out": [outside.host]})
        assert user.leftovers() == []
        box = user.create(network=with_headers(inside.host, Authorization=canary))
        with refusal(403, "AboveCeiling"):
            box.update_network(with_headers(outside.host, Authorization="other"))
        item = user.object_of(box)
        (policy,) = user.owned_by(item, "egresspolicies")
        user.ns.wait_for("egresspolicy", policy["metadata"]["name"], "Enforced")
        assert len(user.owned_by(item, "secrets")) == 1
        assert reaches(box, f"https://{inside.host}")
        assert inside.requests[-1].headers["Authorization"] == canary
    finally:
        cluster.delete("clusteregresspolicy", name)


@slow
def test_each_write_needs_the_callers_own_right(user):
    claims = {"apiGroups": ["extensions.agents.x-k8s.io"], "resources": ["sandboxclaims"]}
    sandboxes = {"apiGroups": ["agents.x-k8s.io"], "resources": ["sandboxes"], "verbs": ["get"]}
    narrow = account(user.ns, [claims | {"verbs": ["create", "patch", "delete"]}, sandboxes]).key
    with refusal(403, "egresspolicies"):
        user.create(api_key=narrow, network={"allow_out": ["a.example.test"]})
    with refusal(403, "exec"):
        user.create(api_key=narrow, envs={"A": "b"})
    assert user.leftovers() == []

    box = user.create(timeout=100)
    viewer = user.options | {"api_key": account(user.ns, [sandboxes]).key}
    seen = Sandbox.connect(box.sandbox_id, timeout=5000, **viewer)
    assert seconds_left(seen) <= 101
    assert seen.get_info().network is None
    for call in (seen.pause, seen.kill, seen.fork, seen.create_snapshot, seen.get_metrics):
        with refusal(403, ""):
            call()


@slow
def test_a_repeated_create_gives_the_same_sandbox(user, site):
    host = site().host
    options = {"idempotency_key": user.tag["test"], "network": with_headers(host, A="value-a")}
    with ThreadPoolExecutor() as threads:
        box, *others = threads.map(lambda _: user.create(**options), range(3))
    assert {each.sandbox_id for each in others} == {box.sandbox_id}
    assert len(user.owned_by(user.object_of(box), "secrets")) == 1
    box.set_timeout(3000)
    box.update_network({})
    assert user.create(**options).sandbox_id == box.sandbox_id
    assert seconds_left(box) > 2000
    assert box.get_info().network["allow_out"] == []
    with refusal(409, "Idempotency-Key"):
        user.create(timeout=7, **options)
    assert user.list() == [[box.sandbox_id]]


@slow
def test_the_asynchronous_sdk_and_metrics(user):
    async def use():
        box = await AsyncSandbox.create(user.pool, metadata=user.tag, **user.options)
        (before,) = await box.get_metrics()
        await box.commands.run("head -c 30M /dev/zero >/root/file; sync", timeout=PATIENCE)
        (after,) = await box.get_metrics()
        assert await box.get_metrics(end=datetime.now(UTC) - timedelta(hours=1)) == []
        assert await box.kill()
        return before, after

    before, after = asyncio.run(use())
    assert after.cpu_count == 1
    assert 0 < after.mem_used < after.mem_total <= 512 << 20
    assert after.disk_used - before.disk_used >= 25 << 20


@slow
def test_every_lifecycle_route_answers_as_its_schema_says(user):
    new = {"templateID": user.pool, "timeout": 300, "metadata": user.tag}
    created = user.call("POST", "/sandboxes", new | {"secure": True, "autoPause": False}, 201)
    at, name = f"/sandboxes/{created.json()['sandboxID']}", f"schema-{user.tag['test']}"
    again = {"Idempotency-Key": name}
    rules = {
        "allowOut": ["a.test"],
        "rules": {"a.test": [{"transform": {"headers": {"A": "bcd"}}}]},
    }
    user.call("PUT", f"{at}/network", rules, 204)
    user.call("GET", at, status=200)
    user.call("GET", "/sandboxes", status=200)
    user.call("GET", "/v2/sandboxes", status=200)
    user.call("GET", "/v2/sandboxes?limit=0", status=400)
    user.call("GET", "/sandboxes/metrics", status=501)
    user.call("GET", f"{at}/metrics", status=200)
    user.call("POST", f"{at}/timeout", {"timeout": 400}, 204)
    user.call("POST", f"{at}/refreshes", {"duration": 900}, 204)
    end = user.call("POST", f"{at}/connect", {"timeout": 1}, 200).json()["endAt"]
    assert datetime.fromisoformat(end) > datetime.now(UTC) + timedelta(seconds=500)

    for _ in range(2):
        user.call("POST", f"{at}/snapshots", {"name": name}, 201, **again)
    user.call("GET", "/snapshots", status=200)
    new["templateID"] = f"{name}:default"
    first, second = (user.call("POST", "/v2/sandboxes", new, 201, **again).json() for _ in range(2))
    assert first["sandboxID"] == second["sandboxID"]
    user.call("DELETE", f"/templates/{name}", status=204)
    user.call("POST", f"{at}/fork", {"count": 1}, 201)
    user.call("POST", f"{at}/resume", {}, 409)
    user.call("POST", f"{at}/pause", {}, 204)
    user.call("POST", f"{at}/resume", {"timeout": 100}, 201)
    user.call("POST", f"/v2{at}/connect", {}, 200)
    user.call("DELETE", at, status=204)
    lifecycle = {route for route, e in openapi.operations().items() if "Lifecycle" in e["tags"]}
    assert user.routes_called == lifecycle


@slow
def test_the_other_routes_answer_as_their_schemas_say(user):
    box = user.create()
    own, inside = f"/sunaba/v1/sandboxes/{box.sandbox_id}", {"E2b-Sandbox-Id": box.sandbox_id}
    command = {"process": {"pid": box.commands.run("cat; sleep 600", True, stdin=True).pid}}

    def call(method, body, status=200):
        return user.call("POST", f"/{method}", body, status, **inside).json()

    user.call("GET", "/health", status=204, **inside)
    assert call("process.Process/List", {})["processes"]
    call("process.Process/SendInput", command | {"input": {"stdin": "aGk="}})
    call("process.Process/CloseStdin", command)
    call("process.Process/SendSignal", command | {"signal": "SIGNAL_SIGKILL"})
    call("filesystem.Filesystem/MakeDir", {"path": "/tmp/d"})
    watcher = call("filesystem.Filesystem/CreateWatcher", {"path": "/tmp/d"})
    raw = inside | {"Content-Type": "application/octet-stream"}
    user.call("POST", "/files?path=/tmp/d/a", b"text", 200, **raw)
    user.call("GET", "/files?path=/tmp/d/a", status=200, **inside)
    call("filesystem.Filesystem/Move", {"source": "/tmp/d/a", "destination": "/tmp/d/b"})
    assert call("filesystem.Filesystem/ListDir", {"path": "/tmp/d", "depth": 1})["entries"]
    eventually(lambda: call("filesystem.Filesystem/GetWatcherEvents", watcher)["events"], "events")
    call("filesystem.Filesystem/RemoveWatcher", watcher)
    call("filesystem.Filesystem/Stat", {"path": "/tmp/d/b"})
    call("filesystem.Filesystem/Remove", {"path": "/tmp/d"})
    call("filesystem.Filesystem/Stat", {"path": "/tmp/d"}, 404)
    user.call("POST", f"{own}/ports/80/links", {"seconds": 60}, 201)
    user.call("PUT", f"{own}/ports/80", {"public": True}, 200)
    user.call("DELETE", f"{own}/links", status=204)
    user.call("GET", f"{own}/egress", status=200)


@slow
def test_the_npm_sdk(user, site, canary):
    host = site()
    names = {"POOL": user.pool, "TAG": user.tag["test"], "HOST": host.host, "CANARY": canary}
    assert len(npm_sdk.run_suite("lifecycle", user.gateway.environment(user.key) | names)) == 7
    assert [each.headers["Authorization"] for each in host.requests] == [canary]
