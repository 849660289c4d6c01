/* Decides when a pod has been idle for long enough to sleep. docs/sleep.md has the rules. */
#pragma once

#include "lib/json.h"

struct idle;
struct pod;

/* Borrows the pod. Returns NULL without memory, and all the others accept NULL. */
struct idle *idle_new(struct pod *pod);
void idle_free(struct idle *idle);

void idle_follow_plan(struct idle *idle, const json_t *plan);
/* Starts the wait afresh. */
void idle_note_activity(struct idle *idle);
/* After each change of presence. */
void idle_note_presence(struct idle *idle);
/* Of a sleep. The next is put off, for longer each time. */
void idle_note_failure(struct idle *idle);

/* A chore is something that kubelet has the guest do. Its CPU is not work, but it is let finish. */
void idle_begin_chore(struct idle *idle);
void idle_end_chore(struct idle *idle);
/* Ends a chore that was an exec probe. The entry is its own in the plan's probes.exec. */
void idle_end_probe(struct idle *idle, const json_t *entry, bool passed);
