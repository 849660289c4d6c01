/* The shim's link to the agent. Nothing that comes back is believed further than it must be. */
#pragma once

#include "lib/proto/kata_agent.pb-c.h"
#include "lib/proto/sunaba_agent.pb-c.h"
#include "lib/ttrpc.h"

/* For a call that has no reason to wait. Generous, since the pod may be starved of CPU. */
#define GUEST_TIMEOUT_MS (60 * 1000)

struct guest;

/*
 * Takes the descriptors. broken is called when a port closes or misbehaves, after its open calls
 * have failed; from then on new calls fail at once. It is also called, with ETIMEDOUT, when the
 * agent has been silent for a minute.
 */
int guest_new(int control, int bulk, ttrpc_closed_fn *broken, void *ctx, struct guest **ret,
	      struct error *err);
/* The same for a VM that boots upstream Kata's agent, at a vsock address. */
int guest_new_kata(unsigned cid, ttrpc_closed_fn *broken, void *ctx, struct guest **ret,
		   struct error *err);
void guest_free(struct guest *guest);

/* As ttrpc_call(). The method decides the service and the port. Calls on one port keep order. */
int guest_call(struct guest *guest, const char *method, const void *request, unsigned timeout_ms,
	       ttrpc_reply_fn *fn, void *ctx, struct error *err);
/* The same, but in order with the calls for a process's streams. Not for Kata's agent. */
int guest_call_in_bulk(struct guest *guest, const char *method, const void *request,
		       unsigned timeout_ms, ttrpc_reply_fn *fn, void *ctx, struct error *err);
/* A call whose outcome changes nothing here. */
void guest_tell(struct guest *guest, const char *method, const void *request);
void guest_cancel(struct guest *guest, const void *ctx);

/*
 * From now on calls are kept back, and the guest may be silent. `wanted` hears of each call that
 * does more than wait for news.
 */
void guest_hold(struct guest *guest, void (*wanted)(void *ctx), void *ctx);
/* A call on the control port that goes before those. */
int guest_call_ahead(struct guest *guest, const char *method, const void *request,
		     ttrpc_reply_fn *fn, void *ctx, struct error *err);
void guest_release(struct guest *guest);

Grpc__SetGuestDateTimeRequest guest_time_now(void);

/* Calls that are sent without waiting for each other, and end as one. */
struct batch {
	struct guest *guest;
	/* Gets the first failure, or NULL. It may reuse or free the batch. */
	void (*done)(void *ctx, const struct error *failure);
	void *ctx;
	unsigned open;
	struct error failure;
};

/* Does nothing once the batch has failed. */
void batch_add(struct batch *batch, const char *method, const void *request);
/* Adds the wait for the agent to have read all that was sent on the bulk port. */
void batch_drain(struct batch *batch);
/* No more calls follow. If none is open, done is called before this returns. */
void batch_close(struct batch *batch);
void batch_cancel(struct batch *batch);
