"""Snapshots of running sandboxes, and the forks that continue them."""

import json
import time

import pytest

from harness import manifests, snapshots
from harness.commands import eventually
from harness.internet import sha256
from harness.kubectl import condition
from harness.namespace import Pod
from harness.snapshots import ask, fork_of, keeper, start_keeper, take
from harness.vm import Vm

HOST = "api.example.test"
# The count is in the shell's memory, and the start is marked on its disk.
COUNTER = (
    "echo started >>/starts; n=0; exec 3>>/open;"
    "trap 'n=$((n+1)); echo $n >&3; echo count $n' USR1;"
    "while :; do sleep 1000 & wait; done"
)


def count(pod, **options):
    """Has COUNTER count, and returns all that it has counted."""
    script = 'old=$(cat /open); kill -USR1 1; while [ "$(cat /open)" = "$old" ]; do sleep .05; done'
    return pod.sh(f"{script}; cat /open", **options).stdout.split()


def counter(name, **options):
    return manifests.sandbox(name, command=("sh", "-c", COUNTER), **options)


def start_counter(ns, manifest):
    pod = ns.start(manifest)
    pod.sh("until grep -q 'SigCgt.*[2367]..$' /proc/1/status; do sleep .05; done", container="main")
    return pod


def restarts(pod):
    return sum(each["restartCount"] for each in pod.get()["status"]["containerStatuses"])


def test_a_fork_continues_its_parent_and_diverges(shared_ns):
    manifest = counter("trunk")
    parent = start_counter(shared_ns, manifest)
    assert count(parent) == ["1"]
    status = take(shared_ns, "trunk", "trunk")
    assert status["sizeBytes"] > 0 and status["node"] and status["pauseMs"] > 0
    assert count(parent) == ["1", "2"]

    child = shared_ns.start(fork_of(manifest, "branch", "trunk"))
    assert count(child) == ["1", "2"]
    assert child.sh("cat /starts; hostname; hostname -i").stdout.split() == [
        "started",
        "branch",
        child.ip,
    ]
    eventually(lambda: child.logs() == "count 2\n", "the fork's own log")
    assert count(parent) == ["1", "2", "3"]
    for kind, name in (("sandbox", "trunk"), ("sandbox", "branch"), ("sandboxsnapshot", "trunk")):
        shared_ns.delete(kind, name, "--wait=false")


@pytest.mark.slow
def test_ten_forks_of_python_with_100_mib_and_an_open_file(ns):
    manifest = keeper("parent", mib=100)
    parent = start_keeper(ns, manifest)
    at_snapshot = ask(parent, "before")
    take(ns, "point", "parent")
    ask(parent, "after")
    time.sleep(5)  # so that a clock which had not been set would show

    names = [f"child-{i}" for i in range(10)]
    ns.apply(*(fork_of(manifest, name, "point") for name in names))
    for name in names:
        ns.wait_for("sandbox", name, "Ready", timeout=300)
    children = [Pod(ns, name) for name in names]

    first = []
    for child in children:
        asked = time.time()
        first.append(ask(child))
        assert asked - 1 < first[-1]["time"] < time.time() + 1
    for child, seen in zip(children, first, strict=True):
        for key in ("born", "steps", "journal", "state"):
            assert seen[key] == at_snapshot[key]
        assert seen["host"] == child.name
    assert len({seen["random"] for seen in first}) == 10

    for child in children:
        ask(child, child.name)
    later = [ask(child) for child in children]
    for child, seen in zip(children, later, strict=True):
        assert seen["steps"] == seen["journal"] == ["before", child.name]
        assert child.logs() == f"did {child.name}\n"
    assert len({seen["state"] for seen in later}) == 10
    assert ask(parent)["journal"] == ["before", "after"]


@pytest.mark.slow
def test_no_fork_runs_before_it_is_reseeded(ns):
    """The workload draws without a pause, so it would draw first if it could."""
    draw = (
        "import os, socket\n"
        "print('drawing', flush=True)\n"
        "seen = []\n"
        "while socket.gethostname() == 'parent':\n"
        "    seen = [*seen[-2:], os.urandom(8).hex()]\n"
        "print('drew', os.urandom(8).hex(), flush=True)\n"
        "os.execlp('sleep', 'sleep', 'infinity')"
    )
    manifest = manifests.sandbox("parent", image=manifests.TOOLS, command=("python3", "-c", draw))
    parent = ns.start(manifest)
    eventually(lambda: "drawing" in parent.logs(), "the loop")
    take(ns, "point", "parent")
    ns.delete("sandbox", "parent")
    children = [ns.start(fork_of(manifest, f"child-{i}", "point")) for i in range(3)]
    draws = {eventually(child.logs, "its first draw") for child in children}
    assert len(draws) == 3


@pytest.mark.slow
def test_a_fork_has_its_own_files_policy_and_credentials(cluster, ns, canary):
    def config(name):
        data = {"who": name, f"only-{name}": "x"}
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}

    def wired(manifest, name):
        spec = manifest["spec"]["podTemplate"]["spec"]
        spec["automountServiceAccountToken"] = True
        spec["volumes"] = [
            {"name": "config", "configMap": {"name": name}},
            {"name": "work", "emptyDir": {}},
        ]
        spec["containers"][0]["env"] = [{"name": "WHO", "value": name}]
        spec["containers"][0]["volumeMounts"] = [
            {"name": "config", "mountPath": "/config"},
            {"name": "config", "mountPath": "/who", "subPath": "who"},
            {"name": "work", "mountPath": "/work"},
        ]
        return manifest

    tokens = {"parent": canary, "child": f"other-{canary[::-1]}"}
    for name, token in tokens.items():
        ns.apply(config(name), manifests.credential(name, token, HOST))
        ns.allow(name, manifests.bearer_rule(HOST, name))
    manifest = wired(keeper("parent"), "parent")
    parent = start_keeper(ns, manifest)
    token_file = "/var/run/secrets/kubernetes.io/serviceaccount/token"
    parents_token = parent.sh(f"echo kept >/work/file; cat {token_file}").stdout

    def sent(pod):
        return pod.curl(f"https://{HOST}/digest").json()["authorization_sha256"]

    assert sent(parent) == sha256(f"Bearer {canary}")
    marker = f"in-memory-{canary[::-1]}"
    ask(parent, marker)
    take(ns, "point", "parent")
    assert cluster.node.files_containing(canary) == []
    assert any("/snapshots/" in str(path) for path in cluster.node.files_containing(marker))

    child = ns.start(wired(fork_of(manifest, "child", "point"), "child"))
    assert sent(child) == sha256(f"Bearer {tokens['child']}")
    assert (
        child.sh("cat /config/who /who /work/file; echo $WHO").stdout == "childchildkept\nchild\n"
    )
    assert child.sh("ls /config; ls -A /config | wc -l").stdout.split() == [
        "only-child",
        "who",
        "4",
    ]
    assert child.sh(f"cat {token_file}").stdout not in ("", parents_token)
    assert "WHO=parent" in child.sh("cat /proc/1/environ").stdout
    addresses = child.sh("cat /proc/net/fib_trie /etc/hosts").stdout.split()
    assert child.ip in addresses and parent.ip not in addresses
    notice = json.loads(child.sh("cat /dev/.sunaba/restored.json").stdout)
    assert (notice["snapshot"], notice["podUID"]) == ("point", child.uid)

    ns.patch("configmap", "child", {"data": {"who": "later"}})
    ns.kubectl("annotate", "pod", "child", "poke=kubelet")
    eventually(lambda: child.sh("cat /config/who").stdout == "later", "the update")

    stranger = ns.start(wired(fork_of(manifest, "stranger", "point"), "child"))
    assert stranger.curl(f"https://{HOST}/digest", check=False).status != 0


@pytest.mark.slow
def test_sidecars_are_adopted_and_nothing_runs_twice(ns):
    def container(name, script, **fields):
        mounts = [{"name": "work", "mountPath": "/work"}]
        command = ["sh", "-c", f"echo {name} >>/work/ran; {script}"]
        return {"name": name, "image": manifests.BUSYBOX, "command": command} | (
            {"volumeMounts": mounts} | fields
        )

    serve = "mkdir /www; echo hello >/www/index.html; exec httpd -f -p 8080 -h /www"
    main = container(
        "main",
        COUNTER,
        lifecycle={"postStart": {"exec": {"command": ["sh", "-c", "echo hook >>/work/ran"]}}},
        readinessProbe={"exec": {"command": ["test", "!", "-e", "/sick"]}, "periodSeconds": 1},
    )
    sidecar = container(
        "sidecar",
        serve,
        restartPolicy="Always",
        startupProbe={"httpGet": {"port": 8080}, "periodSeconds": 1, "failureThreshold": 60},
    )
    spec = {
        "containers": [main],
        "initContainers": [container("init", "true"), sidecar],
        "volumes": [{"name": "work", "emptyDir": {}}],
    }
    hook = {"container": "main", "command": ["sh", "-c", "hostname >>/work/ran"]}
    ns.apply(manifests.profile("all", labels={}, afterRestore=hook))
    manifest = manifests.sandbox("parent", spec=spec)
    parent = start_counter(ns, manifest)
    parent.sh("(sleep 987 >/dev/null 2>&1 &)", container="main")
    ns.kubectl("debug", "parent", "--image", manifests.BUSYBOX, "--", "sleep", "654")
    eventually(
        lambda: (
            "running" in parent.get()["status"]["ephemeralContainerStatuses"][0]["state"]
            if "ephemeralContainerStatuses" in parent.get()["status"]
            else False
        ),
        "the debugger",
    )
    ran = sorted(parent.sh("cat /work/ran").stdout.split())
    assert ran == ["hook", "init", "main", "sidecar"]
    take(ns, "point", "parent")

    child = ns.start(fork_of(manifest, "child", "point"))
    assert sorted(child.sh("cat /work/ran").stdout.split()) == ["child", *ran]
    assert "sleep 987" in child.sh("ps").stdout
    assert child.sh("wget -qO- 127.0.0.1:8080").stdout == "hello\n"
    child.sh("touch /sick")
    ns.wait_for("pod", "child", "Ready", status="False")

    child.sh("rm /sick")
    assert count(child) == ["1"]


@pytest.mark.slow
def test_a_fork_whose_hook_fails_does_not_run_on(ns):
    hook = {"command": ["sh", "-c", "echo no new keys >&2; exit 3"]}
    ns.apply(manifests.profile("all", labels={}, afterRestore=hook))
    manifest = counter("parent", spec={"restartPolicy": "Never"})
    start_counter(ns, manifest)
    take(ns, "point", "parent")
    ns.apply(fork_of(manifest, "child", "point"))

    def said():
        return [e["message"] for e in ns.events("child") if e["reason"] == "AfterRestoreFailed"]

    assert "exited with 3: no new keys" in eventually(said, "the Event")[0]
    eventually(lambda: ns.get("pod", "child")["status"]["phase"] == "Failed", "its end")


@pytest.mark.slow
def test_forks_of_forks_outlive_their_snapshots(cluster, ns):
    manifest = counter("gen-0")
    pod = start_counter(ns, manifest)
    for depth in range(1, 5):
        assert count(pod) == [str(n) for n in range(1, depth + 1)]
        pod.sh(f"head -c 3000000 /dev/urandom >/{depth}; md5sum /{depth} >>/sums")
        status = take(ns, "step", pod.name)
        ns.delete("sandbox", pod.name)
        pod = ns.start(fork_of(manifest, f"gen-{depth}", "step"))
        ns.delete("sandboxsnapshot", "step")
        directory = cluster.node.path(f"/var/lib/sunaba/snapshots/{status['id']}")
        eventually(lambda directory=directory: not directory.exists(), "its storage to be freed")
    assert pod.sh("md5sum -c /sums").stdout.count("OK") == 4
    assert condition(ns.get("sandbox", pod.name), "Ready")["status"] == "True"
    vm = Vm(cluster.node, pod)
    ns.delete("sandbox", pod.name)
    vm.wait_until_gone()


@pytest.mark.slow
def test_a_fork_whose_vmm_dies_does_not_rewind(cluster, ns):
    manifest = counter("parent")
    count(start_counter(ns, manifest))
    take(ns, "point", "parent")
    child = ns.start(fork_of(manifest, "child", "point"))
    assert count(child) == ["1", "2"]

    Vm(cluster.node, child).vmm.send()
    eventually(lambda: restarts(child) == 1, "the restart")
    ns.wait_for("pod", "child", "Ready")
    assert child.sh("until [ -e /open ]; do sleep .1; done; cat /open").stdout == ""
    eventually(lambda: "StartedCold" in snapshots.reasons(ns, "child"), "the Event")


@pytest.mark.slow
def test_connections_that_were_left_behind_end(ns):
    ns.allow("parent", {"cidrs": ["203.0.113.0/24"], "ports": [{"port": 7}]})
    wait = (
        "import os, socket\n"
        "echo = socket.create_connection(('203.0.113.10', 7))\n"
        "echo.send(b'x'); print(echo.recv(1), flush=True)\n"
        "try: echo.recv(1)\n"
        "except OSError: print('aborted', flush=True)\n"
        "os.execlp('sleep', 'sleep', 'infinity')"
    )
    manifest = manifests.sandbox("parent", image=manifests.TOOLS, command=("python3", "-c", wait))
    parent = ns.start(manifest)
    eventually(parent.logs, "the echo")
    take(ns, "point", "parent")
    child = ns.start(fork_of(manifest, "child", "point"))
    eventually(lambda: child.logs() == "aborted\n", "the reader to hear of it")
    assert parent.logs() == "b'x'\n"


@pytest.mark.slow
def test_a_warm_pool_holds_sandboxes_that_are_already_initialised(ns):
    manifest = counter("parent")
    count(start_counter(ns, manifest))
    take(ns, "point", "parent")
    template = manifests.template("warm")
    template["spec"]["podTemplate"] = fork_of(manifest, "warm", "point")["spec"]["podTemplate"]
    ns.apply(template, manifests.pool("warm", replicas=2))
    eventually(
        lambda: ns.get("sandboxwarmpool", "warm").get("status", {}).get("readyReplicas") == 2,
        "the pool to fill",
    )
    ns.apply(manifests.claim("mine", "warm"))
    ns.wait_for("sandboxclaim", "mine", "Ready")
    name = ns.get("sandboxclaim", "mine")["status"]["sandbox"]["name"]
    assert count(Pod(ns, name)) == ["1", "2"]


@pytest.mark.slow
def test_a_snapshot_under_heavy_writes_is_whole(ns):
    """In a small pod, whose VMM the copying must not push over its limit."""
    manifest = manifests.sandbox("parent", container={"resources": {"limits": {"memory": "256Mi"}}})
    parent = ns.start(manifest)
    parent.sh("head -c 8388608 /dev/urandom >/seed", timeout=300)
    parent.sh("for i in $(seq 256); do cat /seed; done >/big; cat /big >/dev/null", timeout=600)
    churn = "while [ ! -e /enough ]; do cp /seed /copy; cmp /seed /copy || echo bad >>/bad; done"
    parent.sh(f"({churn}; touch /done) >/dev/null 2>&1 &")
    take(ns, "point", "parent")
    child = ns.start(fork_of(manifest, "child", "point"))
    check = (
        "touch /enough; until [ -e /done ]; do sleep .1; done; test ! -e /bad;"
        "cmp /seed /copy;"
        "for i in 0 99 255; do dd if=/big bs=8M skip=$i count=1 | cmp - /seed; done"
    )
    for pod in (parent, child):
        pod.sh(check)
        assert restarts(pod) == 0


@pytest.mark.slow
def test_disks_alone_can_be_restored(ns):
    options = {
        "container": {"volumeMounts": [{"name": "work", "mountPath": "/work"}]},
        "spec": {"volumes": [{"name": "work", "emptyDir": {"sizeLimit": "8Mi"}}]},
    }
    manifest = counter("parent", **options)
    parent = start_counter(ns, manifest)
    count(parent)
    parent.sh("echo kept >/work/file; rm /bin/wget")
    take(ns, "point", "parent")

    child = start_counter(ns, fork_of(manifest, "child", "point", mode="Disks"))
    assert child.sh("cat /starts /work/file").stdout.split() == ["started", "started", "kept"]
    assert count(child) == ["1", "1"]
    assert child.sh("test -e /bin/wget", check=False).status == 1
    assert "quota" in child.sh("dd if=/dev/zero of=/work/x bs=1M count=16", check=False).stderr
    take(ns, "again", "child")
    assert count(ns.start(fork_of(manifest, "grandchild", "again"))) == ["1", "1", "2"]
