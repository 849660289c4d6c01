/* A snapshot is a directory of regular files. docs/snapshot-format.md describes each. */
#pragma once

#define SNAPSHOT_VERSION 1

/* The node's list of the other files, with their digests. It is written last. */
#define SNAPSHOT_MANIFEST "snapshot.json"

/* The shim writes the rest. All but the first two are sparse. */
#define SNAPSHOT_RECORD "vm.json"
#define SNAPSHOT_STATE "state"
#define SNAPSHOT_MEMORY "memory"
#define SNAPSHOT_DISK "disk"
/* These are followed by a LUN. An image is a hard link to a file that never changes. */
#define SNAPSHOT_IMAGE_PREFIX "image-"
#define SNAPSHOT_VOLUME_PREFIX "volume-"

/* The largest manifest, and the largest record. */
#define SNAPSHOT_MAX_JSON (4 << 20)
