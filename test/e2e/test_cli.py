"""The command's verbs on real sandboxes, as a user who has only the ClusterRole sunaba-user."""

import json
import secrets
import shlex
import subprocess

import pytest

from harness import eventually, manifests
from harness.gateway import account
from harness.manifests import BUSYBOX

COUNTER = "echo $RANDOM$RANDOM >/tmp/own; n=0; while :; do echo $((n += 1)); sleep 0.2; done"


class User:
    def __init__(self, cluster, ns, directory):
        config = ns.kubectl("config", "view", "--minify", "--flatten", "-ojson").json()
        config["users"][0]["user"] = {"token": account(ns).token}
        config["contexts"][0]["context"]["namespace"] = ns.name
        (directory / "config").write_text(json.dumps(config))
        self.cluster, self.ns = cluster, ns
        self.env = ["env", f"KUBECONFIG={directory}/config"]
        self.label = f"test={secrets.token_hex(4)}"

    def __call__(self, *words, **options):
        __tracebackhide__ = True
        return self.cluster.run(*self.env, "kubectl", "sunaba", *words, **options)

    def create(self, *words):
        __tracebackhide__ = True
        return self("create", "-l", self.label, *words).stdout.strip()

    def sh(self, name, script, **options):
        __tracebackhide__ = True
        return self.ns.kubectl("exec", name, "--", "sh", "-c", script, **options)

    def fetches(self, name, host):
        return self.sh(name, f"wget -qO- -T20 http://{host}/", check=False).status == 0


@pytest.fixture
def sunaba(cluster, shared_ns, tmp_path):
    user = User(cluster, shared_ns, tmp_path)
    yield user
    user("rm", "-l", user.label, "--wait=0")


def test_a_sandbox_is_created_forked_and_removed(sunaba):
    box = sunaba.create("--image", BUSYBOX, "--allow=api.example.test", "-e", "SAID=$(HOME) $$")
    assert sunaba.sh(box, 'echo "$SAID" | tee /dev/shm/note').stdout == "$(HOME) $$\n"
    assert sunaba.fetches(box, "api.example.test")
    assert not sunaba.fetches(box, "other.example.test")

    [fork] = sunaba("fork", box, "-n", "1", "-ojson").json()
    assert sunaba("rm", box).stdout == f"{box}\n" and not sunaba.ns.get("pod", box)
    assert sunaba.sh(fork["pod"], "cat /dev/shm/note").stdout == "$(HOME) $$\n"
    assert sunaba.fetches(fork["pod"], "api.example.test")
    assert sunaba("ls", "-l", sunaba.label, "-oname").stdout == f"{fork['name']}\n"

    sunaba("rm", fork["id"])
    eventually(lambda: not sunaba.ns.get("sandboxsnapshot", fork["snapshot"]), "its snapshot to go")


@pytest.mark.slow
def test_processes_outlast_a_suspension_and_continue_from_a_snapshot(sunaba):
    box = sunaba.create("--image", BUSYBOX, "--", "sh", "-c", f"trap exit TERM; {COUNTER}")
    own = sunaba.sh(box, "cat /tmp/own").stdout
    snapshot = sunaba("snapshot", box, "--ttl=1h").stdout.strip()
    before = int(sunaba("logs", box, "--tail=1").stdout)
    assert sunaba("suspend", box, "-ojson").json()["state"] == "Suspended"
    assert not sunaba.ns.get("pod", box)

    assert sunaba("resume", box, "-ojson").json()["state"] == "Running"
    assert int(eventually(lambda: sunaba("logs", box).stdout.split(), "output")[0]) > before
    assert sunaba.sh(box, "cat /tmp/own").stdout == own
    sunaba("rm", box)

    assert sunaba.sh(sunaba.create("--from", snapshot), "cat /tmp/own").stdout == own
    sunaba("rm", f"snapshot/{snapshot}")
    assert snapshot not in sunaba("ls", "snapshots").stdout


@pytest.mark.slow
def test_logs_follow_and_stay_text_on_a_terminal(sunaba):
    script = r"trap exit TERM; printf 'é\033]0;title\007\n'; while :; do sleep 0.2; done"
    box = sunaba.create("--image", BUSYBOX, "--", "sh", "-c", script)
    eventually(lambda: sunaba("logs", box).stdout == "é\x1b]0;title\x07\n", "the very bytes")
    command = shlex.join([*sunaba.env, "sunaba", "logs", box])
    shown = sunaba.cluster.run("script", "-qec", command, "/dev/null").stdout
    assert shown == "é\\x1b]0;title\\x07\r\n"
    assert "container absent is not valid" in sunaba("logs", box, "-cabsent", check=False).stderr

    argv = [*sunaba.env, "sunaba", "logs", "-f", box]
    with sunaba.cluster.spawn(*argv, stdout=subprocess.PIPE) as follower:
        assert b"title" in follower.stdout.readline()
        sunaba.sh(box, "echo later >/proc/1/fd/1")
        assert follower.stdout.readline() == b"later\n"
        sunaba("rm", box)
        assert follower.wait(60) == 0


@pytest.mark.slow
def test_a_claim_gets_egress_of_its_own(sunaba):
    pool = f"pool-{secrets.token_hex(3)}"
    sunaba.ns.apply(manifests.template(pool), manifests.pool(pool, replicas=0))
    box = sunaba.create("--pool", pool, "--allow=api.example.test")
    assert sunaba.fetches(box, "api.example.test")
    sunaba("rm", box)
    assert not sunaba.ns.get("sandboxclaim", box) and not sunaba.ns.get("pod", box)
    for kind in "sandboxwarmpool", "sandboxtemplate":
        sunaba.ns.delete(kind, pool)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "cause"), [("absent", "check its command"), ("false", "with status 1")]
)
def test_a_command_that_cannot_run_fails_the_creation(sunaba, command, cause):
    never = {"readinessProbe": {"tcpSocket": {"port": 1}}}
    box = manifests.sandbox(f"broken-{command}", command=[command])
    box["spec"]["podTemplate"]["spec"]["containers"][0] |= never
    failed = sunaba("create", "-f-", "-l", sunaba.label, stdin=json.dumps(box), check=False)
    assert failed.status == 1 and cause in failed.stderr, failed.stderr
    assert sunaba("ls", "-l", sunaba.label).stdout == ""


@pytest.mark.slow
def test_rights_end_at_the_namespace(sunaba):
    refused = sunaba("ls", "-A", check=False)
    assert refused.status == 1 and "ask the cluster's administrator" in refused.stderr


@pytest.mark.slow
def test_kubectl_completes_the_plugin(sunaba):
    offers = sunaba.cluster.run(*sunaba.env, "kubectl", "__complete", "sunaba", "ls", "sn").stdout
    assert offers.split() == ["snapshots", ":4"]
