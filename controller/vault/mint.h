/*
 * Keeps a token fresh for each order (mint_request.h) that some pod claims. Pods of a namespace
 * share the token of equal orders. An order has its keys in it, so a rotated key makes a new one.
 */
#pragma once

#include "controller/settings.h"
#include "lib/ip.h"
#include "lib/kube/client.h"

/* In one namespace. */
#define MINT_MAX_TOKENS 4096
#define MINT_MAX_JOBS 8

struct mint;

struct mint_handler {
	/* As in mint_https.h: whether the order's endpoint may be reached there, for the pod. */
	int (*permit)(void *ctx, const json_t *order, const json_t *pod, struct ip_addr address,
		      struct error *err);
	/* mint_get() has news for this pod, or for any of the namespace if it is NULL. */
	void (*changed)(void *ctx, const char *namespace, const char *pod);
};

struct mint *mint_new(struct kube_client *client, const struct settings *settings,
		      const struct mint_handler *handler, void *ctx);
void mint_free(struct mint *mint);

int mint_claim(struct mint *mint, json_t *order, const json_t *pod, struct error *err);
/* Ends all the pod's claims. Tokens that nobody claims are dropped later, from the loop. */
void mint_release(struct mint *mint, const char *pod_uid);

/*
 * Lends the token (mint_reply.h), and tells which address it came from. Fails with -EINPROGRESS
 * until the first try has ended, and with -ENOMEM only if this very call found none.
 */
int mint_get(const struct mint *mint, const char *namespace, const json_t *order,
	     json_t **ret_token, struct ip_addr *ret_address, struct error *err);
/* Whether a first try for the pod is still open, or it has yet to hear of a change. */
bool mint_is_busy(const struct mint *mint, const json_t *pod);
