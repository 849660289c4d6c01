"""The cluster's CA, and the identities that it issues."""

import json
import ssl
from pathlib import Path

from devtools import x509
from devtools.cluster import layout

CA = x509.KeyPair(layout.PKI / "ca")


def create_ca() -> None:
    x509.create_ca(CA, "Sunaba test cluster")


def issue(name: str, subject: str, *hosts: str) -> x509.KeyPair:
    pair = x509.KeyPair(layout.PKI / name)
    x509.issue(pair, CA, subject, hosts)
    return pair


def issue_kubeconfig(name: str, subject: str) -> Path:
    pair = issue(name, subject)
    cluster = {"server": layout.API_SERVER, "certificate-authority": str(CA.cert)}
    user = {"client-certificate": str(pair.cert), "client-key": str(pair.key)}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "sunaba", "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": "sunaba", "context": {"cluster": "sunaba", "user": name}}],
        "current-context": "sunaba",
    }
    layout.kubeconfig(name).write_text(json.dumps(config, indent=2))
    return layout.kubeconfig(name)


def admin_context() -> ssl.SSLContext:
    admin = x509.KeyPair(layout.PKI / "admin")
    context = ssl.create_default_context(cafile=CA.cert)
    context.load_cert_chain(admin.cert, admin.key)
    return context
