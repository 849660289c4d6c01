/* Lays rows out in columns. No I/O. */
#pragma once

#include "cli/print.h"

/* Appends a line of titles and a line for each row, in printable ASCII. */
int table_format(const struct column *columns, const json_t *rows, bool wide, int64_t now_ms,
		 struct buf *out);
