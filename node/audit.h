/* Audit records on their way to the store, as lines. It never blocks, and counts what it drops. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

#define AUDIT_VERSION 1
#define AUDIT_MAX_LINE (16 * 1024)
#define AUDIT_MAX_BACKLOG (4 << 20)
/* Beyond that, out of the reach of egress: one for the shims' records, then one for the node's. */
#define AUDIT_RESERVE (1 << 20)

/* The descriptor becomes non-blocking, and stays the caller's. */
int audit_start(int fd, struct error *err);
/* Writes what it can without waiting. */
void audit_stop(void);

/* The fields that name a plan's pod, or NULL without memory. */
json_t *audit_subject(const json_t *plan);
/* The record cannot override the version, the time or the subject. NULL counts as dropped. */
void audit_write(json_t *subject, json_t *record);
/* The same, but without memory it counts nothing and fails, for a caller that can try again. */
int audit_try_write(json_t *subject, json_t *record);
/* Whether a record that can wait, or whose command can be refused, is to be written now. */
bool audit_has_room(void);
/* Hands over what it can now, and not with the next batch. */
void audit_flush(void);
/* Whether a proxy may write it: it is flat, about egress, and claims no field of the others'. */
bool audit_is_egress(json_t *record);
/* Appends the line that audit_write() would write. The subject may be NULL. */
int audit_format(struct buf *out, json_t *subject, json_t *record);
