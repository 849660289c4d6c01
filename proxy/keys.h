/*
 * The keys in a request to a host that has a credential: the guest's own are kept out, since with
 * one it could upload to a stranger's account, and the rule's is put in. No I/O.
 */
#pragma once

#include "lib/buf.h"
#include "lib/egress.h"
#include "lib/http.h"

/*
 * Fails if the query has a key that can be neither removed nor allowed. Returns 1 for a presigned
 * URL, to which no credential must be added.
 */
int keys_check(const struct egress *egress, const char *host, const struct credential *credential,
	       const struct http_request *request, struct error *err);

/* Hold what these two put in a request. */
struct keys_text {
	struct buf query, value, more[CREDENTIAL_MAX_HEADERS - 1];
};

int keys_remove(const struct egress *egress, const char *host, struct http_request *request,
		struct keys_text *text);
/* Then adds a credential of any kind but AWS, which sigv4.h has. */
int keys_add(const struct credential *credential, struct http_request *request,
	     struct keys_text *text);
void keys_text_done(struct keys_text *text);
