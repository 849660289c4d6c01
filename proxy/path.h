/* A request's target as rules see it. Percent escapes are decoded for matching only. */
#pragma once

#include "lib/span.h"

/* Servers disagree on whether %2F separates segments. */
enum path_reading {
	PATH_SLASH_IS_DATA,
	PATH_SLASH_SEPARATES
};

/* Names what would let a server take the path for another one, or returns NULL. */
const char *path_ambiguity(struct span path);
bool path_has_encoded_slash(struct span path);
/* "*" is any run of bytes within a segment, and the segment "**" is any number of segments. */
bool path_matches(const char *pattern, struct span path, enum path_reading reading);
/* About how often path_matches() can read each byte of a path. */
size_t path_passes(const char *pattern);
/* Whether the query has a parameter of one of these names, compared as by http_name_in(). */
bool query_has_parameter(struct span query, const char *const *names);
