/* Waits for an object to reach a state, and says meanwhile why it has not. */
#pragma once

#include "cli/kube/cluster.h"

#define PATIENCE_DEFAULT_S 300

struct patience {
	int64_t seconds; /* for each wait. With 0, a verb does not wait for its last step. */
	/* Optional. Called about once a second, with the reason for waiting. */
	void (*note)(void *ctx, const char *text, int64_t elapsed_ms);
	/* Optional, and asked about ten times a second. True makes the wait fail with EINTR. */
	bool (*cancelled)(void *ctx);
	void *ctx;
};

/* A person's: it has --wait, tells them the reasons, and is cancelled by interrupt_signal(). */
extern struct patience patience_given;
extern const struct option patience_options[];

struct wait {
	const struct kube_resource *resource;
	const char *name;
	const char *uid; /* optional: another object of the name counts as none */
	/*
	 * Gets each version of the object, or NULL for none. Returns 1 when the wait is over, an
	 * error if it is hopeless, or 0 with the reason for waiting as the message. With
	 * `at_leisure`, at most once a second, it may make requests to find out more.
	 */
	int (*judge)(void *ctx, const json_t *object, bool at_leisure, struct error *why);
	void *ctx;
};

/* Outlasts an API server's restart. Gives the last version, or NULL; ret itself may be NULL. */
int wait_for(const struct cluster *cluster, const struct wait *wait,
	     const struct patience *patience, json_t **ret, struct error *err);
int wait_until_gone(const struct cluster *cluster, const struct kube_resource *resource,
		    const json_t *object, const struct patience *patience, struct error *err);
