#include "lib/kube/kinds.h"

#include "lib/names.h"

const struct kube_resource kube_sandboxes = { SANDBOX_API, "Sandbox", "sandboxes" };
const struct kube_resource kube_templates = { EXTENSIONS_API, "SandboxTemplate",
					      "sandboxtemplates" };
const struct kube_resource kube_pools = { EXTENSIONS_API, "SandboxWarmPool", "sandboxwarmpools" };
const struct kube_resource kube_claims = { EXTENSIONS_API, "SandboxClaim", "sandboxclaims" };
const struct kube_resource kube_profiles = { SUNABA_API, "SandboxProfile", "sandboxprofiles" };
const struct kube_resource kube_snapshots = { SUNABA_API, "SandboxSnapshot", "sandboxsnapshots" };
const struct kube_resource kube_volume_claims = { "v1", "PersistentVolumeClaim",
						  "persistentvolumeclaims" };
const struct kube_resource kube_network_policies = { "networking.k8s.io/v1", "NetworkPolicy",
						     "networkpolicies" };
const struct kube_resource kube_policies = { SUNABA_API, "EgressPolicy", "egresspolicies" };
const struct kube_resource kube_cluster_policies = { SUNABA_API, "ClusterEgressPolicy",
						     "clusteregresspolicies" };
const struct kube_resource kube_namespaces = { "v1", "Namespace", "namespaces" };
const struct kube_resource kube_slices = { "discovery.k8s.io/v1", "EndpointSlice",
					   "endpointslices" };
const struct kube_resource kube_pods = { "v1", "Pod", "pods" };
const struct kube_resource kube_services = { "v1", "Service", "services" };
const struct kube_resource kube_secrets = { "v1", "Secret", "secrets" };
const struct kube_resource kube_config_maps = { "v1", "ConfigMap", "configmaps" };
const struct kube_resource kube_nodes = { "v1", "Node", "nodes" };
const struct kube_resource kube_runtime_classes = { "node.k8s.io/v1", "RuntimeClass",
						    "runtimeclasses" };
const struct kube_resource kube_service_accounts = { "v1", "ServiceAccount", "serviceaccounts" };
