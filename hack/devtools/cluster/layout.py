"""The names, addresses and directories of the test cluster."""

from dataclasses import dataclass
from pathlib import Path

from devtools.paths import CACHE
from devtools.x509 import KeyPair

STATE = CACHE / "cluster"
BIN = STATE / "bin"
CNI_BIN = STATE / "cni"
CONFIG = STATE / "config"
ETCD_DATA = STATE / "etcd"
LOGS = STATE / "logs"
PKI = STATE / "pki"

# Exists only inside the cluster. Holds NAME.pid for each supervised service.
RUN = Path("/run/sunaba-cluster")
# The plan of every pod under the handler kata-sunaba-fixed. A test writes it.
FIXED_PLAN = RUN / "fixed.json"

# Stands for a public root. It outlives the cluster, because a cached image trusts it.
ORIGIN_CA = KeyPair(CACHE / "origin-ca")

PAUSE_IMAGE = "sunaba.test/pause:1"
COREDNS_IMAGE = "sunaba.test/coredns:1"
BUSYBOX_IMAGE = "sunaba.test/busybox:1"
TOOLS_IMAGE = "sunaba.test/tools:1"

PREVIEW_DOMAIN = "preview.example.test"

GATEWAY_ADDRESS = "10.0.0.1"
POD_NETWORK = "10.244.0.0/16"
SERVICE_NETWORK = "10.96.0.0/16"
API_SERVICE_ADDRESS = "10.96.0.1"
DNS_SERVICE_ADDRESS = "10.96.0.10"
STORAGE_PROVISIONER = "sunaba.test/local"


@dataclass(frozen=True)
class Node:
    name: str
    address: str
    pod_network: str
    cgroup_driver: str = "cgroupfs"

    @property
    def disk(self) -> Path:
        """Everything that the node stores: its /var/lib/kubelet is `disk`/var/lib/kubelet."""
        return STATE / "nodes" / self.name

    @property
    def init_file(self) -> Path:
        """Holds "PID START_TIME BOOT_ID" of its process 1. hack/cluster reads it too."""
        return STATE / f"{self.name}.init"

    @property
    def logs(self) -> Path:
        return LOGS if self == NODE else LOGS / self.name


# The control plane shares this node's namespaces, which are the ones that `run` enters.
NODE = Node("node-1", "10.0.0.11", "10.244.1.0/24")
API_SERVER = f"https://{NODE.address}:6443"
# More of its kind, which join on request.
WORKERS = [Node(f"node-{n}", f"10.0.0.{20 + n}", f"10.244.{20 + n}.0/24") for n in range(2, 9)]
# A virtual machine, which joins on request.
KVM_NODE = Node("node-kvm", "10.0.0.12", "10.244.2.0/24", "systemd")


def kubeconfig(user: str, directory: Path = PKI) -> Path:
    return directory / f"{user}.kubeconfig"
