/*
 * A guest that asked for a few bytes at a time would get a secret in pieces too short to mask. So
 * the origin is asked for a margin on both sides, as long as any secret, and the margins are cut
 * off after masking. No I/O.
 */
#pragma once

#include "lib/http.h"

/* Zeroed, no range was asked for. */
struct range {
	enum {
		RANGE_NONE,
		RANGE_FROM_START,
		RANGE_SUFFIX
	} kind;
	uint64_t first, last; /* as the guest asked. For a suffix, last is its length. */
	uint64_t margin;
	char text[sizeof("bytes -/") + 60];
};

/* Of the bytes that a response has, those that the guest gets. */
struct cut {
	uint64_t length, skip, keep;
};

/* Widens a request's one range. Several are dropped, which gets the guest the whole. */
void range_widen(struct range *range, uint64_t margin, struct http_request *request);
/*
 * Makes a partial response the answer to what the guest asked, and returns 1 with the cut. Returns
 * 0 for any other response, and fails for a part that lacks its margins.
 */
int range_narrow(struct range *range, struct http_response *response, struct cut *ret,
		 struct error *err);
