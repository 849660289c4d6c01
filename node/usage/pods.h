/* Counts what the pods on this node use, from when one has a shim and a plan until its VM ends. */
#pragma once

#include "node/usage/sensor.h"

/* Zeroed but for the first two, it has none. */
struct metered_pods {
	struct book *book;
	struct sensor_paths paths;
	struct metered_pod *by_uid;
};

/* The wall clock dates rows. The monotonic one measures them, whatever is done to the other. */
struct moment {
	int64_t wall_ms, monotonic_ms;
};

/* A pod that has a stale tally for the same tap continues it. Fails only without memory. */
int pods_attach(struct metered_pods *pods, const char *uid, unsigned tap, int tap_netns,
		struct moment now);
void pods_detach(struct metered_pods *pods, const char *uid, unsigned tap, struct moment now);
/* Begins to count an attached pod, or follows a change of its plan's "usage". */
void pods_take_plan(struct metered_pods *pods, const json_t *plan, struct moment now);

/* For each second. Idle pods are read less often, unless `all` is set. */
void pods_sample(struct metered_pods *pods, bool all, struct moment now);
/* Gives up the stale tallies of pods, whose VMs had ended by that time. */
void pods_abandon_stale(struct metered_pods *pods, int64_t latest_ms);
/* Leaves the tallies open, for the next daemon. */
void pods_done(struct metered_pods *pods);
