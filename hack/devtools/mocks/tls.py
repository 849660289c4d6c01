"""Gives each server name its own certificate: one wildcard would not cover a.b.example.test."""

import re
import ssl
import threading
from pathlib import Path

from devtools import x509
from devtools.mocks import DOMAIN, ORIGIN_ADDRESS, UNTRUSTED_HOST, WRONG_NAME_HOST

OUR_NAME = re.compile(rf"([a-z0-9_-]+\.)+{re.escape(DOMAIN)}")


class Terminator:
    def __init__(self, ca: x509.KeyPair, scratch: Path) -> None:
        self._ca = ca
        self._leaf = x509.KeyPair(scratch / "leaf")
        self._stranger = x509.KeyPair(scratch / "stranger")
        x509.create_ca(self._stranger, "Untrusted test CA")
        self._lock = threading.Lock()
        self._contexts: dict[str, ssl.SSLContext] = {}
        self._names = threading.local()
        self.context = self._create(ca, [DOMAIN, ORIGIN_ADDRESS])
        self.context.sni_callback = self._select

    @property
    def server_name(self) -> str | None:
        """The name that the peer of this thread's connection asked for."""
        return getattr(self._names, "value", None)

    def _select(
        self, connection: ssl.SSLSocket | ssl.SSLObject, name: str | None, _: object
    ) -> None:
        self._names.value = name
        host = (name or "").lower()
        if host == WRONG_NAME_HOST or not OUR_NAME.fullmatch(host):
            return
        with self._lock:
            if host not in self._contexts:
                ca = self._stranger if host == UNTRUSTED_HOST else self._ca
                self._contexts[host] = self._create(ca, [host])
        connection.context = self._contexts[host]

    def _create(self, ca: x509.KeyPair, hosts: list[str]) -> ssl.SSLContext:
        x509.issue(self._leaf, ca, "/CN=Mock origin", hosts)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._leaf.cert, self._leaf.key)
        context.set_alpn_protocols(["http/1.1"])
        return context
