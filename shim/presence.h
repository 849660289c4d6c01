/*
 * Whether the workload of a running pod really runs. While it does not, calls to the guest wait,
 * and the shim answers kubelet's probes.
 */
#pragma once

#include "lib/child.h"
#include "lib/loop.h"

struct pod;

enum presence_state {
	PRESENCE_AWAKE,
	PRESENCE_LEAVING, /* being saved for a sleep, which a wake cancels */
	PRESENCE_DOZING,  /* saved, and its VMM is ending */
	PRESENCE_ASLEEP,
	PRESENCE_WAKING,
	PRESENCE_HALTED,   /* stopped after a final snapshot; only the node's verdict ends that */
	PRESENCE_UNLOADED, /* a restore that waits for the containers to bring their volumes */
};

/* Zeroed, it is awake. */
struct presence {
	enum presence_state state;
	bool wanted; /* awake */
	struct timer *alarm;
	struct child *keeper;
	int64_t launched_ms;
};

int presence_init(struct pod *pod, struct error *err);
void presence_done(struct pod *pod);
bool presence_is_awake(const struct pod *pod);

/* Saves the VM and ends its VMM, if nothing else is going on. idle.h hears how that went. */
void presence_sleep(struct pod *pod);
/* From the loop's next turn on. */
void presence_wake(struct pod *pod);
/* Gives up a sleep that is being prepared, now. */
void presence_stay(struct pod *pod);

/* ---- For those who stop the workload in other ways ---- */

void presence_set(struct pod *pod, enum presence_state state);
void presence_hold_calls(struct pod *pod);
/* Undoes the freeze of a capture that has just ended. fn is as for guest_call(), or NULL. */
void presence_resume(struct pod *pod, void (*fn)(void *, const void *, const struct error *),
		     void *ctx);
/* The same, after long enough for the guest's clock to be wrong. */
void presence_revive(struct pod *pod);
/* Before a VMM ends that another will follow. Whoever launches that one frees the keeper. */
int presence_keep_scope(struct pod *pod, struct error *err);
/* Returns whether that is part of a sleep. */
bool presence_vmm_ended(struct pod *pod);
