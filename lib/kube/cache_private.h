/* Between what a cache holds (cache.c) and how it follows the server (cache_watch.c). */
#pragma once

#include "lib/kube/cache.h"

#define WAIT_BUCKETS 256

struct kube_cache {
	struct kube_client *client;
	const struct kube_cache_spec *spec;
	void *ctx;

	json_t *objects;
	json_t *owned;	   /* the same by "NAMESPACE/UID" of their controller, then by name */
	uint64_t position; /* every change up to this resource version is in */
	uint64_t newest;
	struct kube_wait *waits[WAIT_BUCKETS];
	struct timer *tidy;
	size_t n_changes; /* since memory was last given back */

	json_t *listed;	 /* the UIDs that the list in progress has shown */
	char *next_page; /* its token to continue with, or NULL */
	unsigned page_objects, failures;
	bool synced, must_list, forbidden, may_be_absent, omits_namesakes;
	void (*on_rights)(void *ctx);
	unsigned patience_ms;
	int64_t refused_ms; /* when the present run of refusals began, or 0 */
	int64_t list_started_ms, watch_started_ms;
	int64_t fresh_ms; /* when the last complete list began */
	struct kube_request *request;
	struct timer *retry;
};

uint64_t cache_version_of(const json_t *object);
/* The version of the object that the cache has, or NULL. */
json_t *cache_held(const struct kube_cache *cache, const json_t *whole);
/* A version that is stored has been reported, so one that fails can be stored again. */
int cache_store(struct kube_cache *cache, const json_t *whole);
void cache_forget(struct kube_cache *cache, json_t *object);
/* Lists or watches, whichever is due. */
void cache_resume(void *ctx);
