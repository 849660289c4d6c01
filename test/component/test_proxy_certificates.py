"""The certificates that the proxy shows to guests, and those that it takes from upstreams."""

import subprocess

import pytest

from component.proxy_rig import P256, eventually
from component.proxy_terms import API, get, keyed, reply


def test_a_leaf_carries_its_issuers_chain_and_follows_a_new_issuer(proxy, net):
    box = proxy.attach([keyed()])

    def leaf():
        return box.tls(API).getpeercert()

    first = leaf()
    assert leaf() == first
    assert first["issuer"] == ((("commonName", "node"),),)

    net.make_certificate("company", issuer="guest")
    net.make_certificate("rotated", issuer="company", days=1)
    chain = net.pem("rotated.crt") + net.pem("company.crt")
    said = proxy.call("authority", certificate=chain, key=net.pem("rotated.key"))
    assert "error" not in said
    second = leaf()
    assert second["issuer"] == ((("commonName", "rotated"),),)
    end = subprocess.check_output(["openssl", "x509", "-noout", "-enddate"], input=chain, text=True)
    assert end == f"notAfter={second['notAfter']}\n"

    broken = chain.replace("\n-----END", "!\n-----END").replace("!", "", 1)
    said = proxy.call("authority", certificate=broken, key=net.pem("rotated.key"))
    assert "read the node's certificate authority" in said["error"]


@pytest.mark.parametrize(
    ("key", "tls12_ciphers"),
    [
        ("ec -pkeyopt ec_paramgen_curve:P-384", None),
        ("ed25519", None),
        ("rsa-pss", None),
        ("rsa", "ECDHE-RSA-CHACHA20-POLY1305"),
        ("rsa", "AES128-SHA"),
        (P256, "ECDHE-ECDSA-AES256-SHA384"),
    ],
)
def test_an_upstream_may_have_any_key_and_cipher(proxy, net, key, tls12_ciphers):
    net.make_certificate("middle", "internet", key=key)
    net.make_certificate("odd", "middle", API, key=key)
    (net.directory / "odd.crt").write_text(net.pem("odd.crt") + net.pem("middle.crt"))
    net.certificate, net.tls12_ciphers = "odd", tls12_ciphers
    assert proxy.attach([keyed()]).fetch(get()).body == b"ok"


def test_an_upstream_is_told_of_the_close(proxy, net):
    def script(peer, _):
        peer.suppress_ragged_eofs = False
        peer.sendall(reply(b"ok"))
        ends.append(peer.recv(1))
        return True

    ends, net.script = [], script
    assert proxy.attach([keyed()]).fetch(get()).body == b"ok"
    assert eventually(lambda: ends or net.errors) == [b""]
