/* What the tests of previews share. */
#pragma once

#include "lib/buf.h"
#include "lib/http.h"
#include "test/unit/proxy/testing.h"

#include <stdio.h>

/* A GET to the host p.test, valid until the next call. Each of the fields ends in CRLF. */
static inline const struct http_request *get(const char *target, const char *fields)
{
	static struct http_request request;
	static char text[4096];

	snprintf(text, sizeof(text), "GET %s HTTP/1.1\r\nHost: p.test\r\n%s\r\n", target, fields);
	assert_int_equal(http_parse_request(span_from(text), &request, NULL), strlen(text));
	return &request;
}

static inline bool contains(struct span text, const char *part)
{
	return text.len > 0 && memmem(text.ptr, text.len, part, strlen(part));
}
