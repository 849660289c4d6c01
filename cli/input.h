/* A file that the user names. It may be a pipe, as from <(...), or "-" for standard input. */
#pragma once

#include "lib/buf.h"
#include "lib/error.h"

/* Appends all of it to *out. -EFBIG past max. */
int input_read(const char *path, size_t max, struct buf *out, struct error *err);
