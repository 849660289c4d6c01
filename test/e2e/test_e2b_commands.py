"""Commands and terminals, through E2B's own Python SDK."""

import asyncio
import hashlib
import os
import time
from contextlib import closing

import e2b
import pytest

from harness import envd, eventually, manifests, npm_sdk

slow = pytest.mark.slow
START = "/process.Process/Start"


@pytest.fixture(scope="module")
def subject(gateway, shared_ns):
    with envd.subject(gateway, shared_ns, "e2b-commands") as made:
        yield made


@pytest.fixture(scope="module")
def box(subject):
    return subject.connect()


def read_until(events, text):
    seen = b""
    for out, _, shown in events:
        seen += shown or (out or "").encode()
        if text in seen:
            return seen
    raise AssertionError(f"{text} is not in {seen}")


def test_output_status_environment_directory_and_user(box):
    pieces = []
    with pytest.raises(e2b.CommandExitException) as caught:
        box.commands.run(
            'echo "$A $PWD $EUID"; echo é >&2; exit 3',
            envs={"A": "a b"},
            cwd="/tmp",
            user="nobody",
            on_stdout=pieces.append,
        )
    result = caught.value
    assert (result.exit_code, result.stdout, result.stderr) == (3, "a b /tmp 65534\n", "é\n")
    assert "".join(pieces) == result.stdout
    assert box.is_running()


def test_a_command_outlives_its_stream_and_takes_input(box):
    first = box.commands.run("cat", background=True, stdin=True, envs={"A": "b"}, cwd="/tmp")
    first.disconnect()
    (listed,) = [each for each in box.commands.list() if each.pid == first.pid]
    assert (listed.cmd, listed.args) == ("/bin/bash", ["-l", "-c", "cat"])
    assert (listed.envs, listed.cwd) == ({"A": "b"}, "/tmp")

    second = box.commands.connect(first.pid)
    second.send_stdin("one ")
    box.commands.stream_input(first.pid, ["two ", "", b"three"])
    second.close_stdin()
    assert second.wait().stdout == "one two three"
    assert not box.commands.kill(first.pid)


def test_a_terminal_is_typed_in_resized_and_killed(box):
    first = box.pty.create(e2b.PtySize(rows=24, cols=80))
    first.disconnect()
    second = box.pty.connect(first.pid)
    box.pty.resize(first.pid, e2b.PtySize(rows=30, cols=100))
    box.pty.send_stdin(first.pid, b"stty size; ")
    box.pty.stream_input(first.pid, [b"echo $TERM-$((6 * 7))\n"])
    events = iter(second)
    assert b"30 100" in read_until(events, b"xterm-256color-42")
    assert box.pty.kill(first.pid)
    with pytest.raises(e2b.CommandExitException) as caught:
        second.wait()
    assert (caught.value.exit_code, caught.value.stdout) == (137, "")


@slow
def test_failures_are_the_exceptions_that_users_expect(box):
    with pytest.raises(e2b.AuthenticationException, match="stranger"):
        box.commands.run("true", user="stranger")
    with pytest.raises(e2b.InvalidArgumentException, match="/absent"):
        box.commands.run("true", cwd="/absent")
    with pytest.raises(e2b.InvalidArgumentException, match="/bin/absent"):
        box.commands.run("true", shell=["/bin/absent", "-c"])
    with pytest.raises(e2b.InvalidArgumentException, match="envs"):
        box.commands.run("true", envs={"A=B": "c"})
    for call in (
        lambda: box.commands.connect(99999),
        lambda: box.commands.send_stdin(99999, "a"),
        lambda: box.commands.stream_input(99999, ["a"]),
        lambda: box.commands.close_stdin(99999),
        lambda: box.pty.resize(99999, e2b.PtySize(rows=1, cols=1)),
    ):
        with pytest.raises(e2b.NotFoundException):
            call()

    deaf = box.commands.run("sleep 100", background=True)
    with pytest.raises(e2b.InvalidArgumentException, match="input"):
        deaf.send_stdin("a")
    with pytest.raises(e2b.InvalidArgumentException, match="larger"):
        deaf.send_stdin(bytes(1 << 20))
    assert deaf.kill()


@slow
def test_a_timeout_kills_a_command_and_its_children_with_or_without_a_client(box, subject):
    before = subject.processes()
    box.commands.run("sleep 1000 & sleep 1000", background=True, timeout=3).disconnect()
    with pytest.raises(e2b.TimeoutException):
        box.commands.run("sleep 1000 & sleep 1000", timeout=3)
    subject.wait_for_processes(before)


@slow
def test_the_timeout_of_a_later_stream_kills_nothing(box):
    first = box.commands.run("sleep 1000", background=True, timeout=0)
    first.disconnect()
    with pytest.raises(e2b.TimeoutException):
        box.commands.connect(first.pid, timeout=1).wait()
    assert first.kill()


@slow
def test_a_command_is_picked_up_through_another_replica(subject, start_gateway):
    doomed = start_gateway()
    script = "echo before; read -r word; echo $word; read -r word; exit 7"
    first = subject.connect(doomed).commands.run(script, background=True, stdin=True)
    read_until(iter(first), b"before")
    doomed.cluster.node.kill(doomed.pid)
    with pytest.raises(e2b.SandboxException):
        first.wait()

    commands = subject.connect().commands
    commands.send_stdin(first.pid, "meanwhile\n")
    second = commands.connect(first.pid)
    second.close_stdin()
    with pytest.raises(e2b.CommandExitException) as caught:
        second.wait()
    assert (caught.value.exit_code, caught.value.stdout) == (7, "meanwhile\n")


@slow
def test_a_slow_end_holds_the_other_back(subject, start_gateway):
    replica = start_gateway()
    commands, block, blocks = subject.connect(replica).commands, os.urandom(512 << 10), 64
    commands.run("true")
    before = envd.peak_memory_kib(replica)

    reader = commands.run("sleep 5; sha256sum", background=True, stdin=True, timeout=0)
    commands.stream_input(reader.pid, [block] * blocks, timeout=0)
    reader.close_stdin()
    assert reader.wait().stdout.split()[0] == hashlib.sha256(block * blocks).hexdigest()

    writer = commands.run("head -c 32M /dev/zero", background=True, timeout=0)
    time.sleep(10)
    assert writer.pid in [each.pid for each in commands.list()]
    assert len(writer.wait().stdout) == 32 << 20
    assert envd.peak_memory_kib(replica) - before < 8 << 10


@slow
def test_clients_that_vanish_leave_nothing(subject, start_gateway):
    replica = start_gateway()
    box = subject.connect(replica)
    command = box.commands.run("cat", background=True, stdin=True, timeout=0)
    command.disconnect()
    processes, descriptors = subject.processes(), replica.descriptors()

    selector = {"process": {"pid": command.pid}}
    streamed = {"Content-Type": "application/connect+json", "Content-Length": 1000}
    raw = {"Content-Type": "application/octet-stream", "Content-Length": 1000}
    connections = []
    for _ in range(3):
        answered = [
            subject.stream("/process.Process/Connect", selector, gateway=replica),
            subject.stream("/filesystem.Filesystem/WatchDir", {"path": "/tmp"}, gateway=replica),
            subject.begin("GET", "/files?path=/usr/bin/node", gateway=replica),
        ]
        connections += answered + [each.getresponse() for each in answered]
        start = envd.envelope({"start": selector})
        connections += [
            subject.begin("POST", "/process.Process/StreamInput", start, streamed, replica),
            subject.begin("POST", "/files?path=/tmp/half", b"half", raw, replica),
        ]
    eventually(lambda: subject.processes() >= processes + 6, "the sessions", timeout=30)
    assert replica.descriptors() >= descriptors + 15
    for each in connections:
        each.close()

    # The gateway may have opened a few connections to the API server, which it keeps.
    eventually(lambda: replica.descriptors() <= descriptors + 2, "the descriptors", timeout=30)
    subject.wait_for_processes(processes)
    assert command.kill()


@slow
def test_what_no_sdk_sends_yet(subject):
    """A tag, SIGTERM, and keep-alives at the client's pace."""
    start = {"process": {"cmd": "sleep", "args": ["100"]}, "tag": "nap"}
    with closing(subject.stream(START, start, {"Keepalive-Ping-Interval": 1})) as connection:
        events = connection.getresponse()
        assert envd.read_envelope(events)[1]["event"]["start"]["pid"] > 1
        for _ in range(2):
            assert envd.read_envelope(events) == (False, {"event": {"keepalive": {}}})
        signal = {"process": {"tag": "nap"}, "signal": "SIGNAL_SIGTERM"}
        assert subject.request("POST", "/process.Process/SendSignal", signal).json() == {}
        while "end" not in (event := envd.read_envelope(events)[1]["event"]):
            pass
        assert (event["end"]["exitCode"], event["end"]["exited"]) == (143, False)
        assert envd.read_envelope(events) == (True, {})


def test_bad_calls_are_told_why(subject):
    def error_of(path, body, **headers):
        kind = {"Content-Type": "application/connect+json"}
        answer = subject.request("POST", path, body, kind | headers)
        assert answer.body[0] == 2
        return answer.text

    stream, data = "/process.Process/StreamInput", {"data": {"input": {"stdin": "YQ=="}}}
    true = envd.envelope({"process": {"cmd": "true"}})
    assert "needs a" in error_of(START, envd.envelope({}))
    assert "does not name a user" in error_of(START, true, Authorization="Basic !")
    assert "ten digits" in error_of(START, true, **{"Connect-Timeout-Ms": "soon"})
    assert "before its data" in error_of(stream, envd.envelope(data))
    assert "ends too soon" in error_of(stream, envd.envelope(data)[:-1])
    assert "over 1 MiB" in error_of(stream, b"\0\xff\xff\xff\xff")
    protobuf = {"Content-Type": "application/proto"}
    assert subject.request("POST", "/process.Process/List", b"", protobuf).status == 415
    assert subject.request("POST", stream, b"", protobuf).status == 415
    assert "unimplemented" in error_of(START, true, **{"Connect-Content-Encoding": "gzip"})
    compressed = {"Content-Encoding": "gzip"}
    assert subject.request("POST", "/process.Process/List", b"{}", compressed).status == 501


@slow
def test_an_image_without_bash_works_until_its_sandbox_goes(gateway, shared_ns):
    with envd.subject(gateway, shared_ns, "e2b-busybox", manifests.BUSYBOX) as subject:
        box = subject.connect()
        assert box.commands.run("test ! -e /bin/bash && echo $0").stdout == "/bin/sh\n"
        terminal = box.pty.create(e2b.PtySize(rows=24, cols=80))
        box.pty.send_stdin(terminal.pid, b"echo $((6 * 7))\n")
        read_until(iter(terminal), b"42")

        running = box.commands.run("sleep 1000", background=True, timeout=0)
        box.kill()
        assert not box.is_running()
        for call in (running.wait, box.commands.list, lambda: box.files.read("/etc/passwd")):
            with pytest.raises(e2b.exceptions.SandboxNotRunningException):
                call()


@slow
def test_a_command_survives_a_pause(gateway, shared_ns):
    with envd.subject(gateway, shared_ns, "e2b-paused", manifests.BUSYBOX) as subject:
        box = subject.connect()
        first = box.commands.run("read -r a; echo $a", background=True, stdin=True, timeout=0)
        box.pause()
        assert not box.is_running()
        for call in (first.wait, lambda: box.files.exists("/")):
            with pytest.raises(e2b.exceptions.SandboxNotRunningException):
                call()

        second = subject.connect().commands.connect(first.pid)
        second.send_stdin("awake\n")
        assert second.wait().stdout == "awake\n"
        assert box.is_running()


@slow
def test_the_async_sdk_runs_many_at_once(subject):
    async def main():
        box = await subject.connect(kind=e2b.AsyncSandbox)
        results = await asyncio.gather(*(box.commands.run(f"echo {n}") for n in range(12)))
        assert [each.stdout for each in results] == [f"{n}\n" for n in range(12)]
        cat = await box.commands.run("cat", background=True, stdin=True)
        async with box.commands.stream_input(cat.pid) as stream:
            await stream.send("streamed")
        await cat.close_stdin()
        assert (await cat.wait()).stdout == "streamed"

    asyncio.run(main())


@slow
def test_the_npm_package(subject):
    environment = subject.gateway.environment(subject.key) | {"SANDBOX_ID": subject.id}
    assert len(npm_sdk.run_suite("inside", environment)) == 9
