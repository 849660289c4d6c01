/* Finds the caller's credential and namespace in a request's headers. No I/O. */
#pragma once

#include "gateway/tokens.h"
#include "lib/http.h"

#define NAMESPACE_HEADER "X-Sunaba-Namespace"

/* Fills in those two claims. The namespace stays empty if none is named. */
int credentials_read(const struct http_fields *fields, struct token_claims *claims,
		     struct error *err);
