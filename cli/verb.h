/* A verb is a file in cli/verbs that defines one of these, and a line in main.c. */
#pragma once

#include "cli/options.h"

struct verb {
	const char *name, *summary;
	const char *usage; /* what follows the name */
	const char *examples;
	const struct option *options;
	/* Optional. Says what is wrong with the command line, before anything is done. */
	int (*check)(const struct strv *operands, struct error *err);
	/* Returns the exit status, or a negative errno. */
	int (*run)(const struct strv *operands, struct error *err);
};

extern const struct verb verb_export;
