/* What the daemon and its jobs know of this node. */
#pragma once

#include "lib/json.h"

struct snapshot_settings {
	const char *snapshots, *restores, *runtimes; /* directories */
	const char *bucket;			     /* the directory of its settings */
	const char *cgroup_mount;		     /* without it, jobs stay in our cgroup */
	const char *accelerator, *cpu;
	const char *retired; /* runtime ids or their beginnings, with commas between */
	unsigned reserve_mib, reserve_percent; /* the larger stays free on the disk */

	/* The rest is the daemon's alone. */

	/* How long a capture waits for its shim, and a stopped VM for a failing upload. */
	unsigned patience_ms;
	/* Takes the body, and drops it while there is no link. */
	void (*send)(const char *type, json_t *body);
	void (*status_changed)(void);
};

extern struct snapshot_settings snapshot_settings;

json_t *settings_pack(void);
/* The strings stay the argument's. */
int settings_unpack(const json_t *packed, struct error *err);
bool settings_have_bucket(void);
