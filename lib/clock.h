#pragma once

#include <stdint.h>

#define CLOCK_TEXT_SIZE 32

int64_t clock_wall_ms(void);
int64_t clock_wall_us(void);
int64_t clock_monotonic_ms(void);
int64_t clock_monotonic_ns(void);
/* RFC 3339 in UTC, with milliseconds. Opens no zone file, so it is safe under seccomp. */
void clock_format(char out[CLOCK_TEXT_SIZE], int64_t wall_ms);
