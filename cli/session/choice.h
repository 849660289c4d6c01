/* The options that the verbs which work inside a container share. */
#pragma once

#include "cli/session/command.h"

struct choice {
	const char *container, *user;
	struct command command;
};

extern struct choice choice_given;
/* -c and --user */
extern const struct option place_options[];
/* Those, with -e and --workdir */
extern const struct option process_options[];
/* Those, with -i, -t, --timeout and the command after "--" */
extern const struct option command_options[];

/* All that it takes to reach the chosen container. Zeroed, it is empty. It must not move. */
struct visit {
	struct cluster cluster;
	struct target target;
	struct place place;
};

/* Opens the cluster unless that is open. */
int visit_begin(struct visit *visit, const char *sandbox, struct error *err);
void visit_done(struct visit *visit);
#define auto_visit __attribute__((cleanup(visit_done)))

/* For a check: puts the operands from that one on before the words that followed "--". */
int choice_take_command(const struct strv *operands, size_t first, struct error *err);

#define COMMAND_STATUS_HELP                                                                    \
	"The exit status is the command's, or 128 plus the signal that ended it. Otherwise:\n" \
	"  124  it reached --timeout\n"                                                        \
	"  125  sunaba itself failed\n"                                                        \
	"  126  the program cannot be run\n"                                                   \
	"  127  the program was not found\n"
