/* The names that users and other programs see. */
#pragma once

#define SYSTEM_NAMESPACE "sunaba-system"
#define RUNTIME_CLASS "kata-sunaba"

#define LINK_SERVER_NAME "sunaba-controller." SYSTEM_NAMESPACE ".svc"
#define LINK_AUDIENCE "sunaba.dev/controller"
#define LINK_CLIENT "system:serviceaccount:" SYSTEM_NAMESPACE ":sunaba-node"
#define LINK_CA "sunaba-link-ca"
#define EGRESS_CA "sunaba-egress-ca"

#define LABEL_READY "sunaba.dev/ready"
#define LABEL_CREDENTIAL "sunaba.dev/credential"
#define LABEL_SANDBOX_UID "sunaba.dev/sandbox-uid"
#define LABEL_NAME_HASH "agents.x-k8s.io/sandbox-name-hash"
#define LABEL_MANAGED_BY "app.kubernetes.io/managed-by"
#define MANAGER "sunaba-controller"

#define ANNOTATION_HOSTS "sunaba.dev/hosts"
#define ANNOTATION_LABELS "agents.x-k8s.io/propagated-labels"
#define ANNOTATION_ANNOTATIONS "agents.x-k8s.io/propagated-annotations"

/* A label on nodes, and an annotation on pods. */
#define KEY_ACCELERATOR "sunaba.dev/accelerator"

#define SANDBOX_GROUP "agents.x-k8s.io/"
#define SANDBOX_API SANDBOX_GROUP "v1beta1"
