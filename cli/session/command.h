/* A command in a sandbox, which lasts no longer than our connection to it. */
#pragma once

#include "cli/session/client.h"

/* As timeout(1) and env(1) have them. */
enum {
	EXIT_TIMED_OUT = 124,
	EXIT_OUR_FAILURE,
	EXIT_CANNOT_RUN,
	EXIT_NOT_FOUND,
	EXIT_SIGNAL_BASE,
};

struct command {
	struct strv argv;
	struct strv env; /* NAME=VALUE, or NAME for our own value if we have one */
	const char *directory;
	int64_t timeout_s; /* 0 for none */
	bool input;	   /* it reads our standard input */
	bool terminal;
	bool stops_on_interrupt; /* SIGINT counts as SIGTERM does: see command_run() */
	/* Signals and a closed output only start those ten seconds, in which it can tidy up. */
	bool ends_by_input;

	/* Optional. Gets the output, or only the errors, in place of our own streams. */
	int (*take)(void *ctx, enum session_kind kind, struct span bytes, struct error *err);
	void *ctx;
	bool takes_only_errors;
	struct span fixed_input; /* in place of ours, unless its pointer is NULL */
};

struct outcome {
	int status; /* to exit with; of a command that never ran, after a failure too */
	bool timed_out;
	bool stopped; /* by a signal to us, or because our output was closed */
};

/* For a verb's check. */
int command_check(const struct command *command, struct error *err);
/*
 * Unless `take` has all the output, signals to us go to the command. If it outlives a SIGTERM,
 * SIGHUP or SIGQUIT by ten seconds, it is killed.
 */
int command_run(const struct place *place, const struct command *command, struct outcome *ret,
		struct error *err);
/* Tells the user what the status alone would not, and returns it. */
int command_report(const struct command *command, int result, const struct outcome *outcome,
		   const struct error *failure);
