/* Requests to the API server. Callbacks come only from the loop, never from inside a call. */
#pragma once

#include "lib/json.h"
#include "lib/kube/config.h"

struct kube_client;
struct kube_request;

enum kube_verb {
	KUBE_GET,
	KUBE_LIST, /* a GET that is answered as by kube_decode_page() */
	KUBE_CREATE,
	KUBE_MERGE,	      /* a JSON merge patch */
	KUBE_STRATEGIC_MERGE, /* the same, but merges the lists of built-in kinds by key */
	KUBE_DELETE,
};

/*
 * The last callback; the request is gone after it. A failure carries the server's message, and as
 * its code ENOENT for 404, EEXIST for 409, ESTALE for 410, EINVAL for 400 and 422, EKEYREJECTED
 * for 401, EACCES for 403, or EFBIG for an answer too large. The body is NULL then, and at the end
 * of a stream. After EINVAL and EACCES nothing was stored; ECONNABORTED and EREMOTEIO leave it
 * open.
 */
typedef void kube_reply_fn(void *ctx, json_t *body, const struct error *failure);
/* Takes one value of a stream. A negative errno ends it; this callback must not cancel it. */
typedef int kube_item_fn(void *ctx, json_t *item, struct error *err);

/* Takes the configuration, also when it fails. */
int kube_client_new(struct kube_config *config, struct kube_client **ret, struct error *err);
/* Open requests are dropped without a callback. */
void kube_client_free(struct kube_client *client);
DEFINE_CLEANUP(struct kube_client *, kube_client_free)

/* Whether the last attempt to connect failed. The client logs when this changes. */
bool kube_client_is_cut_off(const struct kube_client *client);
struct kube_events *kube_client_events(const struct kube_client *client);

/*
 * These return NULL when out of memory. A request that the server throttles is sent again when it
 * says. kube_send() takes the reference to body, so json_pack() can be its argument.
 */
struct kube_request *kube_send(struct kube_client *client, enum kube_verb verb, const char *path,
			       json_t *body, kube_reply_fn *fn, void *ctx);
/* Shows that token in place of the client's own identity, and is not sent again when throttled. */
struct kube_request *kube_send_as(struct kube_client *client, struct span token,
				  enum kube_verb verb, const char *path, json_t *body,
				  kube_reply_fn *fn, void *ctx);
struct kube_request *kube_stream(struct kube_client *client, const char *path, unsigned timeout_s,
				 kube_item_fn *item, kube_reply_fn *end, void *ctx);
void kube_cancel(struct kube_request *request);
/* If the server has throttled it, or does, it fails instead of being sent again. */
void kube_stop_retrying(struct kube_request *request);

/* How long to wait after so many failures in a row: doubles from first to most, with jitter. */
uint64_t kube_backoff_ms(unsigned failures, uint64_t first_ms, uint64_t most_ms);
