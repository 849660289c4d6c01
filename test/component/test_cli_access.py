"""`sunaba key`, and what `sunaba expose` writes, against a real API server."""

import base64
import json
import subprocess
import time
from datetime import datetime

import pytest

from devtools.paths import BUILD
from harness import manifests
from harness.gateway import account, sandbox_id

SUNABA = BUILD / "bin/sunaba"
PUBLIC = "sunaba.dev/public-ports"


@pytest.fixture
def sunaba(plane_ns):
    def run(*words, fails_with=None):
        __tracebackhide__ = True
        result = plane_ns.run(SUNABA, "-n", plane_ns.name, *words, check=not fails_with)
        if fails_with:
            assert (result.status > 0, result.stdout) == (True, "")
            assert fails_with in result.stderr
        return result

    return run


@pytest.fixture
def as_account(plane_ns, tmp_path):
    """The option that runs the command as a new account with those rules."""

    def option(rules=None):
        config = plane_ns.kubectl("config", "view", "--flatten", "-ojson").json()
        user = account(plane_ns, rules)
        config["users"][0]["user"] = {"token": user.token}
        (tmp_path / user.name).write_text(json.dumps(config))
        return f"--kubeconfig={tmp_path / user.name}"

    return option


def owner_of(plane, key):
    spec = {"token": bytes.fromhex(key.removeprefix("e2b_")).decode()}
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": spec}
    answer = plane.plane.api.call("POST", "/apis/authentication.k8s.io/v1/tokenreviews", review)
    return answer["status"]["user"].get("username")


def test_a_key_is_shown_once_and_ends_with_its_secret(plane, plane_ns, sunaba):
    plane_ns.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "builder"}})
    kept, newline, rest = sunaba("key", "create", "builder", "--name=kept").stdout.partition("\n")
    assert (newline, rest) == ("\n", "")
    made = sunaba("key", "create", "builder", "--expires=2h", "-ojson").json()
    key = made.pop("key")

    token = bytes.fromhex(key.removeprefix("e2b_")).decode()
    claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    assert claims["exp"] - claims["iat"] == 7200
    assert abs(datetime.fromisoformat(made["expiresAt"]).timestamp() - claims["exp"]) < 10
    secret = plane_ns.get("secret", made["name"])
    assert "data" not in secret
    assert token not in json.dumps(secret)
    listed = sunaba("key", "ls", "-ojson").json()
    assert listed[0] == made
    assert [(each["account"], each["state"]) for each in listed] == [("builder", "valid")] * 2

    assert sunaba("key", "rm", made["name"]).stdout == made["name"] + "\n"
    assert owner_of(plane, key) is None
    assert owner_of(plane, kept) == f"system:serviceaccount:{plane_ns.name}:builder"
    assert kept not in sunaba("key", "rm", kept, fails_with="the key's name").stderr


def test_a_failure_says_what_to_do_and_leaves_no_key(plane_ns, sunaba, as_account):
    plane_ns.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "builder"}})
    plane_ns.apply(manifests.credential("model", "token", "api.example.test"))
    sunaba("key", "create", "nobody", fails_with="create serviceaccount nobody")
    sunaba("key", "create", "builder", "--name=model", fails_with="another --name")
    sunaba("key", "rm", "model", fails_with="has no key model")
    assert plane_ns.get("secret", "model")["data"]

    rules = [{"apiGroups": [""], "resources": ["secrets", "serviceaccounts"], "verbs": ["*"]}]
    sunaba("key", "create", "builder", as_account(rules), fails_with="serviceaccounts/token")
    sunaba("key", "ls", as_account(), fails_with="the right to list secrets")
    assert sunaba("key", "ls", "-ojson").json() == []


def test_public_ports_survive_edits_at_once(plane, plane_ns, sunaba, as_account):
    plane_ns.apply(manifests.sandbox("box"))
    user = as_account()

    def annotations():
        return plane_ns.get("sandbox", "box")["metadata"].get("annotations", {})

    for words in ([], ["--public"]):
        sunaba("expose", "box", "80", *words, user, fails_with="add --local")
    assert PUBLIC not in annotations()

    settings = {"metadata": {"name": "sunaba-gateway"}, "data": {"previewDomain": "p.test"}}
    plane.system.apply({"apiVersion": "v1", "kind": "ConfigMap", **settings})
    try:
        url = sunaba("expose", "box", "80", "--public", user).stdout
        assert url == f"https://80-{sandbox_id(plane_ns.get('sandbox', 'box'))}.p.test/\n"
        ports = [str(port) for port in range(3000, 3008)]
        edits = [("80", "--private"), *((port, "--public") for port in ports)]
        start = (SUNABA, "-n", plane_ns.name, user, "expose", "box")
        running = [subprocess.Popen(plane.command(*start, *edit)) for edit in edits]
        assert [each.wait() for each in running] == [0] * len(edits)
    finally:
        plane.system.delete("configmap", "sunaba-gateway")
    assert sorted(annotations()[PUBLIC].split(",")) == ports

    before = time.time()
    assert "still public" in sunaba("expose", "box", "--revoke", user).stderr
    revoked = datetime.fromisoformat(annotations()["sunaba.dev/links-revoked-at"]).timestamp()
    assert before <= revoked < time.time()
