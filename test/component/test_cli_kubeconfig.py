"""How the command finds and enters a cluster, with the files and plugins that people have."""

import base64
import contextlib
import json
import os
import pty
import select
import socket
import ssl
import subprocess

import pytest

from component.cli_rig import Rig
from devtools import x509
from devtools.paths import BUILD

NAME = "api.localhost"
POOLS = {"items": [{"metadata": {"name": "pool"}}]}


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pki")
    ca, server, named, client = (x509.KeyPair(directory / name) for name in "abcd")
    x509.create_ca(ca, "Test CA")
    x509.issue(server, ca, "/CN=server", ["127.0.0.1"])
    x509.issue(named, ca, "/CN=named", [NAME])
    x509.issue(client, ca, "/CN=me")
    return ca, server, named, client


@pytest.fixture
def rig(pki, tmp_path):
    with contextlib.ExitStack() as stack:
        rig = Rig(stack, tmp_path, *pki[:2])
        rig.api.answer = lambda *_: (200, {}, POOLS)
        yield rig


def configure(rig, user=None, **cluster):
    section = rig.kubeconfig["clusters"][0]["cluster"]
    section |= {key.replace("_", "-"): value for key, value in cluster.items()}
    if user is not None:
        rig.kubeconfig["users"][0]["user"] = user
    rig.put(".kube/config", rig.kubeconfig)


def ls(rig, *flags, fails_with=None, **variables):
    __tracebackhide__ = True
    with rig.start(*flags, "ls", "pools", "-oname", **variables) as process:
        out, errors = process.communicate(timeout=60)
    assert (process.returncode, out) == ((1, "") if fails_with else (0, "pool\n")), errors
    assert (fails_with or "") in errors


def plugin(rig, script, **fields):
    return {"exec": {"command": str(rig.put("bin/login", script)), **fields}}


CLEAN = """\
# Anchors, as a script writes them for many contexts.
x-cluster: &cluster {server: URL, certificate-authority: CA}
apiVersion: v1
kind: Config
current-context: "2024"
contexts:
  - {name: 2024, context: {cluster: no, user: me, namespace: 0644}}
clusters:
  - name: no
    cluster:
      <<: *cluster
      insecure-skip-tls-verify: false
users:
  - name: me
    user:
      token: 12e3  # café
"""
SAVED = {
    "clean": lambda text: text.encode(),
    "Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "joined": lambda text: ("---\n" + text.replace("users:", "---\n\ufeffusers:")).encode(),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(rig, how):
    text = CLEAN.replace("URL", rig.api.url).replace(": CA", f": {rig.ca.cert}")
    (rig.home / ".kube/config").write_bytes(SAVED[how](text))
    ls(rig)
    [request] = rig.api.requests
    assert request.authorization == "Bearer 12e3" and "/namespaces/0644/" in request.path


def test_the_first_file_to_say_something_wins(rig):
    (rig.home / "token").write_text(" from-a-file\r\n")
    user = {"name": "test", "user": {"tokenFile": "token"}}
    first = rig.put("first", {"current-context": "", "users": [user]})
    last = rig.put("last", {"current-context": "absent"})
    ls(rig, "-n", "team", KUBECONFIG=f":{first}:{rig.home}/.kube/config:{last}")
    [request] = rig.api.requests
    assert request.authorization == "Bearer from-a-file" and "/team/" in request.path


def test_a_mistake_is_named_before_anything_is_sent(rig):
    ls(rig, KUBECONFIG="absent", fails_with="found no kubeconfig: set KUBECONFIG")
    ls(rig, "--kubeconfig=absent", fails_with="open absent: No such file")
    ls(rig, KUBECONFIG=rig.put("pod", {"kind": "Pod"}), fails_with="is no kubeconfig")
    lonely = rig.put("lonely", rig.kubeconfig | {"users": []})
    ls(rig, KUBECONFIG=lonely, fails_with='needs the user "test"')
    for field, value in {"as": "somebody", "as-uid": "7", "as-groups": ["readers"]}.items():
        configure(rig, {"token": "mine", field: value})
        ls(rig, fails_with=f'"{field}" is not supported')
    assert rig.api.requests == []


def test_a_certificate_is_checked_unless_the_file_says_not_to(rig):
    configure(rig, insecure_skip_tls_verify=True)
    ls(rig, fails_with="remove one")
    configure(rig, insecure_skip_tls_verify=False, certificate_authority="")
    ls(rig, fails_with="check the kubeconfig's certificate-authority")
    assert rig.api.requests == []
    configure(rig, insecure_skip_tls_verify=True)
    ls(rig)


def test_tls_server_name_is_what_the_certificate_must_have(rig, pki):
    hosts = []
    rig.keys = pki[2]
    api = rig.serve(lambda _, handler: hosts.append(handler.headers["Host"]) or (200, {}, POOLS))
    configure(rig, server=api.url)
    ls(rig, fails_with="tls-server-name")
    configure(rig, tls_server_name="other.localhost")
    ls(rig, fails_with="tls-server-name")
    configure(rig, tls_server_name=NAME)
    ls(rig)
    assert hosts == [api.address]
    api.answer = rig._answer
    rig.export("-o", "box.tar")


def test_a_proxy_comes_from_the_file_or_the_environment(rig, pki):
    rig.keys = pki[2]
    api = rig.serve(lambda *_: (200, {}, POOLS))
    proxy, tunnels = rig.serve(None, tls=False), []

    class Tunnel(proxy.RequestHandlerClass):
        def do_CONNECT(self):
            tunnels.append(self.path)
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            self.close_connection = True
            with socket.create_connection(api.server_address) as far, contextlib.suppress(OSError):
                other = {far: self.connection, self.connection: far}
                while data := (near := select.select(other, [], [])[0][0]).recv(65536):
                    other[near].sendall(data)

    proxy.RequestHandlerClass = Tunnel
    ls(rig, HTTPS_PROXY=proxy.url)
    configure(rig, server=f"https://{NAME}:{api.server_port}")
    ls(rig, HTTPS_PROXY=proxy.url, NO_PROXY=NAME)
    assert tunnels == []
    ls(rig, HTTPS_PROXY=proxy.url)
    configure(rig, proxy_url=proxy.url)
    ls(rig, NO_PROXY=NAME)
    assert tunnels == [f"{NAME}:{api.server_port}"] * 2
    api.answer = rig._answer
    rig.export("-o", "box.tar")
    assert len(tunnels) == len(api.requests) - 1


def test_a_certificate_can_be_a_file_inline_or_a_plugins(rig, pki):
    client = pki[3]
    rig.api.socket.context.load_verify_locations(rig.ca.cert)
    rig.api.socket.context.verify_mode = ssl.CERT_REQUIRED
    pems = {"certificate": client.cert.read_text(), "key": client.key.read_text()}
    answer = rig.put("answer", {"status": {f"client{k.title()}Data": v for k, v in pems.items()}})
    ls(rig, fails_with="reach https://")
    for user in (
        {"client-certificate": str(client.cert), "client-key": str(client.key)},
        {f"client-{k}-data": base64.b64encode(v.encode()).decode() for k, v in pems.items()},
        plugin(rig, f"cat {answer}"),
    ):
        configure(rig, user)
        ls(rig)


COUNTS = """echo >>$HOME/runs; printf '{"status": {"token": "%s"EXTRA}}' $(wc -l <$HOME/runs)"""


def tokens_for_three_pages(rig, refused=None):
    def answer(request, _):
        page = int(request.fields.get("continue", [1])[0])
        if (page, request.authorization) == refused:
            return 401, {}, None
        return 200, {}, POOLS if page == 3 else {"metadata": {"continue": str(page + 1)}}

    rig.api.answer = answer
    ls(rig)
    return [int(request.authorization.split()[1]) for request in rig.api.requests]


def test_a_plugins_credential_serves_until_it_is_refused(rig):
    lasting = ', "expirationTimestamp": "2999-01-01T00:00:00Z"'
    configure(rig, plugin(rig, COUNTS.replace("EXTRA", lasting)))
    assert tokens_for_three_pages(rig, refused=(2, "Bearer 1")) == [1, 1, 2, 2]


def test_a_plugins_credential_is_renewed_when_it_expires(rig):
    expired = ', "expirationTimestamp": "2020-01-01T00:00:00Z"'
    configure(rig, plugin(rig, COUNTS.replace("EXTRA", expired)))
    assert len(set(tokens_for_three_pages(rig))) == 3


def test_a_plugin_can_ask_only_on_a_terminal(rig):
    script = """echo $KUBERNETES_EXEC_INFO >$HOME/info; read code
                echo '{"status": {"token": "code-'$code'"}}'"""

    def log_in(stdin):
        command = [BUILD / "bin/sunaba", "ls", "pools"]
        subprocess.run(command, env={"HOME": rig.home}, stdin=stdin, check=True, timeout=60)
        return rig.api.requests[-1].authorization, json.loads((rig.home / "info").read_text())

    configure(rig, plugin(rig, script, provideClusterInfo=True))
    with (rig.home / ".kube/config").open() as not_for_the_plugin:
        token, info = log_in(not_for_the_plugin)
    assert token == "Bearer code-" and not info["spec"]["interactive"]
    ca = base64.b64decode(info["spec"]["cluster"]["certificate-authority-data"])
    assert ca == rig.ca.cert.read_bytes()

    keyboard, terminal = pty.openpty()
    for each in keyboard, terminal:
        rig.stack.callback(os.close, each)
    os.write(keyboard, b"1234\n")
    token, info = log_in(terminal)
    assert token == "Bearer code-1234" and info["spec"]["interactive"]


def test_a_plugin_that_fails_says_what_to_do(rig):
    configure(rig, {"exec": {"command": "absent", "installHint": "Get it from IT"}})
    ls(rig, fails_with="absent cannot be run: Get it from IT")
    configure(rig, plugin(rig, "exit 3"))
    ls(rig, fails_with="failed with status 3: log in again")
    for half in ("clientKeyData", "clientCertificateData"):
        configure(rig, plugin(rig, COUNTS.replace("EXTRA", f', "{half}": "PEM"')))
        ls(rig, fails_with="printed only one of a certificate and its key")
    (rig.home / "runs").unlink()
    configure(rig, plugin(rig, COUNTS.replace("EXTRA", "")))
    rig.api.answer = lambda *_: (401, {}, None)
    ls(rig, fails_with="refused your credentials: log in again")
    assert len(rig.api.requests) == 2
