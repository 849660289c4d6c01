/* What the ceilings and the profiles that select a pod come to together. Nothing here does I/O. */
#pragma once

#include "controller/profile/ceilings.h"

/* Either may be NULL. A profile that selects one of them selects both. */
struct subject {
	const json_t *pod, *sandbox;
};

/* Borrows from the cached profiles. */
struct terms {
	struct {
		int64_t value; /* 0 for none */
		const char *source;
	} limits[N_LIMITS];
	int64_t warning_s; /* no longer than the lifetime */
	bool replaces_failed, replaces_outdated;
	bool saves_on_suspend, saves_on_eviction, saves_before_expiry;
	int64_t sleep_s;	  /* 0 for never */
	const json_t *hook_giver; /* the profile whose afterRestore counts */
	bool opens_ports, has_disk_images;
	const json_t *unreadable; /* a profile that has never been valid */
};

bool terms_select(const json_t *profile, struct subject subject);
/* The profiles are a namespace's, by name. */
struct terms terms_merge(const struct ceilings *ceilings, const json_t *profiles,
			 struct subject subject);

/* Of the Sandbox, where the cache keeps them. */
static inline const json_t *terms_pod_labels(const json_t *sandbox)
{
	return json_at(sandbox, "spec", "podTemplate", "metadata", "labels");
}
