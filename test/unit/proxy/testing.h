/* cmocka, and a seeded generator for property tests. */
#pragma once

#include "lib/span.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* A string literal, with any NUL that it holds. */
#define BYTES(literal) SPAN(literal, sizeof(literal) - 1)

static inline size_t random_below(size_t limit)
{
	static uint64_t state = 0x53756e616261;

	state ^= state << 13;
	state ^= state >> 7;
	state ^= state << 17;
	return state % limit;
}

static inline void assert_text(struct span actual, const char *expected)
{
	assert_int_equal(actual.len, strlen(expected));
	assert_true(span_equal(actual, span_from(expected)));
}
