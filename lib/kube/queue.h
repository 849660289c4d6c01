/*
 * A work queue, keyed by namespace and name, that runs a reconciler until it has nothing to write.
 *
 * A reconciler looks at the caches and starts at most one write. When that succeeds its result is
 * in the cache, and the reconciler runs again. When it fails the reconciler runs again with
 * `failure` set, only to report it, and the key is then retried with backoff. A conflict is not
 * reported, and is retried when the cache has caught up. A key waits in the queue once however
 * often it is added, and never runs while its own write is open. Namespaces take turns.
 */
#pragma once

#include "lib/kube/cache.h"

struct kube_queue;

struct kube_work {
	const char *namespace, *name;
	const struct error *failure;
	bool wrote; /* this run follows a successful write of its own */
};

/* Returns a negative errno to be retried with backoff; anything else means done or writing. */
typedef int kube_reconcile_fn(void *ctx, struct kube_work *work);

/* The name is for the log. Keys only collect until kube_queue_start(). */
struct kube_queue *kube_queue_new(struct kube_client *client, const char *name,
				  kube_reconcile_fn *fn, void *ctx);
/* Before the caches that it writes to. */
void kube_queue_free(struct kube_queue *queue);
/* How many writes one namespace may have open; all together, twice that. Before the first key. */
void kube_queue_limit(struct kube_queue *queue, unsigned max_open);

void kube_queue_start(struct kube_queue *queue);
/*
 * Open writes end, throttled ones unsent, and no reconciler runs; one that is running can start no
 * write. Keys collect until a start.
 */
void kube_queue_stop(struct kube_queue *queue);
bool kube_queue_is_writing(const struct kube_queue *queue);
/* For a stopped queue: forgets the keys, delayed ones too, that name no object of the cache. */
void kube_queue_prune(struct kube_queue *queue, const struct kube_cache *cache);

struct kube_queue_figures {
	const char *name;
	size_t waiting; /* 0 while it is stopped */
	uint64_t runs, errors;
};
struct kube_queue_figures kube_queue_figures(const struct kube_queue *queue);

/* A key that finds no memory is a shortage (lib/shortage.h). */
void kube_queue_add(struct kube_queue *queue, const char *namespace, const char *name);
/* Of several delays for one key, the earliest counts. */
void kube_queue_add_after(struct kube_queue *queue, const char *namespace, const char *name,
			  uint64_t delay_ms);

/* If other keys of its namespace wait, says so, and has this one run again after them. */
bool kube_work_yield(struct kube_work *work);

/*
 * The writes return 1 once started, 0 if there is nothing to change, or a negative errno, so they
 * chain: `if (r == 0) r = next(...)`. They take the reference to their last argument. `object` is
 * from the cache, and the write fails if the server's is another by now. Once that is
 * known, by a conflict or a deletion, further writes to that version return 1 but are not sent.
 */

/* What the others are made of. It only borrows the body, and adds no precondition. */
int kube_work_write(struct kube_work *work, struct kube_cache *cache, enum kube_verb verb,
		    const json_t *object, const char *suffix, json_t *body);
/* Unknown fields are an error. Adds the kind and its version. */
int kube_work_create(struct kube_work *work, struct kube_cache *cache, json_t *body);
/* The subresource is "/status" or NULL. */
int kube_work_patch(struct kube_work *work, struct kube_cache *cache, const json_t *object,
		    enum kube_verb verb, const char *subresource, json_t *patch);
int kube_work_set_status(struct kube_work *work, struct kube_cache *cache, const json_t *object,
			 json_t *status);
/* The reconciler next runs when the watch shows the deletion. */
int kube_work_delete(struct kube_work *work, struct kube_cache *cache, const json_t *object);
/* The object stays, marked as deleting, until the garbage collector has removed its children. */
int kube_work_delete_foreground(struct kube_work *work, struct kube_cache *cache,
				const json_t *object);
