/* Finds Sunaba's credentials in a request, and tells them from an application's own. No I/O. */
#pragma once

#include "lib/buf.h"
#include "lib/http.h"
#include "lib/preview_link.h"

/* With that prefix, browsers take it only from this very host, and never for the parent domain. */
#define LINK_COOKIE "__Host-" PREVIEW_LINK_PARAMETER
#define TRAFFIC_HEADER "e2b-traffic-access-token"

/* Each gives a link's signature, or an empty span. */
struct span link_in_query(const struct http_request *request);
struct span link_in_cookie(const struct http_request *request);
/* Whether the text gives the link's parameter or cookie a value, also as part of another URL. */
bool mentions_link(struct span text);

/* These append what they are given, less what is ours. */
int append_target(struct buf *out, const struct http_request *request);
int append_cookies(struct buf *out, struct span cookies);
int append_subprotocols(struct buf *out, struct span subprotocols);

/* Removes an Authorization field that holds a credential for the gateway, or for that sandbox. */
void scrub_authorization(struct http_fields *fields, struct span key, const char *id);
