/* Ctrl-C, SIGTERM and SIGHUP, for a verb that has something to undo before it ends. */
#pragma once

/* From now on the first of those signals is only noted. A second one ends the process. */
void interrupt_defer(void);
/* The signal that was noted, or 0. If the verb then fails, the process ends by that signal. */
int interrupt_signal(void);
