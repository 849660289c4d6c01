/* The user's terminal, while a command in a sandbox has it. */
#pragma once

#include "lib/json.h"

/* `rows` and `columns`, which are 24 and 80 if we have no terminal. */
json_t *terminal_size(void);
/*
 * Puts standard input in raw mode if it is a terminal, until terminal_restore() or a fatal signal.
 * Call it again after a stop, since the shell will have put its own mode back.
 */
void terminal_make_raw(void);
/* After a command that was cut off, it also undoes what a full-screen program switches on. */
void terminal_restore(bool cut_off);
