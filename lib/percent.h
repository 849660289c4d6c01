/* The escapes of URLs. */
#pragma once

#include "lib/span.h"

/*
 * Takes one byte, or one %XX, and returns the byte that it stands for. Takes nothing and fails with
 * -ENODATA at the end, and with -EINVAL at a '%' that begins no escape.
 */
int percent_take(struct span *in);
/* The same in a query, where a bare '+' is a space. */
int percent_take_in_query(struct span *in);
