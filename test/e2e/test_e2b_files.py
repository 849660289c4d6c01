"""Files, through E2B's own Python SDK."""

import asyncio
import datetime
import gzip
import hashlib
import io
import os
import secrets
import time

import e2b
import pytest
from e2b import FilesystemEventType as Change
from e2b import FileType

from harness import envd, eventually, manifests

slow = pytest.mark.slow
OCTETS = {"Content-Type": "application/octet-stream"}


@pytest.fixture(scope="module")
def subject(gateway, shared_ns):
    small = {"name": "small", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}
    options = {
        "spec": {"volumes": [small]},
        "container": {"volumeMounts": [{"name": "small", "mountPath": "/small"}]},
    }
    with envd.subject(gateway, shared_ns, "e2b-files", manifests.TOOLS, **options) as made:
        yield made


@pytest.fixture(scope="module")
def box(subject):
    return subject.connect()


@pytest.fixture
def top():
    """A directory that does not exist yet."""
    return f"/tmp/{secrets.token_hex(4)}"


def test_files_are_written_and_read_in_every_form(box, top):
    data = os.urandom(200_000)
    written = box.files.write(f"{top}/a/form", data, metadata={"Owner": "me"})
    assert (written.name, written.path, written.type) == ("form", f"{top}/a/form", FileType.FILE)
    assert written.metadata == {"owner": "me"}
    assert box.files.read(written.path, format="bytes") == data

    assert box.files.write(written.path, io.BytesIO(data * 2), gzip=True).metadata is None
    assert b"".join(box.files.read(written.path, format="stream", gzip=True)) == data * 2

    texts = {f'{top}/a "b"\\é\n+%41': "one\r\n--", f"{top}/empty": ""}
    several = box.files.write_files([{"path": path, "data": texts[path]} for path in texts])
    assert {each.path: box.files.read(each.path) for each in several} == texts


def test_a_tree_is_made_listed_moved_and_removed(box, top):
    assert box.files.make_dir(f"{top}/a/b")
    assert not box.files.make_dir(f"{top}/a/b")
    box.files.write(f"{top}/a/file", "12345", metadata={"k": "v"})
    assert [each.name for each in box.files.list(top)] == ["a"]
    assert {each.path: each.type for each in box.files.list(top, depth=2)} == {
        f"{top}/a": FileType.DIR,
        f"{top}/a/b": FileType.DIR,
        f"{top}/a/file": FileType.FILE,
    }

    moved = box.files.rename(f"{top}/a/file", f"{top}/moved")
    assert moved == box.files.get_info(f"{top}/moved")
    assert (moved.size, moved.mode, moved.permissions) == (5, 0o644, "-rw-r--r--")
    assert (moved.owner, moved.group, moved.metadata) == ("root", "root", {"k": "v"})
    assert moved.modified_time.date() >= datetime.date.today() - datetime.timedelta(days=1)
    box.files.remove(top)
    assert not box.files.exists(top)


def test_a_watcher_is_polled(box, top):
    box.files.make_dir(f"{top}/sub")
    watcher, events = box.files.watch_dir(top, recursive=True, include_entry=True), []
    box.files.make_dir(f"{top}/sub/new")
    eventually(lambda: events.extend(watcher.get_new_events()) or events, "an event")
    assert (events[0].name, events[0].type) == ("sub/new", Change.CREATE)
    assert events[0].entry.type == FileType.DIR
    watcher.stop()
    with pytest.raises(e2b.NotFoundException):
        watcher.stop()


def test_a_download_cannot_be_rendered_and_can_be_partial(box, subject, top):
    page = "<script>alert(1)</script>"
    url = f"/files?path={box.files.write(f'{top}/index.html', page).path}"
    whole = subject.request("GET", url)
    part = subject.request("GET", url, headers={"Range": "bytes=1-6"})
    assert (whole.status, whole.text) == (200, page)
    assert (part.status, part.text, part.headers["Content-Range"]) == (
        206,
        "script",
        "bytes 1-6/25",
    )
    for answer in (whole, part):
        assert answer.headers["Content-Type"] == "application/octet-stream"
        assert answer.headers["Content-Disposition"] == "attachment"
        assert answer.headers["X-Content-Type-Options"] == "nosniff"
        assert answer.headers["Content-Security-Policy"].startswith("sandbox;")
    assert subject.request("GET", url, headers={"Range": "bytes=17-"}).text == "/script>"
    assert subject.request("GET", url, headers={"Range": "bytes=25-"}).status == 416

    signed = box.download_url(f"{top}/index.html").removeprefix(subject.gateway.url)
    refusal = subject.gateway.request("GET", signed)
    assert refusal.status == 501 and "signed" in refusal.text


@slow
def test_links_pipes_and_files_of_no_size(box, top):
    box.commands.run(f"mkdir {top}; cd {top}; ln -s /etc to; ln -s absent broken; mkfifo pipe")
    found = {each.name: each for each in box.files.list(top, depth=3)}
    assert found.keys() == {"to", "broken", "pipe"}
    assert (found["to"].type, found["to"].symlink_target) == (FileType.SYMLINK, "/etc")
    assert found["to"].symlink_target_type == FileType.DIR
    assert (found["broken"].type, found["broken"].symlink_target_type) == (FileType.SYMLINK, None)
    assert "MemTotal" in box.files.read("/proc/meminfo")


@slow
def test_each_call_has_only_its_users_rights(box, top):
    path = box.files.write(f"{top}/theirs", "a", user="nobody").path
    assert box.files.get_info(path).owner == "nobody"
    box.commands.run(f"cd {top}; umask 077; touch secret; mkdir private")
    for call in (
        lambda: box.files.read(f"{top}/secret", user="nobody"),
        lambda: box.files.write("/etc/new", "a", user="nobody"),
        lambda: box.files.write("/etc/new", bytes(16 << 20), user="nobody"),
        lambda: box.files.make_dir("/etc/new", user="nobody"),
        lambda: box.files.list(f"{top}/private", user="nobody"),
        lambda: box.files.remove("/etc/passwd", user="nobody"),
        lambda: box.files.rename("/etc/passwd", "/etc/new", user="nobody"),
    ):
        with pytest.raises(e2b.SandboxException, match="Permission denied"):
            call()


@slow
def test_failures_are_the_exceptions_that_users_expect(box):
    files = box.files
    for call in (files.read, files.list, files.get_info, files.watch_dir):
        with pytest.raises(e2b.FileNotFoundException, match="/absent"):
            call("/absent")
        with pytest.raises(e2b.AuthenticationException, match="stranger"):
            call("/etc", user="stranger")
    with pytest.raises(e2b.FileNotFoundException):
        files.rename("/absent", "/other")
    for call in (
        lambda: files.read("/etc"),
        lambda: files.write("/etc", "a"),
        lambda: files.list("/etc/passwd"),
        lambda: files.watch_dir("/etc/passwd"),
    ):
        with pytest.raises(e2b.InvalidArgumentException):
            call()
    with pytest.raises(e2b.NotEnoughSpaceException):
        files.write("/small/large", bytes(4 << 20))
    assert not files.exists("/etc/passwd/below")


@slow
def test_an_upload_that_is_cut_short_leaves_the_old_file(box, subject, top):
    path = box.files.write(f"{top}/kept", "old").path
    url, new = f"/files?path={path}", os.urandom(1 << 20)
    head = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n'
    for body, headers in (
        (gzip.compress(new)[:-1], OCTETS | {"Content-Encoding": "gzip"}),
        (head + new, {"Content-Type": "multipart/form-data; boundary=b"}),
        (new, {"Content-Type": "text/plain"}),
    ):
        assert subject.request("POST", url, body, headers).status == 400
    subject.begin("POST", url, new, OCTETS | {"Content-Length": 2 << 20}).close()
    eventually(lambda: [each.name for each in box.files.list(top)] == ["kept"], "no leftovers")
    assert box.files.read(path) == "old"


@slow
def test_a_long_list_comes_whole(box, top):
    box.commands.run(f"mkdir {top}; cd {top}; seq 3000 | xargs touch", timeout=0)
    assert sorted(int(each.name) for each in box.files.list(top)) == list(range(1, 3001))


@slow
def test_a_large_file_passes_in_little_memory(subject, start_gateway, top):
    replica = start_gateway()
    files, block, blocks = subject.connect(replica).files, os.urandom(1 << 20), 128
    path = files.write(f"{top}/large", "").path
    before, sent, received = envd.peak_memory_kib(replica), hashlib.sha256(), hashlib.sha256()

    files.write(path, (sent.update(block) or block for _ in range(blocks)))
    with files.read(path, format="stream") as stream:
        # The guest is the slower end unless the reader rests.
        time.sleep(15)
        for piece in stream:
            received.update(piece)
    assert received.digest() == sent.digest()

    # These arrive at once, and inflate a thousandfold.
    files.write(path, bytes(64 << 20), gzip=True, request_timeout=0)
    assert files.get_info(path).size == 64 << 20
    files.write(path, bytes(32 << 20), request_timeout=0)
    assert files.get_info(path).size == 32 << 20
    files.remove(path)
    grown = envd.peak_memory_kib(replica) - before
    print(f"The gateway's peak memory was {before} KiB, and grew by {grown}")
    assert grown < 4 << 10


@slow
def test_the_async_sdk_streams_files_and_changes(subject, top):
    async def chunks():
        yield b"one "
        yield b"two"

    async def main():
        box, changes = await subject.connect(kind=e2b.AsyncSandbox), asyncio.Queue()
        await box.files.write(f"{top}/a", chunks())
        assert await box.files.read(f"{top}/a") == "one two"

        watcher = await box.files.watch_dir(top, changes.put_nowait)
        await box.commands.run(f"cd {top}; echo >>a; chmod 600 a; mv a b; rm b")
        for expected in (
            ("a", Change.WRITE),
            ("a", Change.CHMOD),
            ("a", Change.RENAME),
            ("b", Change.CREATE),
            ("b", Change.REMOVE),
        ):
            change = await asyncio.wait_for(changes.get(), 60)
            assert (change.name, change.type) == expected
        await watcher.stop()

    asyncio.run(main())
