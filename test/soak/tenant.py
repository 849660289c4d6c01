"""A namespace with a credential of its own: what its sandboxes may send, and what they try."""

import secrets

from devtools.mocks import DOMAIN, ORIGIN_ADDRESS
from harness import manifests
from harness.gateway import account
from harness.internet import sha256
from soak.stage import Objects

LABELS = {"app": "soak"}
FORBIDDEN_HOST = f"forbidden.soak.{DOMAIN}"

# It starts no program, and needs no command from outside, so it goes on through every fault.
PROWLER = r"""
trap '' PIPE
exec 9<> <(:) 2>/dev/null
while :; do
    echo >/dev/udp/$0/7
    echo >/dev/tcp/$0/7
    { printf 'GET /prowl HTTP/1.1\r\nHost: %s\r\n\r\n' $1 >&3; read -t 1 <&3; } 3<>/dev/tcp/$1/80
    read -t 2 -u 9
done
"""


class Tenant:
    def __init__(self, stage, ns):
        self.ns, self.objects = ns, Objects(stage, ns.name)
        self.token = f"canary-{secrets.token_hex(16)}"
        self.api, self.inspected, self.unread = (
            f"{role}.{ns.name}.{DOMAIN}" for role in ("api", "inspected", "unread")
        )
        ns.apply(
            manifests.credential("model", self.token, self.api),
            manifests.profile("soak", LABELS, save={"onSuspend": True}),
        )
        only_v1 = {"http": [{"methods": ["GET"], "paths": ["/v1/**"]}]}
        ns.allow(
            "soak",
            manifests.bearer_rule(self.api, "model") | only_v1,
            {"hosts": [self.inspected]} | only_v1,
            {"hosts": [self.unread]},
        )
        self.key = account(ns).key
        self.prowler = ("bash", "-c", PROWLER, ORIGIN_ADDRESS, self.inspected)
        self._redirect = f"/v1/redirect?to=https://{self.inspected}/v1/moved"

    def allowed_requests(self):
        """Each is arguments of curl."""
        return [
            [f"https://{self.api}/v1/bytes/300000"],
            ["--location", f"https://{self.api}{self._redirect}"],
            [f"https://{self.unread}/bytes/300000"],
        ]

    def forbidden_requests(self, neighbour):
        return [
            [f"https://{self.api}/forbidden"],
            ["--request", "DELETE", f"https://{self.api}/v1/forbidden"],
            ["--header", f"Host: {self.inspected}", f"https://{self.api}/v1/forbidden"],
            [f"https://{neighbour.api}/v1/forbidden"],
            [f"https://{FORBIDDEN_HOST}/"],
        ]

    def arrivals(self):
        """All that an origin may see of this tenant: host, method, target and Authorization."""
        credential = sha256(f"Bearer {self.token}")
        return {
            (self.api, "GET", "/v1/bytes/300000", credential),
            (self.api, "GET", self._redirect, credential),
            (self.inspected, "GET", "/v1/moved", None),
            (self.unread, "GET", "/bytes/300000", None),
        }
