/* Requests to a registry and to the hosts that it names, with each credential kept to its own. */
#pragma once

#include "cli/image/blob.h"
#include "cli/registry/challenge.h"
#include "lib/buf.h"

struct web_options {
	const char *ca_file; /* or NULL */
	bool plain_http;     /* is allowed */
};

struct web_request {
	const char *method, *url;
	const struct blob *body; /* or NULL */

	/* The authorization, and a secret body, go only to the scheme, host and port of this URL.
	 */
	const char *home;
	const char *authorization; /* the header's value, or NULL */
	bool body_is_secret;
};

struct web_response {
	long status;
	struct buf body;
	char *location;		    /* absolute, or NULL */
	struct challenge challenge; /* only ever one from home */
};

struct web;

int web_new(const struct web_options *options, struct web **ret, struct error *err);
void web_free(struct web *web);

/* Blocks, and follows redirects. Any status is a success. Replaces what *response holds. */
int web_send(struct web *web, const struct web_request *request, struct web_response *response,
	     struct error *err);
void web_response_done(struct web_response *response);
#define auto_response __attribute__((cleanup(web_response_done)))

/* Appends "NAME=VALUE", escaped, to a query or a form, after the separator if that is not 0. */
int web_add_field(struct buf *out, char separator, const char *name, const char *value);
