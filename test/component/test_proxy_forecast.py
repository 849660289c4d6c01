"""The proxy's `check`, against what the same proxy then does with the traffic."""

import itertools
import json
import ssl
from urllib.parse import urlsplit

import pytest

from component.proxy_rig import ORIGIN, OTHER, SEARCH, read_response
from component.proxy_terms import API, TOKEN, get, holding, keyed, rule
from component.test_proxy_rules import ANYWHERE, AUDIT, deny

FREE, INSIDE = "free.example.test", "inside.example.test"
SERVICE = "db.data.svc.cluster.local"
ADDRESSES = {API: ORIGIN, FREE: OTHER, INSIDE: "10.1.2.3"}
V1 = [{"methods": ["GET"], "paths": ["/v1/**"]}]
ALL = (API, FREE, INSIDE)

POLICIES = {
    "nothing": {"rules": []},
    "names": {"rules": [rule(*ALL, ports=(7, 80, 443))]},
    "any name": {"rules": [rule("*")]},
    "strict": {"rules": [rule(*ALL, ports=(7, 80, 443))], "inspectAll": True},
    "credential": {"rules": [keyed(http=V1), rule(FREE, id="free")]},
    "unavailable": {"rules": [holding("basic", unavailable="no such Secret")]},
    "expired": {"rules": [holding("query", field="key", expires=1)]},
    "private": {"rules": [rule(INSIDE, privateCIDRs=["10.0.0.0/8"], http=V1)]},
    "ranges": {"rules": [rule(API, FREE, ports=[443]), ANYWHERE]},
    "denied name": {"rules": [rule("*"), ANYWHERE], "deny": [deny(FREE), deny(API, http=V1)]},
    "denied range": {"rules": [rule(*ALL)], "deny": [deny(cidrs=[f"{OTHER}/32"])]},
    "audit": {"rules": [keyed(http=V1), *AUDIT]},
}
TARGETS = {
    443: [f"https://{API}{path}" for path in ("/v1/a", "/v2", "/v1/a?_method=PUT", "/v1/../a")]
    + [f"https://{API}/v1/a?access_token=mine", f"https://{FREE}/", f"https://{ORIGIN}/"]
    + [f"https://{INSIDE}/v1/a", f"https://{INSIDE}/v2", f"http://{API}:443/v1/a"],
    80: [f"http://{API}/v1/a", f"http://{FREE}/", f"http://{OTHER}/"],
    7: [f"tcp://{API}:7", f"tcp://{INSIDE}:7", f"tcp://{ORIGIN}:7"],
}
MARKS = itertools.count()


def check(box, url, **more):
    question = {"url": url, "namespace": "data", **more}
    return box.proxy.call("check", attachment=box.id, question=question)


def gets_through(box, url, method):
    parts = urlsplit(url)
    name = parts.hostname if parts.hostname in ADDRESSES else None
    addresses = box.resolve(name)[1] if name else [parts.hostname]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    try:
        client = box.connect(addresses[0])
        if parts.scheme == "https":
            client = context.wrap_socket(client, server_hostname=name)
        with client:
            if parts.scheme == "tcp":
                client.sendall(b"\0\r\n\r\n")
                return client.recv(6) == b"hello\n"
            target = url.split(parts.netloc)[1]
            client.sendall(get(target, host=parts.netloc, method=method))
            return read_response(client).status == 200
    except (IndexError, OSError, EOFError):
        return False


def records_of(box, action):
    before = len(box.proxy.records)
    result = action()
    mark = f"mark-{next(MARKS)}.sandbox.internal"
    box.resolve(mark)
    box.proxy.record(host=mark)
    return result, [each for each in box.proxy.records[before:] if each.get("host") != mark]


def really(box, url, method):
    passed, records = records_of(box, lambda: gets_through(box, url, method))
    last = records[-1]
    assert last["verdict"] != "deny" or not passed
    return {key: last.get(key) for key in ("verdict", "rule", "credential")}


@pytest.mark.parametrize("policy", POLICIES)
def test_a_check_says_what_the_traffic_then_gets(proxy, net, policy):
    net.names = {name: [address] for name, address in ADDRESSES.items()}
    for port, urls in TARGETS.items():
        box = proxy.attach(port=port, pins=[], **POLICIES[policy])
        for url, method in [(url, "GET") for url in urls] + [(urls[0], "DELETE")]:
            address = ADDRESSES.get(urlsplit(url).hostname)
            blind = check(box, url, method=method)
            told = check(box, url, method=method, address=address) if address else blind
            real = really(box, url, method)
            assert {key: told.get(key) for key in real} == real, (method, url, told)
            assert "depends" not in told
            assert blind["verdict"] == real["verdict"] or "depends" in blind, (method, url, blind)
            if address == ORIGIN and policy not in ("ranges", "denied name"):
                assert blind["verdict"] == real["verdict"], (method, url, blind)


def test_a_check_leaves_no_trace_and_shows_no_secret(proxy, net):
    box = proxy.attach([keyed(), rule("*.example.test", id="any")], pins=[])
    urls = [f"https://{API}/", f"http://{FREE}/", "https://canary.denied.test/"]
    answers, records = records_of(box, lambda: [check(box, url) for url in urls])
    assert [each["verdict"] for each in answers] == ["allow", "allow", "deny"]
    assert answers[0]["credential"] == "model/token"
    assert answers[2]["reason"] == "no rule allows the host canary.denied.test"
    assert TOKEN not in json.dumps(answers)
    assert (records, net.queries, net.connections, proxy.pins) == ([], [], [], [])


def test_services_other_sandboxes_and_udp(proxy):
    proxy.configure(search=SEARCH)
    peer = {"name": "web.data.sandbox.internal", "address": "10.244.0.9"}
    rules = [
        rule(SERVICE, id="db", ports=[5432], privateCIDRs=["10.96.0.7/32"], onlyListed=True),
        rule(id="peers", ports=[8080], peers=[peer]),
        rule(API, id="time", ports=[], udpPorts=[[123, 123]]),
    ]
    box = proxy.attach(rules, pins=[])
    for url, expected in {
        "postgres://db:5432/app": "db",
        "tcp://db.data:5432": "db",
        "tcp://db.other:5432": None,
        "tcp://db:5433": None,
        f"http://{peer['name']}:8080": "peers",
        f"http://{peer['name']}": None,
        f"udp://{API}:123": "time",
        f"udp://{API}:124": None,
        f"tcp://{API}:123": None,
    }.items():
        assert check(box, url).get("rule") == expected, url


@pytest.mark.parametrize(
    ("question", "says"),
    [
        ({"url": "https:///path"}, "names no host"),
        ({"url": "tcp://db"}, "needs a port"),
        ({"url": "https://[2001:db8::1]/"}, "only IPv4"),
        ({"url": f"https://me:{TOKEN}@{API}/"}, "without a user"),
        ({"url": "https://a b/"}, "not a host name"),
        ({"url": API, "method": "GET /"}, "method"),
        ({"url": API, "address": "nowhere"}, "not an IP address"),
    ],
)
def test_a_malformed_check_is_told_why(proxy, question, says):
    error = check(proxy.attach([]), **question)["error"]
    assert says in error
    assert TOKEN not in error
