/* An exec of ASK_COMMAND, which the node answers. The guest hears nothing of it, and may sleep. */
#pragma once

#include "shim/process.h"

/* The process has been started detached. It ends by itself, now or later. */
void ask_start(struct process *process);
