/* The guest's time of day. Left alone it follows the CPU's counter, and drifts by seconds a day. */
#pragma once

#include "lib/error.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/time.h>

/* The first call sets the clock. Later ones steer it without a jump, unless it is far off. */
int clock_follow(struct timeval host, struct error *err);
/* Only ever forwards, since a message that was held up cannot make a right clock seem behind. */
int clock_catch_up(int64_t unix_ms, struct error *err);
/* The next clock_follow() is a first one again. */
void clock_forget(void);

/* Zeroed at first. */
struct clock_history {
	bool was_set;
	int64_t behind_us; /* as last seen, and not made up for by a step */
};

enum clock_remedy {
	CLOCK_STEP,
	CLOCK_SLEW,
	CLOCK_WAIT,
};

/* What to do about a clock that seems so far behind the host's, or if negative, ahead of it. */
enum clock_remedy clock_judge(struct clock_history *history, int64_t behind_us);
