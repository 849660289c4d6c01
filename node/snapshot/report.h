/* What the controller and the shims are told of an entry. */
#pragma once

#include "node/snapshot/entry.h"

/* Sends its state, if that is news. */
void report_state(struct entry *entry);
/* To each shim that waits for one, as soon as it can never change. */
void report_verdicts(const struct entry *entry);
