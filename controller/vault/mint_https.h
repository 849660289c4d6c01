/*
 * Requests to token endpoints, whose URLs tenants choose. Each is HTTPS, follows no redirect,
 * shares nothing with another, and connects only to an address that its owner has permitted.
 */
#pragma once

#include "controller/settings.h"
#include "controller/vault/mint_request.h"
#include "lib/ip.h"

/* From permit(): the address is permitted, and is one that the proxy is not for. */
#define MINT_INSIDE 1

struct mint_https;
struct mint_post;

struct mint_answer {
	long status;
	struct span body;
	struct ip_addr address; /* the endpoint's, unless only the proxy knows it */
};

struct mint_post_handler {
	int (*permit)(void *ctx, struct ip_addr address, struct error *err);
	/* The last callback, from the loop. One of the two is NULL. It may free the post. */
	void (*done)(void *ctx, const struct mint_answer *answer, const struct error *failure);
};

/* The operator's roots and proxy are read anew for each request. */
struct mint_https *mint_https_new(const struct settings *settings);
/* Free its posts first. */
void mint_https_free(struct mint_https *https);

/* The endpoint is a grant's. It takes what the request holds. */
int mint_post_new(struct mint_https *https, const json_t *endpoint, struct mint_request *request,
		  const struct mint_post_handler *handler, void *ctx, struct mint_post **ret,
		  struct error *err);
void mint_post_free(struct mint_post *post);
