"""Claims that are kept as disk images."""

import hashlib
import json
import subprocess

import pytest

from harness import manifests
from harness.commands import eventually, run
from harness.namespace import Pod
from harness.snapshots import RESTORE_FROM, RESTORE_MODE, resume, set_mode, suspend, take
from harness.twins import RUNTIME_CLASS, container_status
from harness.vm import Vm, vmm_of

pytestmark = pytest.mark.slow

IMAGE = "sunaba-disk-image/disk.ext4"
HOME = {"name": "home", "mountPath": "/home"}
# It holds a file open, and a count in its memory that no restart would keep.
COUNTER = """
    mkfifo /tmp/tick; exec 3>>/home/log 4<>/tmp/tick; n=0
    while read -r who <&4; do n=$((n + 1)); echo "$who $n" >&3; done
"""


@pytest.fixture
def ns(module_ns):
    """One for all the tests, since each namespace boots a template."""
    yield module_ns
    module_ns.delete("sandboxes,pods,pvc,sandboxsnapshots,sandboxprofiles", "--all")
    module_ns.kubectl("delete", f"--raw=/api/v1/namespaces/{module_ns.name}/events")


def claim_spec():
    return {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "128Mi"}}}


def add_claim(ns, **spec):
    kind = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
    ns.apply(kind | {"metadata": {"name": "home"}, "spec": claim_spec() | spec})


def keep_as_image(ns, **terms):
    ns.apply(
        manifests.profile("images", {"home": "image"}, diskImages={"volumes": ["home"]}, **terms)
    )
    ns.wait_for("sandboxprofile", "images", "Ready")


def pod(name, *mounts, home="image", claim=None, runc=False, **spec):
    source = {"claimName": "home"} | (claim or {})
    spec["volumes"] = [{"name": "home", "persistentVolumeClaim": source}]
    spec |= {} if runc else {"runtimeClassName": RUNTIME_CLASS}
    container = {"volumeMounts": list(mounts or [HOME]), "env": [{"name": "PART", "value": "a b"}]}
    return manifests.pod(name, labels={"home": home}, container=container, spec=spec)


def container(name, mount, script="exec sleep infinity", **more):
    base = {"name": name, "image": manifests.BUSYBOX, "command": ["sh", "-ec", script]}
    return base | {"volumeMounts": [mount]} | more


def sandbox(name, restore=None, **annotations):
    """With a claim of its own."""
    box = manifests.sandbox(
        name,
        command=["sh", "-c", COUNTER],
        labels={"home": "image"},
        container={"volumeMounts": [HOME]},
    )
    box["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "home"}, "spec": claim_spec()}]
    if restore:
        annotations[RESTORE_FROM] = restore
        box["spec"]["podTemplate"]["metadata"]["annotations"] = annotations
    return box


def on_node(cluster, ns, claim="home"):
    return cluster.node.disk / "var/lib/volumes" / ns.get("pvc", claim)["spec"]["volumeName"]


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def await_refusal(ns, name, cause):
    def said():
        messages = [each.get("message", "") for each in ns.events(name)]
        assert any(cause in each for each in messages), messages
        return True

    eventually(said, f"{name} to be refused", timeout=60)
    assert not container_status(Pod(ns, name)).get("ready")


def refused(ns, manifest, cause):
    name = manifest["metadata"]["name"]
    ns.apply(manifest)
    await_refusal(ns, name, cause)
    ns.delete(manifest["kind"].lower(), name)


def tick(box, who):
    """Returns the whole log."""
    box.sh(f"echo {who} >/tmp/tick")

    def log():
        lines = box.sh("cat /home/log").stdout.splitlines()
        return lines and lines[-1].startswith(who) and lines

    return eventually(log, f"{box.name} to count")


def test_mounts_behave_as_on_any_claim(cluster, ns):
    keep_as_image(ns)
    add_claim(ns)
    manifest = pod(
        "box",
        HOME,
        {"name": "home", "mountPath": "/part", "subPath": "deep/part"},
        {"name": "home", "mountPath": "/named", "subPathExpr": "$(PART)"},
        {"name": "home", "mountPath": "/seed", "subPath": "seed/file"},
        securityContext={"fsGroup": 2000},
    )
    part = HOME | {"subPath": "seed"}
    manifest["spec"]["initContainers"] = [container("seed", part, "echo seeded >/home/file")]
    manifest["spec"]["containers"] += [
        container("user", HOME, securityContext={"runAsUser": 1000, "runAsGroup": 1001}),
        container("reader", HOME | {"readOnly": True}),
    ]
    box = ns.start(manifest)

    assert " /home ext4 " in box.sh("cat /proc/mounts").stdout
    script = (
        "echo one >/part/f; echo two >/named/f; cat /seed /home/deep/part/f '/home/a b/f'; ls /home"
    )
    assert box.sh(script).stdout.splitlines() == ["seeded", "one", "two", "a b", "deep", "seed"]
    made = box.sh("touch /home/mine; stat -c %u:%g /home/mine", container="user")
    assert made.stdout == "1000:2000\n"
    denied = box.sh("ls /home/mine; touch /home/no", container="reader", check=False)
    assert (denied.stdout, "Read-only" in denied.stderr) == ("/home/mine\n", True)
    assert "full" in box.sh("dd if=/dev/zero of=/home/big bs=1M count=129 || echo full").stdout

    claim = on_node(cluster, ns)
    files = sorted(str(each.relative_to(claim)) for each in claim.rglob("*") if each.is_file())
    assert files == ["sunaba-disk-image/descriptor.json", IMAGE]
    assert json.loads((claim / files[0]).read_text())["version"] == 1
    assert (claim / IMAGE).stat().st_size == 128 << 20
    assert "vhost-user-fs" not in " ".join(Vm(cluster.node, box).vmm.argv)


def test_files_outlive_pods_and_open_without_sunaba(cluster, ns, tmp_path):
    keep_as_image(ns)
    add_claim(ns)
    ns.start(pod("first")).sh("mkdir -m700 /home/dir; echo unsynced >/home/dir/file")
    ns.delete("pod", "first")

    copy = tmp_path / "copy"
    subprocess.run(["cp", "--sparse=always", on_node(cluster, ns) / IMAGE, copy], check=True)
    assert copy.stat().st_blocks * 512 < 16 << 20
    assert subprocess.run(["e2fsck", "-fy", copy], check=False).returncode <= 1
    subprocess.run(["debugfs", "-R", f"rdump / {tmp_path}", copy], check=True)
    assert (tmp_path / "dir/file").read_text() == "unsynced\n"

    # The test cluster's volumes cannot be expanded, so this stands in for a resizer.
    larger = json.dumps({"status": {"capacity": {"storage": "256Mi"}}})
    ns.kubectl("patch", "pvc", "home", "--subresource=status", "--type=merge", "-p", larger)
    second = ns.start(pod("second", securityContext={"fsGroup": 3000, "runAsUser": 1000}))
    second.sh("echo synced >>/home/dir/file; sync /home/dir/file")
    assert int(second.sh("stat -fc %b /home").stdout) * 4096 > 200 << 20

    Vm(cluster.node, second).vmm.send("KILL")
    ns.delete("pod", "second")
    assert ns.start(pod("third")).sh("cat /home/dir/file").stdout == "unsynced\nsynced\n"


def test_an_image_has_one_vm_and_is_never_shown_as_files(ns):
    keep_as_image(ns)
    add_claim(ns)
    box = ns.start(pod("box"))
    box.sh("echo kept >/home/file")
    refused(ns, pod("rival"), "another VM is using it")
    refused(ns, pod("whole", home="files"), "holds a disk image")
    refused(ns, pod("part", HOME | {"subPath": "a"}, home="files"), "holds a disk image")
    refused(ns, pod("reader", claim={"readOnly": True}), "readOnly")

    ns.delete("sandboxprofile", "images")
    late = container("late", HOME, "cat /home/file")
    patch = json.dumps({"spec": {"ephemeralContainers": [late]}})
    ns.kubectl("patch", "pod", "box", "--subresource=ephemeralcontainers", "-p", patch)
    eventually(lambda: "terminated" in container_status(box, "late").get("state", {}), "its end")
    assert box.logs("--container=late") == "kept\n"


def test_ordinary_files_are_never_hidden(cluster, ns):
    keep_as_image(ns)
    add_claim(ns)
    ns.start(pod("plain", runc=True)).sh("echo mine >/home/notes")
    refused(ns, pod("box"), 'ordinary files, such as "notes"')
    assert [each.name for each in on_node(cluster, ns).iterdir()] == ["notes"]


@pytest.fixture
def small_storage(cluster, ns):
    """The claim "home", bound to a hostPath PersistentVolume on a tmpfs of 64 MiB."""
    path = f"/run/{ns.name}"
    run("busybox", "mkdir", path)
    run("busybox", "mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", path)
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "128Mi"}}
    spec["hostPath"] = {"path": path}
    kind = {"apiVersion": "v1", "kind": "PersistentVolume"}
    ns.apply(kind | {"metadata": {"name": ns.name}, "spec": spec})
    add_claim(ns, volumeName=ns.name, storageClassName="")
    yield cluster.node.path(path)
    ns.delete("pv", ns.name, "--wait=false")
    run("busybox", "umount", "-l", path)
    run("busybox", "rmdir", path)


def test_small_storage_of_the_type_host_path(ns, small_storage):
    keep_as_image(ns)
    part = {"name": "home", "mountPath": "/part", "subPath": "a"}
    refused(ns, pod("part", part), "mount the whole claim too")
    box = ns.start(pod("box", part, HOME))
    assert box.sh("echo there >/part/file; cat /home/a/file").stdout == "there\n"
    assert 56 << 20 < (small_storage / IMAGE).stat().st_size < 64 << 20

    (small_storage / "ballast").write_bytes(bytes(48 << 20))
    script = "dd if=/dev/zero of=/home/big bs=1M count=32 conv=fsync || echo failed"
    assert box.sh(script).stdout == "failed\n"


def test_each_fork_gets_a_copy(cluster, ns):
    keep_as_image(ns)
    parent = ns.start(sandbox("parent"))
    tick(parent, "before")
    take(ns, "snap", "parent")
    assert tick(parent, "parent") == ["before 1", "parent 2"]
    for name in ("one", "two"):
        assert tick(ns.start(sandbox(name, "snap")), name) == ["before 1", f"{name} 2"]

    suspend(ns, "one")
    reader = ns.start(pod("reader", claim={"claimName": "home-one"}))
    assert reader.sh("cat /home/log").stdout == "before 1\none 2\n"
    ns.delete("pod", "reader")

    image = on_node(cluster, ns, "home-one") / IMAGE
    before, intruder = digest(image), sandbox("intruder", "snap")
    del intruder["spec"]["volumeClaimTemplates"]
    volume = {"name": "home", "persistentVolumeClaim": {"claimName": "home-one"}}
    intruder["spec"]["podTemplate"]["spec"]["volumes"] = [volume]
    refused(ns, intruder, "the claim has other data")
    assert digest(image) == before

    unselected = sandbox("unselected", "snap")
    unselected["spec"]["podTemplate"]["metadata"]["labels"] = {}
    refused(ns, unselected, "diskImages")


def test_a_disks_only_restore_gets_a_copy(ns):
    keep_as_image(ns)
    tick(ns.start(sandbox("parent")), "before")
    take(ns, "snap", "parent")
    cold = sandbox("cold", "snap", **{RESTORE_MODE: "Disks"})
    assert tick(ns.start(cold), "cold") == ["before 1", "cold 1"]

    unselected = sandbox("unselected", "snap", **{RESTORE_MODE: "Disks"})
    unselected["spec"]["podTemplate"]["metadata"]["labels"] = {}
    refused(ns, unselected, 'it has the disk image "home"')


def test_a_resume_needs_the_image_as_it_was_left(cluster, ns):
    keep_as_image(ns, save={"onSuspend": True})
    box = ns.start(sandbox("box"))
    tick(box, "before")
    image = on_node(cluster, ns, "home-box") / IMAGE
    inode = image.stat().st_ino
    suspend(ns, "box")
    resume(ns, "box")
    assert tick(box, "after") == ["before 1", "after 2"]
    assert image.stat().st_ino == inode

    suspend(ns, "box")
    ns.start(pod("visitor", claim={"claimName": "home-box"})).sh("echo visitor >>/home/log")
    ns.delete("pod", "visitor")
    before = digest(image)
    set_mode(ns, "box", "Running")
    await_refusal(ns, "box", "has been used since")
    assert digest(image) == before


def test_a_sleeping_pod_keeps_its_image(cluster, ns):
    keep_as_image(ns, sleep={"after": "3s"})
    box = ns.start(sandbox("box"))
    tick(box, "before")
    shim = Vm(cluster.node, box).shim
    eventually(lambda: not vmm_of(cluster.node, shim), "its VM to stop")
    refused(ns, pod("rival", claim={"claimName": "home-box"}), "another VM is using it")
    assert tick(box, "after") == ["before 1", "after 2"]
