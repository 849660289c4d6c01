"""The command's verbs against a real API server and controller, with played nodes."""

import json
import signal
import subprocess

import pytest

from component.snapshot_rig import KIND, name_of, soon, uid
from devtools.paths import BUILD
from harness import manifests
from harness.gateway import account, sandbox_id

SUNABA = BUILD / "bin/sunaba"
IMAGE = f"--image={manifests.BUSYBOX}"


class Command:
    def __init__(self, rig):
        self.rig, self.started = rig, []

    def __call__(self, *words, **options):
        __tracebackhide__ = True
        return self.rig.ns.run(SUNABA, "-n", self.rig.ns.name, *words, **options)

    def start(self, *words):
        # A shell that runs the tests in the background has them ignore SIGINT.
        argv = ["env", "--default-signal=INT", SUNABA, "-n", self.rig.ns.name, *words]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.started.append(subprocess.Popen(self.rig.plane.command(*argv), **pipes))
        return self.started[-1]

    def fails(self, *words, status=1, **options):
        __tracebackhide__ = True
        result = self(*words, check=False, **options)
        assert (result.status, result.stdout) == (status, ""), result.stderr
        return result.stderr

    def names(self, *words):
        return self("ls", "-oname", *words).stdout.split()


@pytest.fixture
def sunaba(rig):
    command = Command(rig)
    yield command
    for process in command.started:
        process.kill()
        process.communicate()


def ends(process, status=0):
    __tracebackhide__ = True
    out, errors = process.communicate(timeout=60)
    assert process.returncode == status, errors
    return errors if status else out


def says(process, text):
    __tracebackhide__ = True
    assert any(text in line for line in process.stderr), f"it ended without saying: {text}"


def run_on(rig, node, name):
    rig.bind(name, node)
    return rig.start(name)


def owners(item):
    return {each["uid"] for each in item["metadata"].get("ownerReferences", [])}


# ---- create ----


def test_create_says_why_it_waits_and_ctrl_c_takes_all_back(rig, sunaba):
    process = sunaba.start("create", "box", IMAGE, "--allow=api.example.test")
    rig.pod("box")
    waiting = {"type": "PodScheduled", "status": "False", "message": "no room\x1b[2J"}
    rig.set_status("box", conditions=[waiting])
    says(process, r"no node takes it yet: no room\x1b[2J")
    assert r"no node takes it yet: no room\x1b[2J" in sunaba("ls").stdout
    assert len(rig.ns.list("egresspolicy")) == 1
    process.send_signal(signal.SIGINT)
    assert "interrupted. All that was made is removed" in ends(process, -signal.SIGINT)
    assert rig.ns.list("sandbox") == rig.ns.list("egresspolicy") == []


@pytest.mark.slow
def test_create_waits_for_room_in_a_quota(rig, sunaba):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "pods"}}
    rig.ns.apply(quota | {"spec": {"hard": {"pods": "0"}}})
    soon(lambda: rig.ns.get("resourcequota", "pods")["status"].get("used"), "the quota's status")
    errors = sunaba.fails("create", "box", IMAGE, "--wait=4s", "--keep")
    assert "gave up after 4s" in errors and "exceeded quota" in errors and "sunaba rm box" in errors
    assert "exceeded quota" in sunaba("ls").stdout


@pytest.mark.slow
def test_create_does_not_wait_where_that_is_hopeless(rig, sunaba):
    assert "`sunaba ls pools` lists them" in sunaba.fails("create", "--pool=absent")
    assert "`sunaba ls snapshots` lists them" in sunaba.fails("create", "--from=absent")
    refused = manifests.sandbox("box")
    refused["spec"]["podTemplate"]["spec"]["hostNetwork"] = True
    assert "hostNetwork" in sunaba.fails("create", "-f-", stdin=json.dumps(refused))
    refused["spec"]["servise"] = True
    assert 'unknown field "spec.servise"' in sunaba.fails(
        "create", "-f-", stdin=json.dumps(refused)
    )

    process = sunaba.start("create", "pull", IMAGE)
    rig.pod("pull")
    waiting = {"reason": "ErrImagePull", "message": "busybox:1: not found"}
    rig.set_status("pull", containerStatuses=[{"name": "main", "state": {"waiting": waiting}}])
    assert "cannot be pulled: busybox:1: not found; check its name" in ends(process, 1)
    assert sunaba.names() == []


@pytest.mark.slow
def test_create_outlasts_a_restart_of_the_api_server(rig, sunaba):
    node = rig.node()
    process = sunaba.start("create", "box", IMAGE)
    rig.pod("box")
    rig.plane.restart_api_server()
    run_on(rig, node, "box")
    assert ends(process) == "box\n"


@pytest.mark.slow
def test_a_lost_answer_leaves_nothing_unsaid(rig, sunaba, tmp_path):
    relay = rig.plane.relay()
    config = json.loads(rig.ns.kubectl("config", "view", "--flatten", "-ojson").stdout)
    cluster = config["clusters"][0]["cluster"]
    cluster["server"] = f"{cluster['server'].rpartition(':')[0]}:{relay.port}"
    config["users"][0]["user"] = {"token": account(rig.ns).token}
    (tmp_path / "config").write_text(json.dumps(config))
    through = f"--kubeconfig={tmp_path}/config"

    relay.lose_answer("POST .*/sandboxes")
    assert "All that was made is removed" in sunaba.fails("create", IMAGE, through)
    assert sunaba.names() == []
    relay.lose_answer("POST .*/sandboxes")
    assert "box" in sunaba.fails("create", "box", IMAGE, through)
    assert sunaba.names() == ["box"]


def test_a_files_other_objects_come_and_go_with_its_sandbox(rig, sunaba):
    rule = manifests.bearer_rule("api.example.test", "model")
    objects = [manifests.credential("model", "token", "api.example.test"), manifests.sandbox("box")]
    objects.append(manifests.egress_policy("box", rule))
    text = "\r\n---\r\n".join(map(json.dumps, objects)).encode("utf-16")
    assert sunaba("create", "-f", "-", "--wait=0", stdin=text).stdout == "box\n"
    for kind, name in ("secret", "model"), ("egresspolicy", "box"):
        assert owners(rig.ns.get(kind, name)) == {uid(rig.ns.get("sandbox", "box"))}

    assert "there is already a sandbox box" in sunaba.fails("create", "-f-", stdin=text)
    assert "already" in sunaba.fails("create", "other", "-f-", stdin=text)
    assert sunaba.names() == ["box"] and rig.ns.get("egresspolicy", "box")


def test_scalars_are_typed_as_kubectl_types_them(rig, sunaba):
    scalars = """y N on OFF oN True tRUE ~ Null nULL 0 -0 +12 007 08 0o17 0O17 0x1f 0X1F -0x1 0b101
        1_000 _1 1__0 0x 1e3 1E-2 1e 1.0 1.50 .5 -.5 5. . 1.2.3 1:30 1Gi 100m 2030-01-31 0.1e1
        2030-01-31T18:00:00Z 9223372036854775807 1e400 inf nan 0x1p4 '1' "no" 12e03 = + 0_8"""
    text = (
        json.dumps(manifests.sandbox("box"))[:-1] + ", x: [ " + " , ".join(scalars.split()) + " ]}"
    )
    text = f"# Not JSON.\n{text}"
    theirs = rig.ns.kubectl("annotate", "--local", "-f-", "a=b", "-ojson", stdin=text).json()
    ours = sunaba("create", "--dry-run", "-f-", "-ojson", stdin=text).json()
    assert list(map(repr, ours["x"])) == list(map(repr, theirs["x"]))


# ---- Names, ls and rm ----


def test_a_claimed_sandbox_answers_to_three_names(rig, sunaba):
    node = rig.node()
    rig.ns.apply(manifests.template("pool"), manifests.pool("pool"))
    member = name_of(soon(lambda: rig.ns.list("sandbox"), "a member")[0])
    run_on(rig, node, member)
    soon(lambda: sunaba("ls", "pools", "-ojson").json()[0]["ready"], "a Ready member")
    assert sunaba.names() == [] and sunaba.names("--unclaimed") == [member]

    made = sunaba("create", "mine", "--pool=pool", "-lteam=a", "--ttl=1h", "-ojson").json()
    identifier = sandbox_id(rig.ns.get("sandbox", member))
    assert (made["sandbox"], made["id"], made["state"]) == (member, identifier, "Running")
    assert sunaba("ls", "-lteam=a", "-ojson").json() == [made] and sunaba.names("-lteam=b") == []
    rows = [line.split() for line in sunaba("ls", "-A", "-owide").stdout.splitlines()]
    assert [row[1:3] + row[5:8] for row in rows if row[0] == rig.ns.name] == [
        ["mine", "Running", "59m", identifier, member]
    ]
    for name in "mine", member, identifier, "claim/mine":
        assert sunaba("resume", name).stdout == "mine\n"
    assert "that id is not of namespace" in sunaba.fails("resume", identifier, "-ndefault")

    process = sunaba.start("rm", member)
    soon(lambda: rig.is_ending(member), "the pod's deletion")
    assert process.poll() is None
    rig.finish(member)
    assert ends(process) == "mine\n" and rig.ns.list("sandboxclaim") == []


def test_rm_does_not_guess(rig, sunaba):
    rig.ns.apply(*map(manifests.sandbox, ("twin", "a", "b")), manifests.claim("twin", "absent"))
    assert "write sandbox/twin or claim/twin" in sunaba.fails("rm", "twin")
    assert "--selector needs a value" in sunaba.fails("rm", "-l", " ", status=2)
    assert "did you mean rm?" in sunaba.fails("delete", "a", status=2)
    some = sunaba("rm", "absent", "a", "claim/twin", "--wait=0", check=False)
    assert (some.status, some.stdout) == (1, "a\ntwin\n") and "no sandbox absent" in some.stderr
    assert sunaba("rm", "absent", "--ignore-not-found").stdout == ""
    assert sunaba.names() == ["b", "twin"]


# ---- snapshot and fork ----


def test_forks_own_their_snapshot_and_have_policies_of_their_own(rig, sunaba):
    node = rig.node()
    sunaba("create", "box", IMAGE, "--allow=api.example.test", "-lteam=a", "--wait=0")
    run_on(rig, node, "box")
    words = "fork", "box", "-n", "2", "-n", rig.ns.name, "--name=try", "--wait=0"
    process = sunaba.start(*words)
    rig.store(node, rig.order(node, "capture")[0])
    assert ends(process) == "try-1\ntry-2\n"
    assert sunaba.names("-lteam=a") == ["box", "try-1", "try-2"]

    uids = {name_of(each): uid(each) for each in rig.ns.list("sandbox")}
    [snapshot] = rig.ns.list(KIND)
    assert owners(snapshot) == {uids["try-1"], uids["try-2"]} and "ttl" not in snapshot["spec"]
    policies = rig.ns.list("egresspolicy")
    assert set().union(*map(owners, policies)) == set(uids.values())
    for each in policies:
        assert set(each["spec"]["podSelector"]["matchLabels"].values()) == owners(each)
        assert each["spec"]["allow"][0]["hosts"] == ["api.example.test"]
    assert "there is already a sandbox try-1" in sunaba.fails(*words)
    assert f"write snapshot/{name_of(snapshot)}" in sunaba.fails("rm", name_of(snapshot))


def test_a_fork_has_the_originals_limits_and_secrets_before_it_has_a_pod(rig, sunaba):
    node = rig.node()
    rig.run(node, manifests.sandbox("box"))
    box = rig.ns.get("sandbox", "box")
    owner = {key: box[key] for key in ("apiVersion", "kind")} | {"name": "box", "uid": uid(box)}
    hosts = {f"sdk-{uid(box)}-abc": "a.example.test", "shared": "b.example.test"}
    own, shared = (manifests.credential(name, "token", host) for name, host in hosts.items())
    rules = (manifests.bearer_rule(host, name) for name, host in hosts.items())
    policy = manifests.egress_policy(f"sdk-{uid(box)}", *rules, labels={"app": "none"})
    policy["spec"]["exclusive"] = True
    for each in own, policy:
        each["metadata"]["ownerReferences"] = [owner]
    rig.ns.apply(own, shared, policy)

    mark = rig.ns.mark()
    process = sunaba.start("fork", "box", "--name=copy", "--wait=0")
    rig.store(node, rig.order(node, "capture")[0])
    ends(process)
    rig.pod("copy")
    fork = uid(rig.ns.get("sandbox", "copy"))
    spec = rig.ns.get("egresspolicy", f"sdk-{fork}")["spec"]
    names = [rule["credential"]["bearer"]["secretKeyRef"]["name"] for rule in spec["allow"]]
    assert spec["exclusive"] and names == [f"sdk-{fork}-abc", "shared"]
    copy = rig.ns.get("secret", names[0])
    assert owners(copy) == {fork} and copy["data"] == rig.ns.get("secret", name_of(own))["data"]
    assert copy["metadata"]["annotations"] == own["metadata"]["annotations"]
    written = [(each.resource, each.name) for each in rig.ns.writes(mark)]
    assert written.index(("egresspolicies/status", f"sdk-{fork}")) < written.index(("pods", "copy"))


def test_what_continues_a_snapshot_is_as_confined_before_it_has_a_pod(rig, sunaba):
    node = rig.node()
    policy = manifests.egress_policy("strict", {"hosts": ["old.example.test"]})
    policy["spec"] |= {"exclusive": True, "deny": [{"cidrs": ["203.0.113.0/24"]}]}
    text = "\n---\n".join(map(json.dumps, (manifests.sandbox("box"), policy)))
    sunaba("create", "-f-", "--wait=0", stdin=text)
    run_on(rig, node, "box")
    process = sunaba.start("snapshot", "box", "kept")
    rig.store(node, rig.order(node, "capture")[0])
    ends(process)

    mark = rig.ns.mark()
    sunaba("create", "copy", "--from=kept", "--allow=new.example.test", "--wait=0")
    rig.pod("copy")
    name = f"sdk-{uid(rig.ns.get('sandbox', 'copy'))}"
    spec = rig.ns.get("egresspolicy", name)["spec"]
    assert spec["exclusive"] and spec["deny"] == policy["spec"]["deny"]
    assert [rule["hosts"] for rule in spec["allow"]] == [["new.example.test"]]
    written = [(each.resource, each.name) for each in rig.ns.writes(mark)]
    assert written.index(("egresspolicies/status", name)) < written.index(("pods", "copy"))


@pytest.mark.slow
def test_a_fork_that_fails_or_is_interrupted_leaves_nothing(rig, sunaba):
    node = rig.node()
    rig.run(node, manifests.sandbox("box"))

    def fork(**facts):
        process = sunaba.start("fork", "box", "--count=2")
        key, order = rig.order(node, "capture")
        rig.store(node, key, **facts)
        return process, order["name"]

    process, snapshot = fork(forkable=False)
    assert "it cannot be forked" in ends(process, 1)
    rig.carry_out_deletion(node, snapshot)

    process, snapshot = fork()
    soon(lambda: len(sunaba.names()) == 3, "the forks")
    process.terminate()
    assert "All that was made is removed" in ends(process, -signal.SIGTERM)
    rig.carry_out_deletion(node, snapshot)
    assert sunaba.names() == ["box"]


@pytest.mark.slow
def test_suspend_waits_for_the_save(rig, sunaba):
    node = rig.node()
    rig.run(node, manifests.sandbox("box"))
    process = sunaba.start("suspend", "box", "-ojson")
    key, _ = rig.order(node, "capture")
    assert sunaba("ls", "-ojson").json()[0]["state"] == "Suspending"
    rig.store(node, key)
    rig.finish("box")
    assert json.loads(ends(process))["state"] == "Suspended"
    for verb in "logs", "snapshot", "fork":
        assert "`sunaba resume box`" in sunaba.fails(verb, "box")
