/*
 * Saves a Sandbox's pod before it goes. A save is a SandboxSnapshot with spec.save, and all that is
 * known of it is in that object, so a new leader carries on from any step.
 */
#pragma once

#include "controller/api/sandbox_life.h"

#define REASON_SAVING "Saving"
#define REASON_SAVE_FAILED "SaveFailed"

/* Borrows from the caches. */
struct sandbox_saves {
	const char *wanted;	/* the spec.save.reason for which its pod is to be saved, or NULL */
	const json_t *own;	/* the latest save of that pod */
	const json_t *earlier;	/* of a pod that has gone, for the next to resume */
	const json_t *obsolete; /* one to delete */
	json_int_t attempts;
	bool holds_pod; /* nothing may delete the pod yet */
	bool ends_pod;	/* its VM is saved, and will never run again */
	bool outlives;	/* the Sandbox has expired, and its save must not go with it */
	struct life_notice progress;
};

/* As sandbox_life(), but a Sandbox that is saved before expiry also expires with its claim. */
int sandbox_life_with_claim(const struct controller *controller, const json_t *sandbox,
			    const json_t *pod, int64_t now_ms, struct sandbox_life *life,
			    struct error *err);
/* The pod may be NULL. */
int sandbox_saves(const struct controller *controller, const json_t *sandbox, const json_t *pod,
		  const struct sandbox_life *life, int64_t now_ms, struct sandbox_saves *saves);
/* Starts the next write that those call for, as a reconciler does. */
int sandbox_sync_saves(struct controller *controller, struct kube_work *work, const json_t *sandbox,
		       const json_t *pod, const struct sandbox_saves *saves, int64_t now_ms);

/* Whether deleting the expired Sandbox now would lose a save. */
bool sandbox_saves_are_pending(const struct sandbox_saves *saves);
bool sandbox_awaits_save(const struct controller *controller, const json_t *sandbox);
/* Whether the Sandbox has a reason to have this pod saved. */
bool sandbox_wants_save(const struct controller *controller, const json_t *sandbox,
			const json_t *pod);
/* Whether a pod of the Sandbox has been saved, and none has run since. */
bool sandbox_is_saved(const struct controller *controller, const json_t *sandbox);

/* After profile_plan(). Adds `ending`, and time for a save to the lifetime's deadline. */
int sandbox_save_plan(const struct controller *controller, const json_t *pod, json_t *plan);
