#include "node/snapshot/lane.h"

#include "lib/text.h"

#include <utlist.h>

static void run(struct turn *turn)
{
	turn->running = true;
	turn->lane->running++;
	if (turn->round > turn->lane->round)
		turn->lane->round = turn->round;
}

/* A tenant has one turn in each round, so a newcomer waits for no tenant's whole queue. */
bool lane_enter(struct lane *lane, struct turn *turn, const char *tenant, struct timer *wake)
{
	const struct turn *other;

	if (turn->lane == lane)
		return turn->running;
	lane_leave(turn);
	*turn = (struct turn){ .lane = lane, .round = lane->round, .wake = wake };
	text_print(turn->tenant, sizeof(turn->tenant), "%s", tenant);
	DL_FOREACH(lane->turns, other) {
		if (text_equal(other->tenant, turn->tenant) && other->round >= turn->round)
			turn->round = other->round + 1;
	}
	DL_APPEND(lane->turns, turn);
	if (lane->running < lane->width)
		run(turn);
	return turn->running;
}

void lane_leave(struct turn *turn)
{
	struct lane *lane = take_ptr(&turn->lane);
	struct turn *other, *first = NULL;

	if (!lane)
		return;
	DL_DELETE(lane->turns, turn);
	if (!turn->running)
		return;
	turn->running = false;
	lane->running--;
	DL_FOREACH(lane->turns, other) {
		if (!other->running && (!first || other->round < first->round))
			first = other;
	}
	if (first) {
		run(first);
		timer_start(first->wake, 0);
	}
}
