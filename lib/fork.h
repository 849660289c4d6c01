/*
 * What the gateway and the CLI write to snapshot, fork, suspend and resume a Sandbox, and how they
 * read the result. docs/snapshot-api.md says what a fork inherits. No I/O.
 */
#pragma once

#include "lib/kube/object.h"

/* Before a Sandbox's UID, the name of the EgressPolicy that the SDKs show, change and fork. */
#define SDK_POLICY_PREFIX "sdk-"

/*
 * A SandboxSnapshot of a whole Sandbox, which records how to make another like it. Without a name
 * the API server makes one from the Sandbox's. The ttl, such as "15m", may be NULL.
 */
int fork_snapshot_manifest(const json_t *sandbox, const char *name, const char *ttl, json_t **ret,
			   struct error *err);

/*
 * A Sandbox that continues a stored SandboxSnapshot, with no owner and no end. The name may be NULL
 * as above. A snapshot that was written by hand records nothing: that gives ENODATA, unless
 * `source` is the Sandbox that it was taken of.
 */
int fork_manifest(const json_t *snapshot, const json_t *source, const char *name, json_t **ret,
		  struct error *err);

/*
 * A Sandbox's own policies go with it, and what continues it must not be freer for that. So the
 * snapshot's manifest records what they take away: `exclusive` and `deny`. The policy may be NULL.
 */
int fork_record_confinement(json_t *snapshot, const json_t *policy, struct error *err);
/* Adds that to an EgressPolicy's spec. Returns whether the snapshot has any. */
int fork_confine(const json_t *snapshot, json_t *spec, struct error *err);

/* Fails if suspending this pod's Sandbox would lose its memory and files. */
int suspension_check(const json_t *pod, struct error *err);
/* Merge patches, which apply only to that very Sandbox. NULL without memory. */
json_t *suspension_patch(const json_t *sandbox);
json_t *resumption_patch(const json_t *sandbox, int64_t now_ms);
/* Whether it is meant to be suspended, by its operatingMode or by the time. */
bool suspension_is_wanted(const json_t *sandbox, int64_t now_ms);

/* These return 1 once it has happened, 0 while it is under way, or a negative errno. */
int snapshot_outcome(const json_t *snapshot, struct error *err);
int suspension_outcome(const json_t *sandbox, struct error *err);
/* Of a Sandbox that is to run: a new one, a fork, or one that resumes. */
int start_outcome(const json_t *sandbox, struct error *err);
