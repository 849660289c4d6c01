#include "lib/clock.h"

#include "lib/text.h"

#include <time.h>

static int64_t read_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

int64_t clock_wall_ms(void)
{
	return read_ns(CLOCK_REALTIME) / 1000000;
}

int64_t clock_wall_us(void)
{
	return read_ns(CLOCK_REALTIME) / 1000;
}

int64_t clock_monotonic_ms(void)
{
	return read_ns(CLOCK_MONOTONIC) / 1000000;
}

int64_t clock_monotonic_ns(void)
{
	return read_ns(CLOCK_MONOTONIC);
}

static int days_in_year(int year)
{
	return 365 + (year % 4 == 0 && (year % 100 != 0 || year % 400 == 0));
}

/* By hand, since glibc's gmtime_r() reads /etc/localtime. */
void clock_format(char out[CLOCK_TEXT_SIZE], int64_t wall_ms)
{
	int months[] = { 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31 };
	int64_t ms = wall_ms > 0 ? wall_ms : 0;
	int day = (int)(ms / 86400000), second = (int)(ms / 1000 % 86400), year = 1970, month = 0;

	while (day >= days_in_year(year))
		day -= days_in_year(year++);
	months[1] += days_in_year(year) - 365;
	while (month < 11 && day >= months[month])
		day -= months[month++];
	text_print(out, CLOCK_TEXT_SIZE, "%04d-%02d-%02dT%02d:%02d:%02d.%03dZ", year, month + 1,
		   day + 1, second / 3600, second / 60 % 60, second % 60, (int)(ms % 1000));
}
