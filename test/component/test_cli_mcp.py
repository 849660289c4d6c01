"""`sunaba mcp`, line by line."""

import json
import signal

import pytest

from component.session_rig import ERRORS
from harness import eventually

VERSION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
READERS = ["list_sandboxes", "read_file", "list_files"]
OTHERS = {
    "create_sandbox": {"image": "any"},
    "run_command": {"sandbox": "box", "command": "true"},
    "write_file": {"sandbox": "box", "path": "file", "content": ""},
    "fork_sandbox": {"sandbox": "box"},
    "destroy_sandbox": {"sandbox": "box"},
}


def request(number, method, **params):
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


class Client:
    def __init__(self, rig, *flags):
        self.process = rig.spawn("mcp", *flags)

    def send(self, message):
        line = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def exchange(self, message):
        self.send(message)
        return json.loads(self.process.stdout.readline())

    def ask(self, method, **params):
        return self.exchange(request(1, method, **params))

    def call(self, name, **arguments):
        return self.ask("tools/call", name=name, arguments=arguments)["result"]


@pytest.fixture
def rig(session_rig):
    return session_rig


def hang(peer):
    peer.say("started", pid=2)
    peer.wait_for_the_end()


def test_every_version_is_served(rig):
    client = Client(rig)
    for wanted in ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2099-01-01"):
        given = client.ask("initialize", protocolVersion=wanted)["result"]["protocolVersion"]
        assert given == min(wanted, "2025-11-25")
    assert client.ask("ping")["result"] == {}
    assert client.ask("tools/list", _meta={VERSION: "2026-07-28"})["error"]["code"] == -32602
    listed = client.ask("tools/list", _meta={VERSION: "2026-07-28", CAPABILITIES: {}})["result"]
    assert (listed["resultType"], listed["cacheScope"]) == ("complete", "private")
    refusal = client.ask("server/discover", _meta={VERSION: "2099-01-01"})["error"]
    assert (refusal["code"], refusal["data"]["supported"]) == (-32022, ["2026-07-28"])

    batch = [request(1, "tools/call", name="list_sandboxes"), request(2, "ping"), 7]
    assert {each.get("id") for each in client.exchange(batch)} == {1, 2, None}


def test_it_outlives_bad_lines(rig):
    client = Client(rig)
    for line, code, number in [
        (b"{", -32700, None),
        (b'"\xff"', -32700, None),
        (b"[" * 100_000, -32700, None),
        (b"x" * (17 << 20), -32600, None),
        (b"[]", -32600, None),
        (request([], "ping"), -32600, None),
        (request(5, "ping") | {"jsonrpc": "1.0"}, -32600, 5),
        (request(5, "ping\0"), -32600, 5),
        (request("a", "resources/list"), -32601, "a"),
        (request(5, "tools/call", name="\u00e9" * 40), -32602, 5),
    ]:
        answer = client.exchange(line)
        assert (answer["error"]["code"], answer.get("id")) == (code, number)
        assert ("id" in answer) == (number is not None)
    client.send({"jsonrpc": "2.0", "method": "notifications/unknown"})
    client.send({"jsonrpc": "2.0", "id": 9, "result": {}})
    last = json.dumps(request(6, "tools/call", name="list_sandboxes")).encode()
    out, _ = client.process.communicate(last, timeout=60)
    assert json.loads(out)["result"]["structuredContent"] == {"sandboxes": []}
    assert client.process.returncode == 0


def test_the_read_only_profile_neither_lists_nor_calls_the_rest(rig):
    client = Client(rig, "--read-only", "--all-sandboxes")
    tools = client.ask("tools/list")["result"]["tools"]
    assert [each["name"] for each in tools] == READERS
    assert all(each["annotations"]["readOnlyHint"] for each in tools)
    for name, arguments in OTHERS.items():
        assert client.ask("tools/call", name=name, arguments=arguments)["error"]["code"] == -32602
    assert not rig.api.requests


def test_a_sandbox_of_another_is_out_of_reach(rig):
    client = Client(rig, "--sandbox=other")
    calls = OTHERS | {"read_file": {"sandbox": "box", "path": "file"}}
    del calls["create_sandbox"]
    for name, arguments in calls.items():
        result = client.call(name, **arguments)
        assert result["isError"] and "you have no sandbox" in result["content"][0]["text"]
    assert {each.method for each in rig.api.requests} == {"GET"} and not rig.peers


@pytest.mark.parametrize("ending", ["cancel", "terminate", "kill", "close"])
def test_a_long_call_holds_nothing_up_and_can_be_ended(rig, ending):
    rig.play = hang
    client = Client(rig, "--sandbox=box")
    long = request("long", "tools/call", name="run_command", arguments=OTHERS["run_command"])
    client.send(long)
    eventually(lambda: rig.peers, "the command", pause=0.01)
    assert rig.peers[0].request["bound"]
    assert client.exchange(long)["error"]["message"] == "that id is in use"
    assert client.ask("ping")["result"] == {}

    if ending == "cancel":
        notice = {"method": "notifications/cancelled", "params": {"requestId": "long"}}
        client.send({"jsonrpc": "2.0"} | notice)
    elif ending == "close":
        client.process.stdout.close()
    else:
        client.process.send_signal(signal.SIGTERM if ending == "terminate" else signal.SIGKILL)
    eventually(lambda: rig.ended, "the session to end", timeout=30, pause=0.01)
    client.process.stdin.close()
    assert ending == "close" or client.process.stdout.read() == b""


def test_a_result_is_bounded_whatever_the_guest_sends(rig):
    def play(peer):
        kind = peer.request["type"]
        if kind == "start":
            peer.send(b"first" + "\u7802".encode() * 100_000 + b"last")
            peer.send(bytes(range(256)) * 1000, ERRORS)
            peer.done(status=1)
        if kind == "write":
            peer.say("failed", code="EROFS", message="no")
            peer.wait_for_the_end()
        while kind == "read":
            peer.send(b"x" * 1000)
        while kind == "list":
            peer.say("entry", entry={"path": "p" * 100})

    rig.play = play
    client = Client(rig, "--sandbox=box", "--max-output=2Ki")
    ran = client.call("run_command", **OTHERS["run_command"])["structuredContent"]
    assert ran["truncated"] and len(ran["stdout"].encode()) < 1200
    assert ran["stdout"].startswith("first\u7802") and ran["stdout"].endswith("\u7802last")
    assert "\ufffd" not in ran["stdout"] and "redirect the output" in ran["stdout"]
    assert ran["stderr"].startswith("[256000 bytes of binary data")
    read = client.call("read_file", sandbox="box", path="file")["structuredContent"]
    assert (read["content"], read["next_offset"]) == ("x" * 2048, 2048)
    listed = client.call("list_files", sandbox="box")["structuredContent"]
    assert len(json.dumps(listed["entries"])) <= 2048
    assert listed["next_offset"] == len(listed["entries"]) > 0
