#include "lib/percent.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

int percent_take(struct span *in)
{
	const uint8_t *at = in->ptr;

	if (in->len == 0)
		return -ENODATA;
	if (at[0] != '%') {
		span_take(in, 1, NULL);
		return at[0];
	}
	if (in->len < 3 || !isxdigit(at[1]) || !isxdigit(at[2]))
		return -EINVAL;
	span_take(in, 3, NULL);
	return (int)strtol((char[]){ (char)at[1], (char)at[2], '\0' }, NULL, 16);
}

int percent_take_in_query(struct span *in)
{
	size_t before = in->len;
	int byte = percent_take(in);

	return byte == '+' && before - in->len == 1 ? ' ' : byte;
}
