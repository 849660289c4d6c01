/*
 * A daemon's settings. Each is a flag, --like-this=VALUE, and the variable SUNABA_LIKE_THIS; the
 * flag wins. --help and --version come for free.
 */
#pragma once

#include <stdbool.h>

struct flag {
	const char *name;
	const char *help;
	/* One of these is set, and points to the default. */
	const char **text;
	unsigned *number;
	bool *toggle;
};

/* The list ends with an empty entry. Exits on bad usage, after saying what is wrong. */
void flags_parse(const char *usage, const struct flag *flags, int argc, char **argv);
