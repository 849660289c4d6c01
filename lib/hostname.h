/* Host names and wildcard patterns, in the one form that all matching uses. */
#pragma once

#include "lib/error.h"
#include "lib/span.h"

#define HOSTNAME_SIZE 254

/*
 * Writes the canonical form: lower case, no trailing dot. Refuses whatever is not plainly a name,
 * such as an address in any notation, a URL, host:port, or an empty or overlong label.
 */
int hostname_parse(struct span text, char ret[HOSTNAME_SIZE], struct error *err);
/* The same, but also takes a leading "*." before two or more labels. */
int hostname_parse_pattern(struct span text, char ret[HOSTNAME_SIZE], struct error *err);

/*
 * Whether the pattern covers the name, or every name of another pattern. Both are canonical.
 * "*.example.com" covers subdomains at any depth, and not example.com itself.
 */
bool hostname_covers(const char *pattern, const char *name);
