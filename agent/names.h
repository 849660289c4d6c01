/* Tables from the names in an OCI specification to the kernel's numbers. */
#pragma once

#include "lib/text.h"

/* A table ends with an empty entry. */
struct name {
	const char *text;
	uint32_t value;
};

#define NAME(constant)              \
	{                           \
#constant, constant \
	}

static inline bool name_find(const struct name *table, const char *text, uint32_t *ret)
{
	for (; table->text; table++) {
		if (text_equal(table->text, text)) {
			*ret = table->value;
			return true;
		}
	}
	return false;
}
