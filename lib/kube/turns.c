#include "lib/kube/turns.h"

#include <errno.h>
#include <uthash.h>
#include <utlist.h>

struct line {
	struct turns *turns;
	struct turn *waiting;
	unsigned n_turns, n_open;
	bool in_rotation;
	struct line *prev, *next;
	UT_hash_handle hh;
	char namespace[];
};

/* The rotation holds just the lines that can be served. */
static void update(struct line *line)
{
	bool due = line->waiting && line->n_open < line->turns->max_open;

	if (due && !line->in_rotation)
		DL_APPEND(line->turns->rotation, line);
	else if (!due && line->in_rotation)
		DL_DELETE(line->turns->rotation, line);
	line->in_rotation = due;
}

static struct line *line_for(struct turns *turns, const char *namespace)
{
	size_t len = strlen(namespace);
	struct line *line;

	HASH_FIND(hh, turns->lines, namespace, len, line);
	if (line)
		return line;
	line = calloc(1, sizeof(*line) + len + 1);
	if (!line)
		return NULL;
	line->turns = turns;
	memcpy(line->namespace, namespace, len + 1);
	HASH_ADD(hh, turns->lines, namespace, len, line);
	if (line->hh.tbl)
		return line;
	free(line);
	return NULL;
}

int turn_init(struct turn *turn, struct turns *turns, const char *namespace)
{
	struct line *line = line_for(turns, namespace);

	if (!line)
		return -ENOMEM;
	line->n_turns++;
	*turn = (struct turn){ .line = line };
	return 0;
}

void turn_done(struct turn *turn)
{
	struct line *line = turn->line;

	if (!line)
		return;
	if (turn->waiting)
		DL_DELETE(line->waiting, turn);
	turn_set_open(turn, false);
	if (--line->n_turns == 0) {
		HASH_DEL(line->turns->lines, line);
		free(line);
	}
}

void turn_wait(struct turn *turn)
{
	if (!turn->waiting)
		DL_APPEND(turn->line->waiting, turn);
	turn->waiting = true;
	update(turn->line);
}

void turn_set_open(struct turn *turn, bool open)
{
	turn->line->n_open += open - turn->open;
	turn->line->turns->n_open += open - turn->open;
	turn->open = open;
	update(turn->line);
}

bool turn_is_awaited(const struct turn *turn)
{
	return turn->line->waiting;
}

bool turns_are_due(const struct turns *turns)
{
	return turns->rotation && turns->n_open < 2 * turns->max_open;
}

struct turn *turns_take(struct turns *turns)
{
	struct line *line = turns->rotation;
	struct turn *turn = line->waiting;

	DL_DELETE(line->waiting, turn);
	turn->waiting = false;
	DL_DELETE(turns->rotation, line);
	line->in_rotation = false;
	update(line);
	return turn;
}
