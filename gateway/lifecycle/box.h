/*
 * A sandbox as the SDKs know it: a Sandbox, and its claim if it has one. The claim, or else the
 * Sandbox, is the holder: it has the deadline and the record, and deleting it ends the sandbox.
 * No I/O.
 */
#pragma once

#include "lib/kube/object.h"

/* The deadline of a paused sandbox. Unlike none at all, a resume replaces it. */
#define BOX_NEVER_MS INT64_C(253402300799000)
#define BOX_NO_DEADLINE 0

#define ENVD_VERSION "0.6.4"

struct box {
	json_t *sandbox, *claim;
};

enum box_state {
	BOX_GONE, /* or nobody's yet */
	BOX_RUNNING,
	BOX_PAUSED
};

enum box_state box_state(const struct box *box, int64_t now_ms);
json_t *box_holder(const struct box *box);

/*
 * What a create said, and Kubernetes has no field for: {version, template, metadata, startedMs,
 * autoPause, request}. Empty for a Sandbox that was made in another way. NULL without memory.
 */
json_t *box_record(const struct box *box);
json_t *record_read(const json_t *object);
/* Takes the record, and gives the manifest its annotation. */
int record_write(json_t *manifest, json_t *record);

bool box_pauses_at_deadline(const struct box *box);
int64_t box_deadline_ms(const struct box *box);
/* Merge patches. The first is for the holder, and takes BOX_NO_DEADLINE too. */
json_t *box_shutdown_patch(const struct box *box, int64_t deadline_ms);
json_t *box_auto_pause_patch(const struct box *box, int64_t deadline_ms);
/* The API keeps whole seconds, and a sandbox must not end early. */
json_t *box_time(int64_t deadline_ms);

int64_t box_started_ms(const struct box *box, const json_t *record);
const char *box_template(const struct box *box, const json_t *record);
/* As an item of a list. */
json_t *box_describe(const struct box *box, int64_t now_ms);
