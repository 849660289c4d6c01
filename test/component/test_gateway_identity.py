"""The certificates that the controller makes for the gateway and the nodes."""

import base64
import contextlib
import subprocess

import pytest

from harness import eventually
from harness.lines import node_name
from harness.link import PlayedNode, ReplicaLink

IDENTITY = "sunaba-gateway-identity"
GATEWAY = "sunaba-gateway.sunaba-system.svc"
CONTROLLER = "sunaba-controller.sunaba-system.svc"


def data_of(plane, name=IDENTITY):
    secret = eventually(lambda: plane.system.get("secret", name), f"the Secret {name}")
    return {key: base64.b64decode(value) for key, value in secret["data"].items()}


def passes(certificate, root, purpose, name, directory):
    (directory / "root").write_bytes(root)
    command = ["openssl", "verify", "-x509_strict", "-CAfile", directory / "root"]
    command += ["-purpose", purpose, "-verify_hostname", name]
    return subprocess.run(command, input=certificate, capture_output=True).returncode == 0


def test_a_nodes_certificate_passes_for_that_node_alone(plane, tmp_path):
    root = data_of(plane, "sunaba-link-ca")["tls.crt"]
    with contextlib.ExitStack() as stack:
        node = PlayedNode(plane, stack)
        link = stack.enter_context(contextlib.closing(ReplicaLink(plane, plane.running()[0])))
        link.hello(node.token())
        identity = link.until("identity")
    certificate, name = identity["certificate"].encode(), node_name(node.name)

    assert identity["root"].encode() == root
    assert identity["key"] not in link.first("authority").values()
    assert passes(certificate, root, "sslserver", name, tmp_path)
    assert not passes(certificate, root, "sslclient", name, tmp_path)
    for other in (GATEWAY, CONTROLLER, node_name("another")):
        assert not passes(certificate, root, "sslserver", other, tmp_path)


@pytest.mark.parametrize(
    "mishap", ["a damaged key", pytest.param("a new CA", marks=pytest.mark.slow)]
)
def test_the_certificate_is_replaced_and_the_seal_key_kept(plane, tmp_path, mishap):
    before = data_of(plane)
    if mishap == "a new CA":
        plane.system.delete("secret", "sunaba-link-ca")
    else:
        plane.system.patch("secret", IDENTITY, {"data": {"tls.key": "bm9uZQ=="}})
    eventually(lambda: data_of(plane)["tls.crt"] != before["tls.crt"], "a new certificate")

    after = data_of(plane)
    assert after["seal.key"] == before["seal.key"]
    assert len(after["seal.key"]) == 32
    assert after["ca.crt"] == data_of(plane, "sunaba-link-ca")["tls.crt"]
    for purpose in ("sslserver", "sslclient"):
        assert passes(after["tls.crt"], after["ca.crt"], purpose, GATEWAY, tmp_path)
