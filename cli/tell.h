/* What the command says to a person, on standard error. Standard output is for results. */
#pragma once

#include "lib/scope.h"

#include <stdint.h>

/* One line. Bytes outside printable ASCII are escaped, so no guest's text can drive a terminal. */
void tell(const char *format, ...) PRINTF(1, 2);
/* On a terminal, a line that the next message replaces. Cheap enough to call for every block. */
void tell_progress(const char *activity, uint64_t bytes);
/* The same with the time so far. Without a terminal, it is a line whenever the text changes. */
void tell_waiting(const char *text, int64_t elapsed_ms);
void tell_progress_end(void);
