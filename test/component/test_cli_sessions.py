"""exec, cp and ssh before a guest that misbehaves."""

import json
import os
import pty
import signal
import tarfile
import termios
import threading

import pytest

from component.session_rig import ERRORS, archive
from harness import eventually

TOP = (".", None)


@pytest.fixture
def rig(session_rig):
    return session_rig


@pytest.fixture
def outside(tmp_path):
    """A directory that must stay as it is."""
    (directory := tmp_path / "outside").mkdir()
    (secret := directory / "secret").write_text("secret")
    yield directory
    assert list(directory.iterdir()) == [secret]
    assert (secret.read_text(), secret.stat().st_nlink) == ("secret", 1)


def soon(check, what):
    return eventually(check, what, pause=0.01)


def hang(peer):
    peer.say("started", pid=2)
    peer.send(b"running\n")
    peer.wait_for_the_end()


def test_a_hostile_archive_stays_in_its_target(rig, outside):
    link, hard = (tarfile.SYMTYPE, str(outside)), (tarfile.LNKTYPE, str(outside / "secret"))
    (rig.out / "planted").symlink_to(outside)
    for members, complaint in [
        ([TOP, ("../../outside/new", b"x")], "not a plain relative path"),
        ([TOP, (f"{outside}/new", b"x")], "not a plain relative path"),
        ([TOP, ("./a", link), ("./a/secret", b"x")], "not in one of its directories"),
        ([TOP, ("./a", hard)], "could lead out"),
        ([TOP, ("./planted", None), ("./planted/secret", b"x")], "cannot replace the link"),
        ([(".", link)], "neither a file nor a directory"),
        ([(".", b"x")], "cannot replace the directory"),
        ([("\x1b]0;title\x07", b"x")], r"\x1b]0;title\x07"),
    ]:
        rig.packs(archive(*members))
        status, _, errors = rig.run("cp", "--outside-links", "box:/work/.", ".")
        assert status == 1 and complaint in errors, members
        assert os.listdir(rig.out) == ["planted"]


def test_what_is_dangerous_is_left_out(rig, outside):
    link, device = (tarfile.SYMTYPE, str(outside / "secret")), (tarfile.CHRTYPE, "")
    rig.packs(archive(TOP, ("./device", device), ("./link", link), ("./program", b"x")))
    status, _, errors = rig.run("cp", "box:/work", ".")
    assert status == 0 and "left out device" in errors and "left out link" in errors
    assert os.listdir(rig.out / "work") == ["program"]
    assert (rig.out / "work/program").stat().st_mode & 0o7700 == 0o700


def test_a_directory_that_becomes_a_link_meanwhile_is_not_followed(rig, outside):
    (rig.out / "d").mkdir()
    data = archive(TOP, ("./d", None), ("./d/a", b"x"), ("./d/secret", b"x"))

    def play(peer):
        peer.send(data[:2048])
        soon(lambda: list(rig.out.glob(".sunaba-*/*/d/a")), "the first file")
        (rig.out / "d").rmdir()
        (rig.out / "d").symlink_to(outside)
        peer.send(data[2048:])
        peer.done()

    rig.play = play
    status, _, errors = rig.run("cp", "box:/work/.", ".")
    assert status == 1 and "cannot replace the link" in errors


@pytest.mark.parametrize("ending", ["cut", "failure", "interrupt", "limit"])
def test_a_failed_copy_leaves_the_old_file(rig, ending):
    (rig.out / "file").write_text("good")
    data = archive((".", bytes(200_000)))

    def play(peer):
        peer.send(data if ending == "failure" else data[:100_000])
        if ending == "failure":
            peer.say("failed", code="EIO", message="the disk is broken")
        if ending != "cut":
            peer.wait_for_the_end()

    rig.play = play
    limit = "100k" if ending == "limit" else "1M"
    process = rig.spawn("cp", "box:file", "file", "--max-size", limit)
    if ending == "interrupt":
        soon(lambda: list(rig.out.glob(".sunaba-*/*")), "the copy to begin")
        process.send_signal(signal.SIGINT)
    assert process.wait(60) == (-signal.SIGINT if ending == "interrupt" else 1)
    assert os.listdir(rig.out) == ["file"] and (rig.out / "file").read_text() == "good"


def test_an_endless_input_ends_with_a_refusal(rig):
    def play(peer):
        peer.say("failed", code="EROFS", message="the disk is read-only")
        peer.handler.wfile.write(b"\x88\0")  # closes the WebSocket
        peer.wait_for_the_end()

    rig.play = play
    with open("/dev/zero", "rb") as zeros:
        process = rig.spawn("cp", "-", "box:file", stdin=zeros)
    assert process.wait(60) == 1 and b"read-only" in process.stderr.read()


def test_only_a_proper_end_gives_a_status(rig):
    missing = {"status": "Failure", "message": 'exec: "/dev/.sunaba/session": no such file'}
    for play, complaint in [
        (lambda peer: peer.done(status=256), "no exit status"),
        (lambda peer: peer.done(), "no exit status"),
        (lambda peer: peer.say("started"), "ended early"),
        (lambda peer: peer.send_raw(b"\1\xff\xff\xff"), "breaks the protocol"),
        (lambda peer: peer.say("failed", code="ENOSYS"), "create the sandbox anew"),
        (lambda peer: peer.send_raw(json.dumps(missing).encode(), 3), "create the sandbox anew"),
        (lambda peer: peer.say("failed", code="EIO", message="\x1b[2J"), r"\x1b[2J"),
    ]:
        rig.play = play
        status, _, errors = rig.run("exec", "box", "--", "true")
        assert status == 125 and complaint in errors


def test_a_signal_passes_while_both_streams_are_full(rig):
    received = []

    def flood(peer):
        with pytest.raises(OSError):
            while True:
                peer.send(bytes(1 << 20))

    def play(peer):
        peer.say("started", pid=2)
        while sum(map(len, received)) < 256 << 10:
            received.append(peer.receive())
        threading.Thread(target=flood, args=(peer,), daemon=True).start()
        received.append(peer.receive())
        peer.wait_for_the_end()

    rig.play = play
    with open("/dev/zero", "rb") as zeros:
        process = rig.spawn("exec", "box", "-i", "--", "cat", stdin=zeros)
    process.stdout.read(1)
    process.send_signal(signal.SIGINT)
    soon(lambda: isinstance(received[-1], dict), "the signal")
    assert received[-1] == {"type": "signal", "signal": signal.SIGINT, "group": True}
    process.stdout.close()
    assert process.wait(60) == 128 + signal.SIGPIPE


@pytest.mark.parametrize("ending", ["exit", "cut", "crash"])
def test_the_terminal_is_restored(rig, ending):
    keyboard, screen = pty.openpty()
    rig.stack.callback(os.close, keyboard)
    rig.stack.callback(os.close, screen)
    before = termios.tcgetattr(screen)

    def play(peer):
        peer.say("started", pid=2)
        if peer.receive() == b"\x03" and ending == "exit":
            peer.done(status=3)

    rig.play = play
    process = rig.spawn("shell", "box", stdin=screen, stdout=screen)
    soon(lambda: not termios.tcgetattr(screen)[3] & termios.ECHO, "raw mode")
    if ending == "crash":
        process.send_signal(signal.SIGALRM)
    else:
        os.write(keyboard, b"\x03")
    assert process.wait(60) == {"exit": 3, "cut": 125, "crash": -signal.SIGALRM}[ending]
    assert termios.tcgetattr(screen) == before


@pytest.mark.slow
def test_a_guest_that_obeys_nothing_is_left(rig):
    rig.play = hang
    late = rig.spawn("exec", "box", "--timeout=1s", "--", "true")
    deaf = rig.spawn("exec", "box", "--", "true")
    deaf.stdout.readline()
    deaf.terminate()
    assert (late.wait(60), deaf.wait(60)) == (124, 128 + signal.SIGTERM)


@pytest.mark.slow
def test_an_idle_connection_has_pings(rig):
    def play(peer):
        peer.say("started", pid=2)
        peer.done(status=peer.read_websocket()[0])

    rig.play = play
    assert rig.run("exec", "box", "--", "true")[0] == 0x9


def test_a_guest_writes_nothing_into_the_settings_or_onto_the_terminal(rig):
    rig.put("bin/ssh-keygen", 'for last; do :; done; echo key | tee "$last" >"$last.pub"')
    answers = [b"root\n  LocalCommand evil\0/sshd\0", b"root\0\0", b"root\0/sshd\0"]

    def play(peer):
        peer.say("started", pid=2)
        if peer.request["input"]:
            peer.send(b"\x1b]52;c;ZXZpbA==\x07\r\n", ERRORS)
        else:
            peer.send(answers.pop(0))
        peer.done(status=0)

    rig.play = play
    status, out, errors = rig.run("ssh", "box", "--print-config")
    assert (status, out) == (255, b"") and "too odd a name" in errors
    status, _, errors = rig.run("ssh", "box")
    assert status == 255 and "install OpenSSH's server" in errors
    said = "sunaba: sshd says: \\x1b]52;c;ZXZpbA==\\x07\n"
    assert rig.run("ssh", "box", "--stdio") == (0, b"", said)
