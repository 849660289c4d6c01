/*
 * The signature in a link to a sandbox's port. The gateway checks it, and makes it for its callers;
 * the controller makes it for the CLI. No I/O.
 */
#pragma once

#include "lib/error.h"
#include "lib/span.h"

/* https://PORT-ID.DOMAIN/?sunaba-link=SIGNATURE */
#define PREVIEW_LINK_PARAMETER "sunaba-link"
#define PREVIEW_LINK_SIZE 128
#define PREVIEW_LINK_MAX_SECONDS (7 * 24 * 3600)

struct preview_link {
	const char *id;
	unsigned port;
	int64_t issued_ms, expires_ms;
};

/* The key is `seal.key` of the gateway's identity. */
int preview_link_sign(struct span key, const struct preview_link *link,
		      char out[PREVIEW_LINK_SIZE]);
/* Given the id and the port, it fills in the times, which the caller judges. */
int preview_link_verify(struct span key, struct span signature, struct preview_link *link);
