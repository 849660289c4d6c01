"""The agent's side of docs/sessions.md: files, watches, and its bounds."""

import contextlib
import hashlib
import io
import os
import tarfile

import pytest

from harness import sessions
from harness.commands import eventually
from harness.sessions import Session, ask, sh

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def box(shared_ns):
    with sessions.sandbox(shared_ns, "files", container=sessions.LIMITED) as pod:
        yield pod


def events(answer):
    return [f"{each['change']} {each['name']}" for each in answer.all("event")]


def tasks(pod):
    """Workers are in the container's cgroup, though it cannot see them."""
    return int(pod.exec("cat", "/sys/fs/cgroup/pids.current").stdout)


def test_a_file_is_written_and_read_as_the_user(box):
    data = os.urandom(300_000)
    entry = ask(box, "write", data, path="~/new/file", user="ann").done["entry"]
    assert (entry["path"], entry["owner"], entry["mode"]) == ("/home/ann/new/file", "ann", 0o644)
    assert ask(box, "read", path="home/ann/new/file").data == data
    assert ask(box, "list", path="/closed", user="ann").code == "EACCES"


@slow
def test_no_link_leads_to_the_worker_s_memory_or_program(box):
    box.sh("for each in exe mem environ; do ln -s /proc/self/$each /tmp/$each; done")
    for each in ("exe", "mem", "environ"):
        assert ask(box, "read", path=f"/tmp/{each}").code == "ENOENT"
    assert ask(box, "read", path="/proc/1/cmdline").data == b"sleep\0infinity\0"


@slow
def test_mounted_files_are_written_in_place(box):
    hosts = ask(box, "read", path="/etc/hosts").data + b"192.0.2.1 added\n"
    assert ask(box, "write", hosts, path="/etc/hosts").done
    assert box.exec("cat", "/etc/hosts").stdout_bytes == hosts


@slow
def test_a_file_may_be_larger_than_the_container_s_memory(box):
    data = os.urandom(1 << 20) * 100
    assert ask(box, "write", data, path="/large").done["entry"]["size"] == len(data)
    back = ask(box, "read", path="/large")
    assert back.done
    assert hashlib.sha256(back.data).digest() == hashlib.sha256(data).digest()
    assert ask(box, "remove", path="/large").done


@slow
def test_a_tree_goes_out_and_in_as_a_tar(box):
    box.sh("mkdir -p /tree/a; echo hi >/tree/a/b; ln -s a/b /tree/link")
    packed = ask(box, "pack", path="/tree").data
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        assert archive.getnames() == [".", "./a", "./a/b", "./link"]
    assert ask(box, "unpack", packed, path="~/copy", user="ann").done
    assert sh(box, "cd /home/ann/copy; cat link; stat -c %U a/b").text == "hi\nann\n"


@slow
def test_watches_and_watchers_see_the_same(box):
    watched = {"path": "/watched", "recursive": True}
    ask(box, "mkdir", path="/watched")
    watcher = ask(box, "watcher-start", **watched).done["watcher"]
    with Session(box, "watch", **watched) as session:
        session.expect("watching")
        ask(box, "mkdir", path="/watched/a")
        ask(box, "write", b"x", path="/watched/a/b")
        ask(box, "remove", path="/watched/a/b")
        expected = ["create a", "create a/b", "write a/b", "remove a/b"]
        assert events(session.until(lambda answer: "remove a/b" in events(answer))) == expected
    assert events(ask(box, "watcher-events", watcher=watcher)) == expected
    assert ask(box, "watcher-events", watcher=watcher).messages == [{"type": "done"}]
    assert ask(box, "watcher-stop", watcher=watcher).done
    assert ask(box, "watcher-events", watcher=watcher).code == "ENOENT"
    assert ask(box, "watcher-start", path="/absent").code == "ENOENT"


@slow
@pytest.mark.parametrize("abruptly", [False, True])
def test_clients_that_go_leave_nothing_behind(shared_ns, abruptly):
    with sessions.sandbox(shared_ns, f"leaks-{abruptly:d}") as pod:
        pod.sh("mkdir /left; echo good >/left/file; truncate -s 4000M /endless")

        def census():
            files = pod.exec("cut", "-f1", "/proc/sys/fs/file-nr").stdout
            return tasks(pod), int(files), pod.sh("ls -A /left; cat /left/file").stdout

        before, begun = census(), []
        with contextlib.ExitStack() as stack:

            def begin(kind, **fields):
                begun.append(stack.enter_context(Session(pod, kind, **fields)))
                return begun[-1]

            begin("write", path="/left/file").send(bytes(1 << 20))
            begin("unpack", path="/left").send(b"partial")
            begin("read", path="/endless").expect("entry")
            begin("watch", path="/left").expect("watching")
            begin("start", argv=["yes"], bound=True).expect("started")
            begin("start", argv=["sh"], terminal={}, bound=True).expect("started")
            begin(None).write(b"\0\0")
            assert ".sunaba-draft-" in census()[2]
            for session in begun if abruptly else ():
                session.process.terminate()
        eventually(lambda: census() == before, f"the census to be {before} again", timeout=30)
