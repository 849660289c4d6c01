/* The value of a WWW-Authenticate header (RFC 9110, 11.6.1). */
#pragma once

#include "lib/span.h"

/* In order of preference. */
enum scheme {
	SCHEME_NONE,
	SCHEME_BASIC,
	SCHEME_BEARER,
};

struct challenge {
	enum scheme scheme;
	char realm[2048], service[256];
};

/* Replaces *best if the header offers better. What is malformed ends the header. */
void challenge_parse(struct span header, struct challenge *best);
