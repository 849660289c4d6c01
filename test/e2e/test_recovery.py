"""The bucket and its key are enough to bring a snapshot back."""

import pytest

from devtools.cluster import layout
from harness.bucket import new_key
from harness.commands import eventually
from harness.snapshots import ask, fork_of, keeper, start_keeper, take

pytestmark = pytest.mark.slow


def lose_all_but_the_bucket(cluster, ns, bucket, snapshot_id):
    """Deleting the namespace also empties its part of the bucket, so that is put back."""
    objects = {name: bucket.read(name) for name in bucket.names(f"snapshots/{ns.name}/")}
    ns.remove()
    cluster.wait_until_gone("namespace", ns.name)
    assert bucket.names(f"snapshots/{ns.name}/") == []
    shelf = layout.NODE.disk / "var/lib/sunaba/snapshots"
    eventually(lambda: not list(shelf.glob(f"{snapshot_id}*")), "the node's copy to go")
    for name, content in objects.items():
        bucket.write(name, content)
    cluster.create_namespace(ns.name)


def test_a_snapshot_is_recovered_from_the_bucket_under_a_new_key(cluster, bucket, ns):
    manifest = keeper("parent", mib=20)
    before = ask(start_keeper(ns, manifest), "before")
    taken = take(ns, "point", "parent")
    ns.wait_for("sandboxsnapshot", "point", "Durable")
    lose_all_but_the_bucket(cluster, ns, bucket, taken["id"])
    recover = ("recover", f"--namespace={ns.name}")

    (old,), new = bucket.keys, new_key()
    try:
        with bucket.configured(keys=[new]):
            assert "under another key" in bucket.command(*recover, check=False).stderr
        with bucket.configured(keys=[new, old]):
            bucket.command("rekey")
        with bucket.configured(keys=[new]):
            cluster.kubectl("create", "--filename=-", stdin=bucket.command(*recover).stdout)
            ns.wait_for("sandboxsnapshot", "point", "Ready")
            recovered = ns.get("sandboxsnapshot", "point")["status"]
            after = ask(ns.start(fork_of(manifest, "child", "point")))
    finally:
        with bucket.configured(keys=[old, new]):
            bucket.command("rekey")

    for field in ("id", "digest", "sizeBytes", "takenAt"):
        assert recovered[field] == taken[field]
    for field in ("born", "steps", "journal", "state"):
        assert after[field] == before[field]

    ns.delete("sandboxsnapshot", "point")
    assert bucket.names(f"snapshots/{ns.name}/") == []
    assert "Would remove runtimes/" in bucket.command("collect", "--grace=0s", "--dry-run").stdout
