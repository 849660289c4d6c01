#include "agent/wall_clock.h"

#define US_PER_S 1000000
#define MAX_SLEW_US US_PER_S
#define AGREEMENT_US (US_PER_S / 10)

/*
 * A message that was held up makes a right clock seem ahead, but never behind. Two are unlikely to
 * be held up for just as long.
 */
enum clock_remedy clock_judge(struct clock_history *history, int64_t behind_us)
{
	bool confirmed = llabs(behind_us - history->behind_us) < AGREEMENT_US;

	if (!history->was_set || behind_us > MAX_SLEW_US ||
	    (behind_us < -MAX_SLEW_US && confirmed)) {
		*history = (struct clock_history){ .was_set = true };
		return CLOCK_STEP;
	}
	history->behind_us = behind_us;
	return behind_us < -MAX_SLEW_US ? CLOCK_WAIT : CLOCK_SLEW;
}

static struct clock_history seen;

void clock_forget(void)
{
	seen = (struct clock_history){ 0 };
}

int clock_follow(struct timeval host, struct error *err)
{
	struct timeval own, behind;
	enum clock_remedy remedy;

	gettimeofday(&own, NULL);
	timersub(&host, &own, &behind);
	remedy = clock_judge(&seen, behind.tv_sec * US_PER_S + behind.tv_usec);
	if ((remedy == CLOCK_STEP && settimeofday(&host, NULL) < 0) ||
	    (remedy == CLOCK_SLEW && adjtime(&behind, NULL) < 0))
		return error_set(err, errno, "set the clock");
	return 0;
}

int clock_catch_up(int64_t unix_ms, struct error *err)
{
	struct timeval host = { unix_ms / 1000, unix_ms % 1000 * 1000 }, own;

	gettimeofday(&own, NULL);
	if (timercmp(&own, &host, <) && settimeofday(&host, NULL) < 0)
		return error_set(err, errno, "set the clock");
	return 0;
}
