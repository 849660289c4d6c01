/* A request's target as rules see it. Percent escapes are decoded for matching only. */
#pragma once

#include "lib/span.h"

/* Servers disagree on whether %2F separates segments. */
enum path_reading {
	PATH_SLASH_IS_DATA,
	PATH_SLASH_SEPARATES
};

/* Takes one byte, or the escape that stands for it. The input is not empty. */
uint8_t path_take_byte(struct span *in);
/* Names what would let a server take the path for another one, or returns NULL. */
const char *path_ambiguity(struct span path);
bool path_has_encoded_slash(struct span path);
/* "*" is any run of bytes within a segment, and the segment "**" is any number of segments. */
bool path_matches(const char *pattern, struct span path, enum path_reading reading);
/* About how often path_matches() can read each byte of a path. */
size_t path_passes(const char *pattern);

/* Some servers also end a parameter at a semicolon. */
#define QUERY_ANY_SEPARATOR "&;"

struct parameter {
	struct span whole; /* from the question mark or separator before it */
	struct span name, value;
};

bool query_take(struct span *query, const char *separators, struct parameter *ret);
/* Decodes as much of a name or value as fits, and returns that length. */
size_t query_decode(struct span text, uint8_t *out, size_t size);
/* These compare a decoded name as http_name_in() does. */
bool query_name_in(struct span name, const char *const *names);
bool query_has_parameter(struct span query, const char *const *names);
