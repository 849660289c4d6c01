/*
 * Which fields may pass, and what in a request could evade the rules. guarded is as in struct
 * permit. No I/O.
 */
#pragma once

#include "lib/http.h"
#include "proxy/policy.h"

/* What the policy needs to know of a request. host, port and tls are left to the caller. */
struct request guard_describe(const struct http_request *request);

void guard_request(struct http_fields *fields, bool guarded);
void guard_request_trailers(struct http_fields *fields, bool guarded);
void guard_response(struct http_fields *fields, bool guarded);
