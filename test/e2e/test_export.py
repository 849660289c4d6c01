"""A sandbox's filesystem as a tar, and as an image that other pods run."""

import io
import json
import secrets
import subprocess
import tarfile

import pytest

from devtools import oci
from devtools.cluster import layout
from harness import manifests, registry, snapshots
from harness.commands import eventually
from harness.manifests import TOOLS

EXPORT = "/dev/.sunaba/export"
BUNDLE = "etc/ssl/certs/ca-certificates.crt"
ANCHOR = "usr/local/share/ca-certificates/sunaba.crt"
NOBODY = {"runAsUser": 65534, "runAsGroup": 65534}

INSTALL = r"""
mkdir -p /tmp/hello/DEBIAN /tmp/hello/usr/bin
printf '#!/bin/sh\necho hello from a package\n' >/tmp/hello/usr/bin/hello
chmod 755 /tmp/hello/usr/bin/hello
printf 'Package: hello\nVersion: 1\nArchitecture: all\nMaintainer: nobody\nDescription: greets\n' \
    >/tmp/hello/DEBIAN/control
dpkg-deb --build -Znone /tmp/hello /tmp/hello.deb
dpkg --install /tmp/hello.deb
rm -r /usr/bin/git* /usr/lib/git-core /usr/bin/node* /usr/lib/*/libnode* /usr/share/nodejs
"""
ODD_FILES = r"""
import os, struct
os.makedirs("/odd/" + "d" * 200)
os.chdir("/odd")
for name in (b"caf\xe9", b"d" * 200 + b"/caf\xe9", "e\u0301".encode() * 60, b"owned", b"raw"):
    with open(name, "wb") as file:
        file.write(b"content")
os.chown("owned", 3000000, 42)
os.chmod("owned", 0o6750)
os.link("owned", "second name")
os.symlink("t" * 300, "link")
os.mkfifo("fifo")
os.setxattr("raw", "user.note", b"a\0b")
os.setxattr("raw", "security.capability", struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0))
with open("sparse", "wb") as file:
    file.seek(20 << 20)
    file.write(b"middle")
    file.truncate(40 << 20)
"""
DESCRIBE_ODD_FILES = r"""
import hashlib, os, stat
for folder, folders, files in sorted(os.walk(b"/odd")):
    for path in sorted(os.path.join(folder, name) for name in folders + files):
        s = os.lstat(path)
        print(path, oct(s.st_mode), s.st_uid, s.st_gid, int(s.st_mtime))
        if stat.S_ISLNK(s.st_mode):
            print(os.readlink(path))
        if stat.S_ISREG(s.st_mode):
            print(s.st_nlink, hashlib.md5(open(path, "rb").read()).hexdigest())
            print(sorted((name, os.getxattr(path, name)) for name in os.listxattr(path)))
"""


def export(cluster, pod, *arguments, **options):
    namespace = f"--namespace={pod.namespace.name}"
    return cluster.run("sunaba", "export", namespace, pod.name, *arguments, **options)


def read_tar(data):
    """By name, each entry and its content."""
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        return {each.name: (each, each.isreg() and tar.extractfile(each).read()) for each in tar}


def config_in(archive):
    with tarfile.open(archive) as tar:
        digest = oci.read_archive(archive).id
        return json.loads(oci.read_member(tar, oci.blob_path(digest)))["config"]


def secret(name, **data):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}


def test_a_tar_has_all_of_the_root_and_nothing_else(cluster, shared_ns, canary, tmp_path):
    shared_ns.apply(secret("exported", token=canary))
    mounts = [{"name": "secret", "mountPath": "/secret"}, {"name": "work", "mountPath": "/work"}]
    volumes = [{"name": "secret", "secret": {"secretName": "exported"}}]
    box = shared_ns.sandbox(
        "exported",
        container={"securityContext": NOBODY, "volumeMounts": mounts},
        spec={"volumes": [*volumes, {"name": "work", "emptyDir": {}}]},
    )
    root = box.sh(
        "echo mine >/tmp/mine; cp /secret/token /work; cp /secret/token /dev/shm;"
        f"! ls /root && ! {EXPORT} && sed -n 3p /{ANCHOR}"
    ).stdout_bytes

    export(cluster, box, "--output", tmp_path / "box.tar")
    data = (tmp_path / "box.tar").read_bytes()
    files = read_tar(data)
    assert (files["tmp/mine"][0].uid, files["tmp/mine"][1]) == (65534, b"mine\n")
    assert (files["root"][0].uid, files["root"][0].mode) == (0, 0o700)
    assert not [name for name in files if name.startswith(("proc/", "sys/", "dev/", "work/"))]
    assert canary.encode() not in data
    assert len(root) > 60 and root not in data and ANCHOR not in files
    shared_ns.delete("sandbox", box.name, "--wait=false")


@pytest.mark.slow
def test_installed_packages_are_an_image_for_runc_and_the_next_sandbox(
    cluster, ns, canary, tmp_path
):
    host = "api.example.test"
    ns.apply(manifests.credential("model", canary, host))
    ns.allow("box", manifests.bearer_rule(host, "model", placeholderEnv="MODEL_KEY"))
    token = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "model", "key": "token"}}}
    container = {"env": [token, {"name": "OWN", "value": "pod's"}], "workingDir": "/srv"}
    command = ("sh", "-c", "exec sleep infinity", "$(TOKEN)")
    box = ns.sandbox("box", image=TOOLS, command=command, container=container)
    box.sh(INSTALL)
    box.exec("python3", "-c", ODD_FILES)
    odd_files = box.exec("python3", "-c", DESCRIBE_ODD_FILES).stdout
    root = box.sh(f"sed -n 3p /{ANCHOR}").stdout.strip()
    box.sh("update-ca-certificates", timeout=300)
    assert box.sh(f"grep -RlF -- {root} /etc/ssl/certs | wc -l").stdout == "3\n"

    def spawn(argv, **options):
        return cluster.spawn(*argv, **options)

    with registry.serving(tmp_path, spawn) as store:
        name = f"{store.address}/team/box:{secrets.token_hex(4)}"
        pushed = export(cluster, box, "--image", name, "--plain-http", timeout=600).stdout.strip()
        assert pushed == f"{name}@{store.digest('team/box', name.rpartition(':')[2])}"
        config, _ = store.image("team/box", name.rpartition(":")[2])
        plain = ns.pod("plain", image=pushed, command=())
        successor = ns.sandbox("next", image=pushed, command=())

    path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    assert config["config"] == {
        "User": "0:0",
        "WorkingDir": "/srv",
        "Env": [path, "LANG=C.UTF-8"],
        "Entrypoint": list(command),
        "Cmd": [],
    }
    for pod in (plain, successor):
        said = pod.sh("hello; pwd; dpkg-query -W hello; ! command -v git").stdout
        assert said == "hello from a package\n/srv\nhello\t1\n"
        assert pod.exec("python3", "-c", DESCRIBE_ODD_FILES).stdout == odd_files
    assert plain.sh(f"! grep -RlF -- {root} /etc /usr/local; find /etc/ssl -xtype l").stdout == ""
    assert successor.sh(f"grep -cF -- {root} /{BUNDLE}").stdout == "1\n"
    cluster.run("ctr", "-n", "k8s.io", "images", "rm", f"{store.address}/team/box@{pushed[-71:]}")


@pytest.mark.slow
def test_an_image_with_one_file_needs_only_kubectl(cluster, ns, tmp_path):
    """It has no shell, and its command is the image's own."""
    context = NOBODY | {"readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
    box = ns.sandbox(image=layout.PAUSE_IMAGE, command=(), container={"securityContext": context})
    data = box.exec(EXPORT).stdout_bytes
    assert read_tar(data)["pause"][1].startswith(b"\x7fELF")
    assert box.exec(EXPORT).stdout_bytes == data
    assert box.exec(EXPORT, "--all", check=False).status == 2

    name = f"sunaba.test/exported:{secrets.token_hex(4)}"
    archive = tmp_path / "image.tar"
    cluster.run("kubectl", "sunaba", "export", "-n", ns.name, "box", "--image", name, "-o", archive)
    config = config_in(archive)
    assert (config["User"], config["Cmd"]) == ("65534:65534", ["/pause", "-P"])
    cluster.run("ctr", "-n", "k8s.io", "images", "import", archive)
    ns.pod("plain", image=name, command=())
    cluster.run("ctr", "-n", "k8s.io", "images", "rm", name)


@pytest.mark.slow
def test_a_snapshot_is_exported_through_a_fork(cluster, ns, tmp_path):
    parent = manifests.sandbox("parent")
    box = ns.start(parent)
    box.sh("echo before >/state")
    snapshots.take(ns, "moment", "parent")
    box.sh("echo after >/state")
    fork = ns.start(snapshots.fork_of(parent, "fork", "moment"))

    files = read_tar(export(cluster, fork, "-o", "-").stdout_bytes)
    assert files["state"][1] == b"before\n" and ANCHOR not in files
    export(cluster, fork, "--image", "fork", "-o", tmp_path / "image.tar")
    config = config_in(tmp_path / "image.tar")
    assert config["Entrypoint"] == ["sleep", "infinity"]
    assert [variable.partition("=")[0] for variable in config["Env"]] == ["PATH"]


@pytest.mark.slow
def test_the_container_cannot_see_an_export(cluster, ns):
    """Not even one that may trace any process. The pod can still be deleted meanwhile."""
    context = {"securityContext": {"capabilities": {"add": ["SYS_PTRACE"]}}}
    box = ns.sandbox(container=context)
    box.sh("dd if=/dev/zero of=/large bs=1M count=200")
    argv = ("kubectl", "-n", ns.name, "exec", box.name, "--", EXPORT)
    with cluster.spawn(*argv, stdout=subprocess.PIPE) as reader:
        assert len(reader.stdout.read(512)) == 512
        # A process of the cgroup that is outside the pid namespace is listed as 0.
        assert "0" in box.exec("cat", "/sys/fs/cgroup/cgroup.procs").stdout.split()
        assert box.exec("ps", "-o", "comm").stdout.split() == ["COMMAND", "sleep", "ps"]
        ns.delete("sandbox", box.name, "--wait=false")
        eventually(lambda: box.exec("true", check=False).status != 0, "the container to stop")
        assert len(reader.stdout.read()) < 200 << 20
    assert reader.returncode != 0


@pytest.mark.slow
def test_the_users_rights_decide(cluster, ns, tmp_path):
    sidecar = {"name": "side", "image": manifests.BUSYBOX, "command": ["sleep", "infinity"]}
    manifest = manifests.sandbox("box")
    manifest["spec"]["podTemplate"]["spec"]["containers"].append(sidecar)
    box = ns.start(manifest)
    box.sh("touch /side", container="side")
    config = cluster.kubectl("config", "view", "--raw", "--minify", "--output=json").json()
    config["users"][0]["user"] = {"token": ns.kubectl("create", "token", "default").stdout.strip()}
    (tmp_path / "config").write_text(json.dumps(config))
    target = tmp_path / "side.tar"

    def attempt():
        options = ("--kubeconfig", tmp_path / "config", "-c", "side", "-o", target)
        return export(cluster, box, *options, check=False)

    def grant(name, verbs, resources):
        ns.kubectl("create", "role", name, f"--verb={verbs}", f"--resource={resources}")
        account = f"--serviceaccount={ns.name}:default"
        ns.kubectl("create", "rolebinding", name, f"--role={name}", account)

    assert 'cannot get resource "sandboxes"' in attempt().stderr
    grant("look", "get", "pods,sandboxes.agents.x-k8s.io")
    eventually(lambda: 'resource "pods/exec"' in attempt().stderr, "the exec to be refused")
    assert not target.exists()
    grant("exec", "get,create", "pods/exec")
    eventually(lambda: attempt().status == 0, "the export to be allowed")
    assert "side" in read_tar(target.read_bytes())


@pytest.mark.slow
def test_a_pod_under_runc_is_refused(cluster, ns, tmp_path):
    ns.pod("plain")
    argv = ("sunaba", "export", "-n", ns.name, "pod/plain", "-o", tmp_path / "plain.tar")
    result = cluster.run(*argv, check=False)
    assert result.status == 1 and "the pod is not Sunaba's" in result.stderr
    assert list(tmp_path.iterdir()) == []
