"""What the mock resolver and origins saw. Their logs last as long as the cluster, so filter them:
by `client`, which is the pod's address, or by a host name that only one test uses.
"""

import hashlib
import json

from devtools.cluster import site as sites
from devtools.cluster.layout import LOGS
from harness.commands import matching


def sha256(data):
    """As /digest and the origins' log report it."""
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()


class Internet:
    resolving = staticmethod(sites.resolving)
    site = staticmethod(sites.of)

    def queries(self, **fields):
        return _read("resolver.jsonl", fields)

    def connections(self, **fields):
        return _read("origins.jsonl", {"kind": "connect", **fields})

    def requests(self, **fields):
        return _read("origins.jsonl", {"kind": "request", **fields})

    def datagrams(self, **fields):
        return _read("origins.jsonl", {"kind": "datagram", **fields})

    @property
    def namespace(self):
        return sites.internet_namespace()


def _read(name, fields):
    *complete_lines, _ = (LOGS / name).read_text().split("\n")
    return matching(map(json.loads, complete_lines), fields)
