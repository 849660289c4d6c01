/*
 * A guest's resolver tries a name under each of its search domains before it tries it as written.
 * Those queries are refused like any other, but say nothing about the guest or its policy. No I/O.
 */
#pragma once

#include "lib/egress.h"

#define SEARCH_MAX_DOMAINS 32

/* The node's own. A pod's are the same, but for its namespace in front of "svc.". */
struct search {
	char domains[SEARCH_MAX_DOMAINS][HOSTNAME_SIZE];
	size_t len;
};

/* From a list of texts. What is not a name is skipped. */
void search_set(struct search *search, const json_t *domains);
/* Whether the name is one that a rule allows, followed by a search domain. */
bool search_explains(const struct search *search, const struct egress *egress, const char *name);
