/*
 * What may come next on a command line, in the form that kubectl asks of its plugins: a line for
 * each word, perhaps with a tab and a description, and then ":4", or ":0" if files may come.
 */
#pragma once

/* The first operand that makes the command do this, for the shells' scripts. */
#define COMPLETE_VERB "__complete"
/* The name under which it does nothing else. */
#define COMPLETE_PROGRAM "kubectl_complete-sunaba"

/* The words follow the command's name, and the last is unfinished. It never fails. */
void complete(char *const *words);
