"""Certificates for tests, made by the openssl command and valid under strict verification."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

from devtools.process import Arg, run


@dataclass(frozen=True)
class KeyPair:
    """A certificate and its key, in the files `stem`.crt and `stem`.key."""

    stem: Path

    @property
    def cert(self) -> Path:
        return Path(f"{self.stem}.crt")

    @property
    def key(self) -> Path:
        return Path(f"{self.stem}.key")


def create_ca(pair: KeyPair, name: str) -> None:
    extensions = ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign,cRLSign"]
    _create(pair, f"/CN={name}", extensions, [])


def issue(
    pair: KeyPair, ca: KeyPair, subject: str, hosts: Sequence[str] = (), client: bool = False
) -> None:
    """Issues a server certificate for `hosts`, or a client's if there are none or if asked."""
    extensions = [
        "basicConstraints=critical,CA:FALSE",
        "keyUsage=critical,digitalSignature",
        f"extendedKeyUsage={'serverAuth' if hosts and not client else 'clientAuth'}",
        "authorityKeyIdentifier=keyid",
    ]
    if hosts:
        extensions.append("subjectAltName=" + ",".join(map(_alt_name, hosts)))
    _create(pair, subject, extensions, ["-CA", ca.cert, "-CAkey", ca.key])


def _alt_name(host: str) -> str:
    try:
        return f"IP:{ip_address(host)}"
    except ValueError:
        return f"DNS:{host}"


def _create(pair: KeyPair, subject: str, extensions: list[str], signer: list[Arg]) -> None:
    options = {
        "config": "/dev/null",
        "newkey": "ec",
        "pkeyopt": "ec_paramgen_curve:P-256",
        "days": 3650,
        "set_serial": secrets.randbits(63) + 1,
        "subj": subject,
        "keyout": pair.key,
        "out": pair.cert,
    }
    argv = [word for name, value in options.items() for word in (f"-{name}", str(value))]
    for extension in ["subjectKeyIdentifier=hash", *extensions]:
        argv += ["-addext", extension]
    run("openssl", "req", "-x509", "-noenc", *argv, *signer)
