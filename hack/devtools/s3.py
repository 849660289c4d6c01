"""A real S3 server, SeaweedFS, with one account and one bucket, and a client for its raw objects.

Run it only in a network namespace with no route out: it also listens on ports that ask no one for
a password. Its caller starts `command`, in whichever namespace that is.
"""

import hashlib
import hmac
import http.client
import json
import secrets
import socket
import time
from pathlib import Path
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from devtools import x509
from devtools.process import Failure, wait_for

BUCKET = "sunaba"
REGION = "us-east-1"
PORT = 8333
TLS_PORT = 8334

# Its parts find each other by fixed names in /tmp, so each server gets its directory there.
LAUNCH = """
exec 3<"$0" &>>"$1/log"
mount --no-mtab --bind "$1" /tmp
cd /tmp
exec -a weed /proc/self/fd/3 server "${@:2}"
"""


def new_key() -> str:
    return secrets.token_hex(32)


class Server:
    """All that it has is in `directory`, so another process can make this object again."""

    def __init__(self, directory: Path, host: str, address: str) -> None:
        self.directory, self.host, self.address = directory, host, address
        self.log = directory / "log"
        self._ca, self._pair = x509.KeyPair(directory / "ca"), x509.KeyPair(directory / "server")
        self._accounts = directory / "accounts.json"
        self._socket = directory / "s3.sock"
        if not self._accounts.exists():
            self._create()
        (self._account,) = json.loads(self._accounts.read_text())["identities"][0]["credentials"]

    def _create(self) -> None:
        (self.directory / "data").mkdir(parents=True, exist_ok=True)
        x509.create_ca(self._ca, "The bucket's own CA")
        x509.issue(self._pair, self._ca, "/CN=bucket", [self.host, f"{BUCKET}.{self.host}"])
        credentials = {"accessKey": "sunaba", "secretKey": f"{secrets.token_hex(16)}/+:"}
        identity = {"name": "owner", "credentials": [credentials], "actions": ["Admin"]}
        self._accounts.write_text(json.dumps({"identities": [identity]}))

    def command(self, program: Path) -> list[str]:
        flags = {
            "dir": "/tmp/data",
            "ip": "127.0.0.1",
            "master.telemetry": "false",
            "master.electionTimeout": "500ms",
            "master.heartbeatInterval": "100ms",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 64,
            "s3": "true",
            "s3.config": self._accounts.name,
            "s3.domainName": self.host,
            "s3.ip.bind": self.address,
            "s3.localSocket": self._socket.name,
            "s3.port": PORT,
            "s3.port.https": TLS_PORT,
            "s3.port.iceberg": 0,
            "s3.cert.file": self._pair.cert.name,
            "s3.key.file": self._pair.key.name,
        }
        options = [f"-{name}={value}" for name, value in flags.items()]
        return [
            "unshare",
            "--mount",
            "bash",
            "-ec",
            LAUNCH,
            str(program),
            str(self.directory),
            *options,
        ]

    def settings(self) -> dict[str, str]:
        """The Secret that leads here, but for its `keys`."""
        return {
            "endpoint": f"https://{self.host}:{TLS_PORT}",
            "bucket": BUCKET,
            "access-key-id": self._account["accessKey"],
            "secret-access-key": self._account["secretKey"],
            "ca.crt": self._ca.cert.read_text(),
        }

    def wait_until_ready(self) -> None:
        """In its first 20 seconds or so, the server holds back any further write."""

        def stores() -> bool:
            self._request("PUT", "", also=409)
            self.write("ready", bytes(4096))
            self.delete("ready")
            return True

        wait_for(f"SeaweedFS, whose log is {self.log}", stores, timeout=120)

    def read(self, name: str) -> bytes:
        return self._request("GET", name)

    def write(self, name: str, data: bytes) -> None:
        self._request("PUT", name, body=data)

    def delete(self, name: str) -> None:
        self._request("DELETE", name)

    def names(self, prefix: str = "") -> list[str]:
        found: list[str] = []
        query = {"list-type": "2", "prefix": prefix}
        while True:
            page = ElementTree.fromstring(self._request("GET", "", query))
            found += [key.text or "" for key in page.iterfind("{*}Contents/{*}Key")]
            if page.findtext("{*}IsTruncated") != "true":
                return sorted(found)
            query["continuation-token"] = page.findtext("{*}NextContinuationToken", "")

    def _request(
        self,
        method: str,
        name: str,
        query: dict[str, str] | None = None,
        body: bytes = b"",
        also: int = 200,
    ) -> bytes:
        path = quote(f"/{BUCKET}/{name}" if name else f"/{BUCKET}")
        arguments = urlencode(sorted((query or {}).items()), quote_via=quote)
        connection = http.client.HTTPConnection(self.host)
        try:
            with socket.socket(socket.AF_UNIX) as connection.sock:
                connection.sock.settimeout(60)
                connection.sock.connect(str(self._socket))
                headers = self._sign(method, path, arguments, body)
                connection.request(method, f"{path}?{arguments}", body, headers)
                response = connection.getresponse()
                answer = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise Failure(f"{method} {path}: {error}") from error
        if response.status >= 300 and response.status != also:
            raise Failure(f"{method} {path}: {response.status} {answer[:300]!r}")
        return answer

    def _sign(self, method: str, path: str, arguments: str, body: bytes) -> dict[str, str]:
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        payload = hashlib.sha256(body).hexdigest()
        headers = {"host": self.host, "x-amz-content-sha256": payload, "x-amz-date": now}
        lines, signed = "".join(f"{k}:{v}\n" for k, v in headers.items()), ";".join(headers)
        request = "\n".join([method, path, arguments, lines, signed, payload])
        scope = f"{now[:8]}/{REGION}/s3/aws4_request"
        text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
        key = f"AWS4{self._account['secretKey']}".encode()
        for step in (*scope.split("/"), text):
            key = hmac.digest(key, step.encode(), "sha256")
        credential = f"Credential={self._account['accessKey']}/{scope}"
        fields = f"{credential}, SignedHeaders={signed}, Signature={key.hex()}"
        return {**headers, "authorization": f"AWS4-HMAC-SHA256 {fields}"}
