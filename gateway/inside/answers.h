/*
 * From what the agent says to what an SDK expects of envd. The agent is hostile, so each answer is
 * built anew from fields whose type and size have been checked. No I/O.
 */
#pragma once

#include "lib/json.h"

/* Each takes a whole message, and returns NULL if that makes no sense. */
typedef json_t *answer_fn(const json_t *message);

/* Of `done`: {}, {"entry": …} and {"watcherId": …}. */
answer_fn answer_nothing, answer_with_entry, answer_with_watcher;
/* An EntryInfo, the shorter one that an upload returns, a FilesystemEvent and a ProcessInfo. */
answer_fn answer_entry, answer_written, answer_change, answer_command;
/* The first and the last event of a command. */
answer_fn answer_started, answer_exited;

/* The code under which the SDKs raise the right exception for this one of the agent's. */
int answer_code(int code);
