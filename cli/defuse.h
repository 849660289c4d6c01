/* Makes a stream of any bytes safe for a terminal, and leaves lines of UTF-8 as they are. No I/O.
 */
#pragma once

#include "lib/buf.h"

/*
 * Moves bytes from *in to *out, and writes those that could drive a terminal as \xNN. Unless this
 * is the end, the first bytes of a character or of a line's end stay in *in.
 */
int defuse(struct buf *in, bool is_end, struct buf *out);
