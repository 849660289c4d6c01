/*
 * The gateway's own view of Sandboxes, claims and pods, kept by watches. It reads with the
 * gateway's rights, so a handler shows a caller only what the route's right covers. Results are
 * lent until the loop next runs, and have only the fields that directory.c keeps.
 */
#pragma once

#include "lib/kube/client.h"

struct directory;

/* Calls `ready` once it has listed everything. */
struct directory *directory_new(struct kube_client *client, void (*ready)(void *ctx), void *ctx);
void directory_free(struct directory *directory);
DEFINE_CLEANUP(struct directory *, directory_free)

/* Whether it was deleted lately. If an id is neither that nor found, the watch may be behind. */
bool directory_saw_it_go(const struct directory *directory, const char *id);

/*
 * These accept and return NULL. The first finds no member of a pool that nobody has claimed, and
 * none that is deleted, or whose claim is.
 */
json_t *directory_find(const struct directory *directory, const char *id);
json_t *directory_sandbox(const struct directory *directory, const char *namespace,
			  const char *name);
json_t *directory_claim(const struct directory *directory, const char *namespace, const char *name);
/* By name. */
json_t *directory_sandboxes(const struct directory *directory, const char *namespace);
/* These go by owner references, and not by names. */
json_t *directory_claim_of(const struct directory *directory, const json_t *sandbox);
json_t *directory_pod_of(const struct directory *directory, const json_t *sandbox);

/* The IP address of that node's daemon. */
const char *directory_node_address(const struct directory *directory, const char *node);

/* Takes in a Sandbox or a claim that the API server has just returned, ahead of the watch. */
void directory_offer(struct directory *directory, const json_t *whole);

/* Zeroed, it is idle. The callback must not start or stop one. */
struct directory_wait {
	const char *namespace;
	void (*changed)(void *ctx);
	void *ctx;
	struct directory_wait *prev, *next;
};
void directory_wait_start(struct directory *directory, struct directory_wait *wait);
void directory_wait_stop(struct directory *directory, struct directory_wait *wait);
