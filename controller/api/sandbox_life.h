/* When a Sandbox ends, and when its pod is replaced. A pure function of the caches and the time. */
#pragma once

#include "controller/profile/profile.h"

/* Our own conditions. Each is present only while it holds. */
#define CONDITION_EXPIRING "Expiring"
#define CONDITION_OUTDATED "PodOutdated"
#define CONDITION_FAILED "RecentlyFailed"
#define REASON_REPLACING "ReplacingPod"

/* What one of them says. With no reason, it is absent. */
struct life_notice {
	const char *reason;
	char message[640];
};

struct sandbox_life {
	bool suspended, expired;
	bool retrying;	 /* the pod has failed, and another will follow */
	bool replacing;	 /* the pod is to be deleted now, to make way for another */
	int64_t next_ms; /* when any of this next changes by itself, or 0 */
	struct life_notice expiring, outdated, failed;
};

/* The pod may be NULL. Fails for a time that cannot be read, but fills in the rest. */
int sandbox_life(const json_t *sandbox, const json_t *pod, const struct life_terms *terms,
		 const struct settings *settings, int64_t now_ms, struct sandbox_life *life,
		 struct error *err);
