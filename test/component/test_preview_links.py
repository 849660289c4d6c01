"""The controller's answer to a node that asks for a preview link."""

import base64
import contextlib
import hashlib
import hmac
import secrets

import pytest

from devtools.plane import node as played
from harness import manifests
from harness.commands import eventually
from harness.link import AUDIENCE, ReplicaLink


@pytest.fixture
def join(plane):
    def join():
        name = f"node-{secrets.token_hex(3)}"
        played.register(plane.plane, name)
        stack.callback(plane.delete, "node", name)
        bound = {"apiVersion": "v1", "kind": "Node", "name": name}
        token = plane.token(
            "sunaba-system", "sunaba-node", audiences=[AUDIENCE], boundObjectRef=bound
        )
        link = stack.enter_context(contextlib.closing(ReplicaLink(plane, plane.running()[0])))
        assert link.hello(token)["node"] == name
        link.until("synced")
        return name, link

    with contextlib.ExitStack() as stack:
        yield join


def ask(link, plan, **fields):
    pod = {key: plan[key] for key in ("uid", "namespace", "name")}
    link.send("link", id=2, **pod | {"port": 3000, "seconds": 60} | fields)
    return link.until("reply")


def test_a_node_gets_links_only_for_the_sandboxes_that_it_runs(plane, plane_ns, join):
    (node, link), (_, stranger) = join(), join()
    spec = {"nodeName": node, "terminationGracePeriodSeconds": 0}
    plane_ns.apply(manifests.sandbox("box", spec=spec))
    plan, uid = link.plan(), plane_ns.get("sandbox", "box")["metadata"]["uid"]
    assert plan["sandbox"] == uid

    signed = eventually(lambda: ask(link, plan).get("link"), "a link")
    tag = hashlib.sha256(plane_ns.name.encode()).hexdigest()[:8]
    assert signed["id"] == tag + uid.replace("-", "")
    _, issued, expires, mac = signed["signature"].split(".")
    assert int(expires) - int(issued) == 60_000
    key = plane.system.get("secret", "sunaba-gateway-identity")["data"]["seal.key"]
    text = f"preview link v1\n{signed['id']}\n3000\n{issued}\n{expires}"
    assert mac == hmac.new(base64.b64decode(key), text.encode(), "sha256").hexdigest()
    assert key not in repr(link.seen)

    assert ask(stranger, plan)["code"] == "EHOSTDOWN"
    assert ask(link, plan, uid="an-earlier-pod")["code"] == "EHOSTDOWN"
    for bad in ({"port": 0}, {"port": 65536 + 3000}, {"seconds": 0}, {"seconds": 7 * 86400 + 1}):
        assert ask(link, plan, **bad)["code"] == "EINVAL"

    impostor = manifests.pod("impostor", spec=spec | {"runtimeClassName": "kata-sunaba"})
    owners = plane_ns.get("pod", "box")["metadata"]["ownerReferences"]
    plane_ns.apply(impostor)
    other = eventually(lambda: (each := link.plan())["name"] == "impostor" and each, "its plan")
    assert "sandbox" not in other
    assert ask(link, other)["code"] == "ESRCH"
    plane_ns.patch("pod", "impostor", {"metadata": {"ownerReferences": owners}})
    eventually(lambda: (each := link.plan())["name"] == "impostor" and "sandbox" in each, "that")
    assert ask(link, other)["code"] == "ESRCH"
