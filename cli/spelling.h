/* Finds what a misspelt word was meant to be. */
#pragma once

#include <stddef.h>

struct spelling {
	const char *typed;
	const char *best; /* NULL while nothing is close; it borrows from the candidate */
	size_t distance;
};

void spelling_consider(struct spelling *spelling, const char *candidate);
