/* What process.c, which has a process's life, needs of the files beside it. */
#pragma once

#include "shim/process.h"

/* process_reply.c */
void process_answer_waiters(struct process *process);
/* Sends at once those that were being held back. */
void process_flush_replies(struct process *process);

/* process_signal.c. The first two are the callbacks of the process's timers. */
void process_on_kill_deadline(void *ctx);
void process_on_stop_due(void *ctx);
/* Returns whether a stop has to wait, in which case process_on_stop_due() follows. */
bool process_defer_stop(struct process *process);
