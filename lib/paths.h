/* Where Sunaba keeps things on a node. The node pod mounts both roots at these same paths. */
#pragma once

#define STATE_ROOT "/var/lib/sunaba"
#define BIN_DIRECTORY STATE_ROOT "/bin"
#define RUNTIMES_DIRECTORY STATE_ROOT "/runtimes"
#define TEMPLATES_DIRECTORY STATE_ROOT "/templates"
#define IMAGES_DIRECTORY STATE_ROOT "/images"
#define AUDIT_DIRECTORY STATE_ROOT "/audit"
#define PODS_DIRECTORY STATE_ROOT "/pods"
#define SNAPSHOTS_DIRECTORY STATE_ROOT "/snapshots"
#define RESTORES_DIRECTORY STATE_ROOT "/restores"

#define RUN_ROOT "/run/sunaba"
#define NODE_SOCKET RUN_ROOT "/node.sock"
#define SPARES_SOCKET RUN_ROOT "/spares.sock"
#define SHIMS_DIRECTORY RUN_ROOT "/shims"

/* Below the root of the cgroups. */
#define SPARES_CGROUP "/sunaba-spares"

#define SHIM_NAME "containerd-shim-kata-sunaba-v2"
/* The one file in each entry of IMAGES_DIRECTORY. */
#define IMAGE_FILE "image.erofs"
