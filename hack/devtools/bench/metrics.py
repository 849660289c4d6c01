"""What the node daemon and kubelet say of themselves."""

import re

from devtools.cluster import install, layout
from devtools.plane.api import Api
from devtools.process import Failure

DAEMONS = f"/api/v1/namespaces/{install.NAMESPACE}/pods"
NODE_DAEMON = (
    "labelSelector=app.kubernetes.io/name=sunaba-node"
    f"&fieldSelector=spec.nodeName={layout.NODE.name},status.phase=Running"
)


def _value(api: Api, path: str, series: str) -> float:
    page = api.call("GET", f"{path}/proxy/metrics", accept="text/plain").decode()
    if not (found := re.search(rf"^{re.escape(series)} (\S+)$", page, re.MULTILINE)):
        raise Failure(f"{path} has no metric {series}")
    return float(found[1])


def spares(api: Api, state: str) -> int:
    """How many are "ready", or "preparing"."""
    if not (running := api.call("GET", f"{DAEMONS}?{NODE_DAEMON}")["items"]):
        raise Failure("the node daemon does not run")
    path = f"{DAEMONS}/{running[0]['metadata']['name']}:9464"
    return int(_value(api, path, f'sunaba_node_spare_vms{{state="{state}"}}'))


def last_relist(api: Api) -> float:
    """When kubelet last began to list its containers, in seconds since it first did."""
    node = f"/api/v1/nodes/{layout.NODE.name}"
    return _value(api, node, "kubelet_pleg_relist_interval_seconds_sum")
