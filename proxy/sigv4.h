/* Signs a request with AWS Signature Version 4, in place of the guest's signature. No I/O. */
#pragma once

#include "lib/buf.h"
#include "lib/credential.h"
#include "lib/http.h"

#define SIGV4_HASH_SIZE 32

/* What a request asks of its signature. It points into the request and the credential. */
struct sigv4 {
	struct span region, service;
	struct span guest_names; /* of the fields that the guest signed */
	struct span payload;	 /* what stands for the body; empty if its hash is needed */
	bool is_s3;
};

/* Fails with -EACCES or -ENOTSUP if the request cannot be signed. */
int sigv4_read(const struct http_request *request, const struct credential *credential,
	       struct sigv4 *ret, struct error *err);

/* Holds the values of the fields that signing adds. */
struct sigv4_text {
	char time[sizeof("20150830T123600Z")];
	char payload[2 * SIGV4_HASH_SIZE + 1];
	struct buf authorization;
};

/* Nothing that it covers may change afterwards. body_hash is read only if the payload is empty. */
int sigv4_sign(const struct sigv4 *sigv4, const struct credential *credential,
	       const uint8_t body_hash[SIGV4_HASH_SIZE], int64_t wall_ms,
	       struct http_request *request, struct sigv4_text *text);
