/* A verb's command line, read as kubectl reads one: options and operands in any order. */
#pragma once

#include "lib/error.h"
#include "lib/text.h"

#include <stdio.h>

struct option {
	const char *name;
	char letter;	   /* 0 for none */
	const char *value; /* how the help names it; NULL for a toggle */
	const char *help;
	/* One of these is set. */
	const char **text;
	struct strv *list; /* may be given several times */
	bool *toggle;
	const struct option *group; /* stands for those options, and has no name */
};

/* A table ends with an empty entry. All that follows "--" is an operand. */
int options_parse(const struct option *options, char *const *words, struct strv *operands,
		  struct error *err);
void options_print(const struct option *options, FILE *out);
