/* Runs a program that the user's own configuration names, to get a credential from it. */
#pragma once

#include "lib/buf.h"
#include "lib/error.h"
#include "lib/text.h"

struct helper {
	char *const *argv;
	struct strv variables; /* NAME=VALUE, added to ours */
	const char *input;     /* one short line, or NULL */
	bool interactive;      /* it reads our standard input instead */
};

/* Appends what it prints to *out, and returns its exit status. It shares our standard error. */
int helper_run(const struct helper *helper, struct buf *out, struct error *err);
