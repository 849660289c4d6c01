"""What makes the bare cluster usable: DNS and a default StorageClass."""

from pathlib import Path
from string import Template

from devtools.cluster import client, layout
from devtools.process import run, wait_for

MANIFEST = Path(__file__).with_name("addons.yaml")


def install() -> None:
    wait_for("the API server", lambda: client.kubectl("get", "--raw=/readyz"), timeout=120)
    manifest = Template(MANIFEST.read_text()).substitute(vars(layout))
    client.kubectl("apply", "--filename=-", stdin=manifest)


def wait_until_ready() -> None:
    def node_ready() -> bool:
        return client.has_condition(client.get("node", layout.NODE.name), "Ready")

    def dns_answers() -> str:
        """Asks through the Service, which proves kube-proxy and the pod network as well."""
        name = "kubernetes.default.svc.cluster.local"
        lookup = ("busybox", "nslookup", "-type=a", "-timeout=1", "-retry=1")
        return run(*client.RUN, *lookup, name, layout.DNS_SERVICE_ADDRESS)

    wait_for("the node to be Ready", node_ready, timeout=120, pause=0.5)
    wait_for("cluster DNS", dns_answers, timeout=120)
    wait_for("the default service account", lambda: client.get("sa", "default"), timeout=60)
