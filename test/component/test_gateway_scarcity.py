"""One of the gateway's allocations fails: that request may fail, closed, and the next succeeds.

The calls that reach a sandbox are in test/e2e/test_sandbox_scarcity.py.
"""

import contextlib
import http.client
import json
import secrets
import ssl
import subprocess
import time

import pytest

from devtools.cluster.inner import pki
from devtools.plane.plane import ADDRESS, API_PORT
from harness import eventually, manifests
from harness.gateway import PROGRAM, account, sandbox_id
from harness.lines import secret_files
from harness.scarce_caller import Caller
from harness.scarcity import Scarcity

IDENTITY = "sunaba-gateway-identity"
RECORD = json.dumps({"version": 1, "autoPause": True, "metadata": {"kind": "scarce"}})
PORT = 8443
HOUR = 3600


class Gateway:
    """In the control plane's network, with its service account's rights."""

    def __init__(self, stack, plane, home, wrapper):
        eventually(lambda: plane.system.get("secret", IDENTITY), "the gateway's identity")
        identity = secret_files(plane.system, IDENTITY, home / "identity")
        user = {"token": plane.token(plane.system.name, PROGRAM.name)}
        server = f"https://{ADDRESS}:{API_PORT}"
        kubeconfig = pki.write_kubeconfig(PROGRAM.name, user, plane.directory, server)
        flags = [f"--kubeconfig={kubeconfig}", f"--identity={identity}", f"--port={PORT}"]
        command = plane.command(*wrapper, PROGRAM, *flags, "--requests-per-second=10000")
        with (home / "log").open("w") as log:
            self.process = stack.enter_context(subprocess.Popen(command, stderr=log))
        stack.callback(self.process.kill)
        self.plane, self.context = plane, ssl.create_default_context(cafile=identity / "ca.crt")

        def serves():
            assert "serves on port" in (home / "log").read_text()
            return True

        eventually(serves, "the gateway", pause=0.05)

    def http(self, host):
        connection = http.client.HTTPConnection(host)
        name = f"{PROGRAM.name}.{self.plane.system.name}.svc"
        connection.sock = self.context.wrap_socket(self.plane.dial(PORT), server_hostname=name)
        return connection


def handshake(caller):
    caller.close()
    return caller.ask("GET", "/healthz")[0] == 204


def stranger(caller):
    """Just after the owner, of whom something may be left in memory."""
    caller.ask("GET", "/v2/sandboxes")
    time.sleep(0.05)  # for the limit on unknown credentials
    status, _ = caller.ask("GET", "/v2/sandboxes", **{"X-API-KEY": secrets.token_hex(8)})
    assert status != 200
    return status == 401


def listing(caller):
    status, body = caller.ask("GET", "/v2/sandboxes?metadata=kind%3Dscarce")
    assert status != 200 or [each["sandboxID"] for each in json.loads(body)] == [caller.id]
    return status == 200


def info(caller):
    status, body = caller.ask("GET", f"/sandboxes/{caller.id}")
    assert status != 200 or json.loads(body)["lifecycle"]["onTimeout"] == "pause"
    return status == 200


def timeout(caller):
    """Without a time to suspend, only its record says that the sandbox is to pause."""
    status, _ = caller.ask("POST", f"/sandboxes/{caller.id}/timeout", {"timeout": HOUR})
    unarmed = {"metadata": {"annotations": {"sunaba.dev/suspend-at": None}}}
    caller.namespace.patch("sandbox", "box", unarmed)
    return status == 204


def create(caller):
    """Of no pool, so it makes a claim, waits, deletes it and looks for a snapshot, with no VM."""
    status, body = caller.ask("POST", "/v2/sandboxes", {"templateID": "absent", "timeout": 10})
    assert status != 201
    return status == 404 and b"was not found" in body


def network(caller):
    host, path = "api.example.test", f"/sandboxes/{caller.id}"
    rules = {host: [{"transform": {"headers": {"X-Key": secrets.token_hex(8)}}}]}
    wanted = {"allowOut": [host], "denyOut": ["0.0.0.0/0"]}
    if caller.ask("PUT", f"{path}/network", wanted | {"rules": rules})[0] != 204:
        return False
    status, body = caller.ask("GET", path)
    assert status != 200 or wanted.items() <= json.loads(body)["network"].items()
    return True


@pytest.fixture
def sweep(plane, plane_ns, tmp_path):
    manifest = manifests.sandbox("box")
    manifest["metadata"]["annotations"] = {"sunaba.dev/sdk": RECORD}
    identity = sandbox_id(plane_ns.create(manifest))
    with contextlib.ExitStack() as stack:
        scarcity = stack.enter_context(Scarcity(PROGRAM.name))
        gateway = Gateway(stack, plane, tmp_path, scarcity.wrapper)
        caller = Caller(gateway, account(plane_ns).key, identity)
        caller.namespace = plane_ns

        def run(call, sample):
            outcomes = caller.sweep(scarcity, call, sample)
            # That would be the end of a sandbox that was to pause.
            assert "shutdownTime" not in plane_ns.get("sandbox", "box")["spec"]
            return outcomes

        yield run


def test_some_allocations_fail(sweep):
    for call in (stranger, listing, timeout):
        assert False in sweep(call, 12)


@pytest.mark.slow
@pytest.mark.parametrize("call", [handshake, stranger, listing, info, timeout, create, network])
def test_each_allocation_fails(sweep, call):
    assert False in sweep(call, None)
