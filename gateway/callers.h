/*
 * Who calls, what they may do, and how often. The API server answers the first two, asked with the
 * caller's own token, and its answers are kept for a few seconds.
 */
#pragma once

#include "gateway/gateway.h"
#include "lib/kube/object.h"

struct right {
	const char *verb;
	const struct kube_resource *resource;
	const char *subresource;
};

extern const struct right right_to_exec, right_to_forward, right_to_get, right_to_list,
	right_to_change;

/* One credential. It lasts for as long as it is held. */
struct caller;
struct callers;

struct callers *callers_new(struct kube_client *client, const struct settings *settings);

/* Asks nobody yet. Returns NULL without memory. */
struct caller *caller_hold(struct callers *callers, struct span token);
void caller_release(struct caller *caller);

struct span caller_token(const struct caller *caller);
/* Once it has been identified: its name, and a service account's own namespace or else NULL. */
const char *caller_name(const struct caller *caller);
const char *caller_home(const struct caller *caller);

/* Zeroed but for the callback, it is idle. The failure is NULL for yes. */
struct inquiry {
	void (*answered)(void *ctx, const struct error *failure);
	void *ctx;
	struct verdict *verdict;
	struct inquiry *prev, *next;
};

/* These return 1 for yes, a negative errno for no, or 0 if the callback will say. */
int caller_identify(struct caller *caller, const char *address, struct inquiry *inquiry,
		    struct error *err);
/* The name may be NULL. */
int caller_may(struct caller *caller, const struct right *right, const char *namespace,
	       const char *name, struct inquiry *inquiry, struct error *err);
void inquiry_cancel(struct inquiry *inquiry);

/* Counts a request against the limits of an identified caller's name, until caller_leave(). */
int caller_enter(struct caller *caller, struct error *err);
void caller_leave(struct caller *caller);
