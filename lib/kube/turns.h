/*
 * Whose turn it is. Each namespace has a line of its own, and the lines are served in rotation, so
 * one tenant's backlog does not hold up another's work. Nor do its slow writes: a line that has
 * many open is passed over.
 */
#pragma once

#include <stdbool.h>

/* Zeroed, but for the limit, it is empty. */
struct turns {
	unsigned max_open; /* in one line; all lines together may have twice as many */
	unsigned n_open;
	struct line *lines, *rotation;
};

/* A place in a namespace's line, from turn_init() to turn_done(). */
struct turn {
	struct line *line;
	bool waiting, open;
	struct turn *prev, *next;
};

int turn_init(struct turn *turn, struct turns *turns, const char *namespace);
void turn_done(struct turn *turn);

/* Goes to the end of the line, unless it is waiting already. */
void turn_wait(struct turn *turn);
/* Says whether it has a write open. */
void turn_set_open(struct turn *turn, bool open);

/* Whether any is waiting in its line. */
bool turn_is_awaited(const struct turn *turn);

bool turns_are_due(const struct turns *turns);
/* Takes the next out of its line. One must be due. */
struct turn *turns_take(struct turns *turns);
