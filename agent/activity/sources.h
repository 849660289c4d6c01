/* Where the reports come from. The kernel queues their events, so no workload waits for us. */
#pragma once

#include "lib/error.h"
#include "lib/loop.h"

/*
 * Each source calls `news` for as long as it is armed and has events. Collecting moves a bounded
 * number of those to queue.h, and returns whether there were any.
 */

int execs_setup(watch_fn *news, struct error *err);
void execs_note_container(const char *id, int cgroup_fd);
void execs_enable(bool enabled);
void execs_arm(bool armed);
bool execs_collect(void);
void execs_discard(void);

void changes_setup(watch_fn *news);
void changes_note_volume(const char *path);
/* Enabling again also takes in the volumes that have been noted since. */
void changes_enable(bool enabled);
void changes_arm(bool armed);
bool changes_collect(void);
void changes_discard(void);
/* Whether some filesystem could not be watched. */
bool changes_have_failed(void);
