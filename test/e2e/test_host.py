"""How the node pod gets its handler into containerd, and when the node is labelled."""

from contextlib import contextmanager

import pytest

from devtools.cluster import layout
from harness import eventually
from harness.scenes import manifest, running

CONFIG = layout.CONFIG / layout.NODE.name / "containerd.toml"
BEGIN = "\n# BEGIN sunaba"
DAEMON_SET = "daemonset/sunaba-node"


def is_labelled(cluster):
    return "sunaba.dev/ready" in cluster.get("node", cluster.node.name)["metadata"]["labels"]


def wait_for_reason(cluster, reason):
    return cluster.wait_for("node", cluster.node.name, "SunabaReady", "False", reason)


def set_variables(cluster, *changes):
    cluster.system.kubectl("set", "env", DAEMON_SET, *changes)
    cluster.system.kubectl("rollout", "status", DAEMON_SET)


@contextmanager
def containerd_that_cannot_start_with_our_lines():
    """`config dump` does not show it, since the node pod runs the real program for that."""
    entry = layout.BIN / "containerd"
    real = entry.resolve()
    script = f'#!/bin/sh\n! grep -q "BEGIN sunaba" {CONFIG} && exec {real} "$@"\n'
    entry.unlink()
    try:
        entry.write_text(script)
        entry.chmod(0o755)
        yield
    finally:
        entry.unlink(missing_ok=True)
        entry.symlink_to(real)


def test_the_handler_is_the_node_pods_doing(cluster):
    theirs, ours = CONFIG.read_text().split(BEGIN)
    assert "runtimes.kata-sunaba]" in ours and "runtimes.kata-sunaba]" not in theirs
    assert is_labelled(cluster)


@pytest.mark.slow
def test_a_new_node_pod_restarts_nothing(cluster):
    before = cluster.node.daemon("containerd").pid, CONFIG.stat().st_mtime_ns
    cluster.system.kubectl("rollout", "restart", DAEMON_SET)
    cluster.system.kubectl("rollout", "status", DAEMON_SET)
    cluster.node.wait_for_daemons()
    eventually(
        lambda: "containerd has the handler" in cluster.system.kubectl("logs", DAEMON_SET).stdout,
        "the new pod's verdict",
    )
    assert (cluster.node.daemon("containerd").pid, CONFIG.stat().st_mtime_ns) == before


@pytest.mark.slow
def test_the_label_waits_for_a_containerd_that_has_returned_with_the_handler(cluster, shared_ns):
    installed = CONFIG.read_text()
    stock = installed.split(BEGIN)[0]
    # Earlier runs would count as a handler that keeps vanishing.
    cluster.node.path("/var/lib/sunaba/host/attempts.json").unlink(missing_ok=True)
    with running(shared_ns, manifest("bystander")) as (pod,):
        pod.sh("echo alive >/tmp/note")
        try:
            set_variables(cluster, "SUNABA_CONTAINERD_CONFIG=external")
            CONFIG.write_text(stock)
            cluster.node.restart("containerd")
            wait_for_reason(cluster, "HandlerMissing")
            assert (is_labelled(cluster), CONFIG.read_text()) == (False, stock)

            with containerd_that_cannot_start_with_our_lines():
                set_variables(
                    cluster, "SUNABA_CONTAINERD_CONFIG-", "SUNABA_CONTAINERD_WAIT_SECONDS=20"
                )
                assert "did not return" in wait_for_reason(cluster, "RolledBack")["message"]
                assert (is_labelled(cluster), CONFIG.read_text()) == (False, stock)
        finally:
            set_variables(cluster, "SUNABA_CONTAINERD_CONFIG-", "SUNABA_CONTAINERD_WAIT_SECONDS-")
            eventually(lambda: is_labelled(cluster), "the label")
            cluster.node.wait_for_daemons()
        assert CONFIG.read_text() == installed
        assert pod.exec("cat", "/tmp/note").stdout == "alive\n"
        assert pod.get()["status"]["containerStatuses"][0]["restartCount"] == 0


@pytest.mark.slow
def test_a_restored_node_stays_so_until_the_uninstall_is_called_off(cluster):
    def sandboxes():
        pods = cluster.kubectl("get", "pods", "--all-namespaces", "--output=json").json()["items"]
        return [pod for pod in pods if pod["spec"].get("runtimeClassName") == "kata-sunaba"]

    def traces():
        ours = [f"/var/lib/sunaba/{name}" for name in ("bin", "templates", "images", "pods")]
        ours += ["/run/sunaba/node.sock", "/sys/fs/bpf/sunaba"]
        cgroups = cluster.node.path("/sys/fs/cgroup")
        found = [*cgroups.glob("sunaba-*s"), *cgroups.glob("*/sunaba-*s")]  # builders, spares
        return found + [path for path in ours if cluster.node.path(path).exists()]

    def log():
        return cluster.system.kubectl("logs", DAEMON_SET, check=False).stdout

    try:
        eventually(lambda: not sandboxes(), "the sandboxes of other tests to end", timeout=30)
    except AssertionError:
        pytest.skip("other sandboxes run, and an uninstall would be refused")
    installed = CONFIG.read_text()
    cluster.system.kubectl("rollout", "restart", DAEMON_SET)  # so that it has no backoff yet
    cluster.system.kubectl("rollout", "status", DAEMON_SET)
    try:
        cluster.run("sunaba", "uninstall")
        assert (CONFIG.read_text(), traces()) == (installed.split(BEGIN)[0], [])
        assert cluster.node.path("/var/lib/sunaba/audit").exists()

        containerd = cluster.node.daemon("containerd").pid
        cluster.node.daemon("sunaba-node").send()
        eventually(
            lambda: "The node is restored" in (said := log()) and "installed /var" not in said,
            "the pod's next container to install nothing",
        )
        assert (traces(), cluster.node.daemon("containerd").pid) == ([], containerd)
    finally:
        cluster.run("sunaba", "uninstall", "--cancel")
        eventually(lambda: is_labelled(cluster), "the label")
        cluster.node.wait_for_daemons()
    assert CONFIG.read_text() == installed


@pytest.mark.slow
def test_a_node_that_joins_later_is_set_up_too(cluster, second_node):
    name = layout.WORKERS[0].name
    assert BEGIN in (layout.CONFIG / name / "containerd.toml").read_text()
    assert "sunaba.dev/ready" in cluster.get("node", name)["metadata"]["labels"]
