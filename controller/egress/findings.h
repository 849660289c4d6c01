/*
 * What compiling a plan found out about each policy that had a part in it, by the policy's id:
 * {trouble, message} for its worst trouble, or {} for none.
 */
#pragma once

#include "lib/json.h"

/* The reasons of the condition Enforced, the worst first. */
enum trouble {
	TROUBLE_INVALID,
	TROUBLE_BLOCKED,
	TROUBLE_LIMIT,
	TROUBLE_OTHER_CLASS,
	TROUBLE_CREDENTIAL,
	TROUBLE_CONFLICT,
	TROUBLE_SERVICE,
	TROUBLE_CEILING,
	TROUBLE_AUDIT,
	TROUBLE_RIVAL,
	TROUBLE_PENDING,
	TROUBLE_NONE
};

const char *trouble_reason(enum trouble trouble);

/* `id` is the policy's, or that of one of its rules. Of equal troubles, the first is kept. */
int findings_add(json_t *findings, const char *id, enum trouble trouble, const char *format, ...)
	PRINTF(4, 5);
/* Notes that the policy had a part. */
int findings_touch(json_t *findings, const char *policy_id);
enum trouble finding_trouble(const json_t *finding);

/* Notes that the plan is not yet all that it should be, whatever else is wrong with a policy. */
int findings_await(json_t *findings, const char *format, ...) PRINTF(2, 3);
/* The first such note, or NULL. */
const char *findings_awaited(const json_t *findings);
