/* The last lines that another process wrote, kept to explain its failure. */
#pragma once

#include "lib/error.h"

struct tail;

/* *ret_fd is the end to write to, for the caller to hand over and close. */
int tail_new(struct tail **ret, int *ret_fd, struct error *err);
void tail_free(struct tail *tail);
DEFINE_CLEANUP(struct tail *, tail_free)

/* All that is kept, on one line, or "". Valid until the loop next runs. */
const char *tail_text(struct tail *tail);
