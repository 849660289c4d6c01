/* The kinds of object that our programs work with. */
#pragma once

#include "lib/kube/object.h"

extern const struct kube_resource kube_sandboxes;
extern const struct kube_resource kube_templates;
extern const struct kube_resource kube_pools;
extern const struct kube_resource kube_claims;
extern const struct kube_resource kube_profiles;
extern const struct kube_resource kube_snapshots;
extern const struct kube_resource kube_volume_claims;
extern const struct kube_resource kube_network_policies;
extern const struct kube_resource kube_policies;
extern const struct kube_resource kube_cluster_policies;
extern const struct kube_resource kube_namespaces;
extern const struct kube_resource kube_slices;
extern const struct kube_resource kube_pods;
extern const struct kube_resource kube_services;
extern const struct kube_resource kube_secrets;
extern const struct kube_resource kube_config_maps;
extern const struct kube_resource kube_nodes;
extern const struct kube_resource kube_runtime_classes;
extern const struct kube_resource kube_service_accounts;
