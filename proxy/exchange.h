/* What is remembered of one inspected request until its response ends. */
#pragma once

#include "proxy/connection.h"
#include "proxy/rewrite.h"

struct exchange {
	struct request request;
	char host[HOSTNAME_SIZE];
	struct buf line; /* holds the method and path */

	/* These point into the rules that the request was judged under, which may be replaced. */
	json_t *rules;
	const char *rule, *credential;
	bool sent, recorded;

	struct transfer upload, download;
};

/*
 * Judges a request on a zeroed exchange. Returns 0 with the permit, or the status to refuse it
 * with, whose reason is in err.
 */
unsigned exchange_judge(struct exchange *exchange, const struct connection *connection,
			const struct http_request *request, struct permit *ret, struct error *err);
/* Prepares to mask every secret that the host may know. */
int exchange_guard(struct exchange *exchange, const struct egress *egress);
/* Fails if the rules no longer allow the request, or have revoked the credential that it took. */
int exchange_review(const struct exchange *exchange, const struct egress *egress,
		    struct error *err);
/* Writes the audit record, unless that is done. Without a rule, the request counts as denied. */
void exchange_record(struct exchange *exchange, const struct connection *connection,
		     unsigned status, const char *reason);
/* Leaves it zeroed. */
void exchange_done(struct exchange *exchange);
