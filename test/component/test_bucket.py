"""The real program against a real S3 server."""

import json
import subprocess
import time
from pathlib import Path

import pytest

from component.bucket_rig import (
    BLOCK,
    HOST,
    PART,
    RUNTIME_ID,
    Operator,
    Relay,
    Snapshot,
    contents,
    is_part,
    make_runtime_root,
    noise,
)
from devtools import s3, x509
from harness.commands import TIMEOUT

slow = pytest.mark.slow
RUNTIME_FOLDER = f"runtimes/{RUNTIME_ID}/"
FIXTURE = Path(__file__).parents[1] / "fixtures/snapshot-v1"


@pytest.fixture
def op(s3_server, tmp_path):
    return Operator(*s3_server, tmp_path)


@pytest.fixture
def relay(op):
    with op.network.call(Relay) as relay:
        op.network.spawn(lambda: relay.serve_forever(0.02))
        op.settings["endpoint"] = relay.endpoint
        yield relay
        relay.shutdown()


def kill_at(op, relay, command, is_the_moment):
    """Kills the program while it waits for an answer. The server never sees that request."""

    def intercept(method, path):
        if is_the_moment(method, path):
            process.kill()
            return 500, b""
        return None

    relay.intercept = intercept
    process = op.start(*command)
    process.communicate(timeout=TIMEOUT)
    assert process.returncode == -9
    relay.intercept = lambda method, path: None
    relay.requests.clear()


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


# ---- There and back ----


def test_sparse_files_come_back_the_same_and_as_sparse(op):
    snapshot = op.stored(memory=noise(PART + 5, 1))
    op.assert_intact(snapshot)
    assert sum(path.stat().st_blocks * 512 for path in op.target.iterdir()) < PART + 64 * BLOCK
    assert len(op.parts(snapshot.folder)) == 2


def test_no_object_shows_what_is_in_it(op):
    # Noise does not compress, so only the encryption can hide it.
    canary = noise(1 << 16, "canary")
    packed = subprocess.run(["zstd", "-1"], input=canary, capture_output=True, check=True).stdout
    op.write("control", packed)
    (op.runtime_root / "secret").write_bytes(canary)
    snapshot = op.stored(memory=canary, image=canary, name="a-telling-name")

    samples = (canary[5000:5032], b"a-telling-name", b"\x28\xb5\x2f\xfd\x60")
    assert [n for n in op.names() if any(each in op.read(n) for each in samples)] == ["control"]
    op.assert_intact(snapshot)


def test_the_first_release_of_the_format_can_still_be_read(op):
    for path in (FIXTURE / "bucket").rglob("*"):
        if path.is_file():
            op.write(str(path.relative_to(FIXTURE / "bucket")), path.read_bytes())
    op.settings["keys"] = bytes(range(32)).hex()
    manifest = json.loads((FIXTURE / "snapshot/snapshot.json").read_text())
    flags = (f"--namespace={manifest['namespace']}", f"--id={manifest['id']}")
    target, root = op.directory / "target", op.directory / "root"
    op.run("download", *flags, f"--directory={target}", f"--runtime-root={root}")

    def files(directory):
        return {path.name: path.read_bytes() for path in directory.iterdir()}

    assert files(target) == files(FIXTURE / "snapshot")
    assert contents(root) == contents(op.runtime_root)


@slow
def test_data_is_compressed(op):
    snapshot = op.stored(memory=b"all work and no play " * (1 << 18))
    assert sum(len(op.read(name)) for name in op.names(snapshot.folder)) < 100_000


@slow
def test_images_and_runtime_roots_are_stored_once(op, relay):
    first = op.stored(namespace="one")
    relay.requests.clear()
    second = op.stored(namespace="two")
    assert [second.folder in path for path in relay.parts("PUT")] == [True]

    op.run("delete", *first.flags)
    assert op.names(first.folder) == []
    op.assert_intact(second)
    op.run("delete", *first.flags)


@slow
@pytest.mark.parametrize("lost", ["image", "runtime"])
def test_the_next_upload_replaces_a_shared_part_that_was_lost(op, lost):
    first = op.stored()
    op.delete(op.parts(first.image_folder if lost == "image" else RUNTIME_FOLDER)[0])
    assert "is missing" in op.refused(*op.downloading(first))
    op.stored()
    op.assert_intact(first)


@slow
def test_a_download_leaves_a_linked_file_alone(op):
    snapshot = op.stored()
    command = op.downloading(snapshot)
    op.target.mkdir()
    in_use = op.directory / "in-use"
    in_use.write_bytes(b"a running VM's")
    (op.target / "state").hardlink_to(in_use)
    op.assert_intact(snapshot, command)
    assert in_use.read_bytes() == b"a running VM's"


# ---- Interruptions ----


@slow
def test_a_killed_upload_goes_on_from_its_parts(op, relay):
    snapshot = Snapshot(op.directory, memory=noise(3 * PART, 2))
    kill_at(op, relay, op.uploading(snapshot), lambda _, path: path.endswith("-00000002"))
    assert len(op.parts(snapshot.folder)) == 2
    assert "has no snapshot" in op.refused(*op.downloading(snapshot))
    assert snapshot.id not in op.run("list")

    op.run(*op.uploading(snapshot))
    assert [path[-2:] for path in relay.parts("PUT")] == ["02", "03"]
    assert relay.requests[-1][1].endswith("/manifest")
    op.assert_intact(snapshot)


@slow
def test_a_kill_at_any_request_leaves_no_snapshot_and_can_be_repaired(op, relay):
    snapshot = op.stored()
    for moment in range(len(relay.requests)):
        for name in op.names():
            op.delete(name)
        relay.requests.clear()
        kill_at(op, relay, op.uploading(snapshot), lambda *_, n=moment: len(relay.requests) == n)
        assert snapshot.id not in op.run("list")
        op.run(*op.uploading(snapshot))
        op.assert_intact(snapshot)


@slow
def test_another_capture_with_the_same_id_takes_none_of_the_earlier_parts(op, relay):
    first = Snapshot(op.directory, memory=b"first")
    kill_at(op, relay, op.uploading(first), lambda _, path: path.endswith("/manifest"))
    op.assert_intact(op.stored(memory=b"later", id=first.id))


@slow
def test_a_repeat_does_not_keep_parts_under_a_key_that_has_gone(op, relay):
    snapshot = Snapshot(op.directory)
    kill_at(op, relay, op.uploading(snapshot), lambda _, path: path.endswith("/index"))
    op.settings["keys"] = s3.new_key()
    op.run(*op.uploading(snapshot))
    op.assert_intact(snapshot)


@slow
@pytest.mark.parametrize("power_cut", [False, True])
def test_a_killed_download_goes_on_from_its_parts(op, relay, power_cut):
    snapshot = op.stored(memory=noise(3 * PART, 3))
    command = op.downloading(snapshot)
    kill_at(op, relay, command, lambda _, path: path.endswith("-00000002"))
    assert not (op.target / "snapshot.json").exists()
    if power_cut:
        with (op.target / "memory").open("r+b") as file:
            file.seek(1 << 20)
            file.write(bytes(BLOCK))

    op.assert_intact(snapshot, command)
    fetched = [int(path[-2:]) for path in relay.parts("GET") if snapshot.folder in path]
    assert fetched == ([2, 3, 0, 1, 2, 3] if power_cut else [2, 3])


@slow
def test_a_full_disk_is_named(op):
    snapshot = op.stored(memory=noise(2 << 20, 4))
    command = op.downloading(snapshot)
    op.target.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", op.target], check=True)
    try:
        assert "write memory: No space left on device" in op.refused(*command)
        assert not (op.target / "snapshot.json").exists()
        subprocess.run(["mount", "-o", "remount,size=8m", op.target], check=True)
        op.assert_intact(snapshot, command)
    finally:
        subprocess.run(["umount", op.target], check=True)


@slow
@pytest.mark.parametrize("silent", [False, True], ids=["refusing", "silent"])
def test_a_dead_server_is_given_up(op, silent):
    with op.network.bind("127.0.0.1", 0) as listener:
        op.settings["endpoint"] = f"http://{HOST}:{listener.getsockname()[1]}"
        if not silent:
            listener.close()
        assert "no answer from the bucket" in op.refused(*op.uploading(Snapshot(op.directory)))


@slow
def test_a_busy_server_is_asked_again(op, relay):
    refused = set()

    def once_each(method, path):
        if (method, path) in refused:
            return None
        refused.add((method, path))
        return 503, b"<Error><Code>SlowDown</Code></Error>"

    relay.intercept = once_each
    op.assert_intact(op.stored())


@slow
@pytest.mark.parametrize(("status", "attempts"), [(408, 4), (501, 1)])
def test_only_what_may_pass_is_asked_again(op, relay, status, attempts):
    asked = []
    relay.intercept = lambda method, path: asked.append(path) or (status, b"")
    assert str(status) in op.refused("list")
    assert len(asked) == attempts


# ---- Damage ----


@pytest.mark.parametrize("which", ["manifest", "part", "image", "runtime", "index"])
def test_a_damaged_object_is_refused_with_the_cause(op, which):
    snapshot = op.stored()
    name = {
        "manifest": snapshot.folder + "manifest",
        "part": op.parts(snapshot.folder)[0],
        "image": op.parts(snapshot.image_folder)[0],
        "runtime": op.parts(RUNTIME_FOLDER)[0],
        "index": RUNTIME_FOLDER + "index",
    }[which]
    good = op.read(name)
    for damaged, cause in (good[:-1], "truncated"), (flipped(good, 60), "altered"):
        op.write(name, damaged)
        assert f"{name} is {cause}" in op.refused(*op.downloading(snapshot))
        assert not Path(f"{op.target}.root").exists()
        assert (op.target / "snapshot.json").exists() == name.startswith(RUNTIME_FOLDER)


@slow
def test_a_part_is_good_only_in_its_own_place(op):
    snapshot, other = (op.stored(memory=noise(2 * PART, seed)) for seed in (5, 6))
    first, second, _ = op.parts(snapshot.folder)
    for source in (second, op.parts(other.folder)[0]):
        op.write(first, op.read(source))
        assert f"{first} is altered" in op.refused(*op.downloading(snapshot))


@slow
def test_a_snapshot_cannot_move_to_another_namespace(op):
    snapshot = op.stored(namespace="victim")
    command = (*op.downloading(snapshot), "--namespace=thief")
    assert f"no snapshot {snapshot.id} in the namespace thief" in op.refused(*command)
    for name in op.names(snapshot.folder):
        op.write(name.replace("/victim/", "/thief/"), op.read(name))
    assert "made for another namespace" in op.refused(*command)
    for flag in ("--namespace=thief/../victim", f"--id=../victim/{snapshot.id}"):
        assert "is not a" in op.refused(*command, flag)
    assert list(op.target.iterdir()) == []


@slow
def test_damage_on_the_node_is_not_uploaded(op):
    snapshot = Snapshot(op.directory)
    with (snapshot.directory / "image-1").open("r+b") as file:
        file.write(b"x")
    assert "image-1 is altered" in op.refused(*op.uploading(snapshot))
    assert op.parts(snapshot.image_folder) == []

    other = make_runtime_root(op.directory / "other", "cd" * 32)
    command = op.uploading(Snapshot(op.directory, runtime="ef" * 32))
    assert "is not the runtime root" in op.refused(*command, f"--runtime-root={other}")


LISTING = b"<ListBucketResult><IsTruncated>%s</IsTruncated>%s</ListBucketResult>"
MORE = b"<NextContinuationToken>x</NextContinuationToken>"


@slow
@pytest.mark.parametrize(
    ("verb", "answer", "cause"),
    [
        ("download", (200, bytes(2 * PART)), "larger than any that we store"),
        ("download", (404, b"<html>Not here</html>"), "the bucket answers 404"),
        ("download", (301, b"<Code>PermanentRedirect</Code>"), "301 PermanentRedirect"),
        ("download", (403, b"<Code>\x1b[2J</Code>" + bytes(1 << 20)), "answers 403\n"),
        ("list", (200, b"<html>Welcome</html>"), "malformed listing"),
        ("list", (200, LISTING % (b"true", MORE)), "too long"),
        ("check", (200, LISTING % (b"false", b"")), "does not list"),
    ],
    ids=["huge", "foreign-404", "redirect", "noisy", "not-s3", "endless", "forgetful"],
)
def test_a_misbehaving_server_gets_an_error(op, relay, verb, answer, cause):
    relay.intercept = lambda method, path: answer
    command = op.downloading(Snapshot(op.directory)) if verb == "download" else [verb]
    assert cause in op.refused(*command)


# ---- Keys ----


@slow
def test_another_key_opens_nothing_and_destroys_nothing(op):
    snapshot = op.stored()
    op.settings["keys"] = s3.new_key()
    assert "under another key" in op.refused(*op.downloading(snapshot))
    assert "under another key" in op.refused(*op.uploading(Snapshot(op.directory)))
    assert "under another key" in op.refused("rekey")
    assert "nothing is removed" in op.refused("collect", "--grace=0s")
    op.settings["keys"] = op.key
    op.assert_intact(snapshot)


@slow
def test_after_rekey_the_old_key_is_neither_needed_nor_of_use(op, relay):
    snapshot, new = op.stored(), s3.new_key()
    op.settings["keys"] = f"{new}\n{op.key}\n"
    op.assert_intact(snapshot)
    kill_at(op, relay, ["rekey"], lambda method, path: method == "PUT" and "/index" in path)
    op.assert_intact(snapshot)
    assert op.run("rekey") == "Encrypted anew: 3. Under the current key already: 3.\n"

    op.settings["keys"] = new
    op.assert_intact(snapshot)
    op.settings["keys"] = op.key
    assert "could not be read: 6" in op.refused("rekey")


@slow
def test_a_new_snapshot_needs_only_the_current_key(op):
    op.stored()
    new = s3.new_key()
    op.settings["keys"] = f"{new}\n{op.key}"
    snapshot = op.stored()
    op.settings["keys"] = new
    op.assert_intact(snapshot)


@slow
def test_rekey_does_not_bring_back_what_is_deleted_meanwhile(op, relay):
    snapshot = op.stored()

    def delete_first(method, path):
        if method == "PUT" and path.endswith("/manifest"):
            op.delete(snapshot.folder + "manifest")

    relay.intercept = delete_first
    op.settings["keys"] = f"{s3.new_key()}\n{op.key}"
    op.run("rekey")
    assert snapshot.folder + "manifest" not in op.names()


@slow
@pytest.mark.parametrize(("etag", "condition"), [('"Lz0+x/w="', '"Lz0+x/w="'), ('W/"ab"', None)])
def test_any_strong_etag_is_a_condition_of_rekey(op, relay, etag, condition):
    op.stored()
    relay.requests.clear()
    relay.etag = etag
    op.settings["keys"] = f"{s3.new_key()}\n{op.key}"
    op.refused("rekey") if condition else op.run("rekey")
    assert {headers["If-Match"] for m, _, headers in relay.requests if m == "PUT"} == {condition}


# ---- Upkeep ----


@slow
def test_collect_removes_only_what_is_old_and_unused(op, relay):
    kept, deleted = op.stored(), op.stored(image=b"unused")
    op.run("delete", *deleted.flags)
    unfinished = Snapshot(op.directory)
    kill_at(op, relay, op.uploading(unfinished), lambda _, path: path.endswith("/manifest"))
    op.write("images/notes.txt", b"not ours")
    before, garbage = op.names(), (deleted.image_folder, unfinished.folder)

    assert op.run("collect") == ""
    assert op.run("collect", "--grace=0s", "--dry-run").split()[2::3] == list(garbage)
    assert op.names() == before
    op.run("collect", "--grace=0s")
    assert op.names() == [name for name in before if not name.startswith(garbage)]
    op.assert_intact(kept)

    op.run("delete", *kept.flags)
    op.run("collect", "--grace=0s")
    assert op.names() == ["images/notes.txt"]


@slow
@pytest.mark.parametrize("first", ["upload", "collect"])
def test_an_upload_and_the_collector_never_both_win(op, relay, first):
    old, new = op.stored(), Snapshot(op.directory)
    op.run("delete", *old.flags)
    op.stored(image=b"keeps the runtime root")
    time.sleep(4)  # until the image is older than the grace period
    statuses = []

    def upload_meanwhile(method, path):
        moment = "PUT" if first == "upload" else "DELETE"
        if method == moment and old.image_folder in path and not statuses:
            statuses.append(None)
            statuses[0] = op.start(*op.uploading(new)).communicate(timeout=TIMEOUT)[1]

    relay.intercept = upload_meanwhile
    removed = op.run("collect", "--grace=3s")
    if first == "upload":
        assert (statuses, removed) == ([""], "")
    else:
        assert "is being collected" in statuses[0]
        op.run(*op.uploading(new))
    op.assert_intact(new)


@slow
def test_recover_prints_an_import_for_each_snapshot_that_can_be_read(op):
    newer, older = op.stored(takenAt=2000), op.stored(takenAt=1000)
    elsewhere, broken = op.stored(namespace="team-b", takenAt=0), op.stored(namespace="zoo")
    op.write(broken.folder + "manifest", b"rubbish")

    def printed():
        items = json.loads(op.said)["items"]
        return [(*item["metadata"].values(), item["spec"]["import"]["id"]) for item in items]

    ours = [("team", "snap", newer.id), ("team", f"snap-{older.id}", older.id)]
    op.run("recover", "--namespace=team")
    assert printed() == ours
    assert broken.id in op.refused("recover")
    assert printed() == [*ours, ("team-b", "snap", elsewhere.id)]


@slow
def test_a_listing_goes_on_past_its_first_page(op, relay):
    snapshot = op.stored()
    for number in range(1001):
        op.write(f"snapshots/a/{number}", b"")
    assert snapshot.id in op.run("list")
    assert any("continuation-token=" in path for _, path, _ in relay.requests)


# ---- Settings ----


@slow
@pytest.mark.parametrize(
    "changes",
    [{"addressing": "virtual-host"}, {"region": "auto"}, {"prefix": ""}, {"prefix": "A.b_c/d"}],
    ids=["virtual-host", "region", "no-prefix", "prefix"],
)
def test_other_settings_work(op, changes):
    op.settings |= changes
    assert "and is current" in op.run("check")
    op.assert_intact(op.stored())


@slow
def test_requests_carry_the_bucket_and_the_region(op, relay):
    op.settings |= {"addressing": "virtual-host", "region": "eu-north-1"}
    op.stored()
    assert {h["Host"].partition(":")[0] for _, _, h in relay.requests} == {f"{s3.BUCKET}.{HOST}"}
    assert all("/eu-north-1/s3/" in h["Authorization"] for _, _, h in relay.requests)
    assert all(p.startswith(f"/{op.prefix}") for _, p, _ in relay.requests if is_part(p))

    op.settings["session-token"] = "temporary"
    op.start("check").communicate(timeout=TIMEOUT)
    headers = relay.requests[-1][2]
    assert headers["x-amz-security-token"] == "temporary"
    assert "x-amz-security-token" in headers["Authorization"]


@slow
def test_wrong_settings_are_named(op):
    stranger = x509.KeyPair(op.directory / "stranger")
    x509.create_ca(stranger, "Another CA")
    good = op.settings
    for changes, cause in [
        ({"secret-access-key": "not-the-password"}, "403 SignatureDoesNotMatch"),
        ({"bucket": "other"}, "404 NoSuchBucket"),
        ({"ca.crt": stranger.cert.read_text()}, "SSL certificate problem"),
        ({"ca.crt": ""}, "SSL certificate problem"),
        ({"endpoint": f"https://127.0.0.1:{s3.TLS_PORT}"}, "no alternative certificate subject"),
        ({"keys": op.key[:-1]}, "key 1 is not 64 hexadecimal digits"),
        ({"prefx": "a"}, 'unknown field "prefx"'),
    ]:
        op.settings = good | changes
        assert cause in op.refused(*op.downloading(Snapshot(op.directory)))
