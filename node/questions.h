/*
 * Answers what a pod's user asks of the node. docs/sessions.md has the questions. Whoever may exec
 * into the pod may ask, so each is hostile, and its size, rate and concurrency are bounded here.
 */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

/* As compact JSON. An answer leaves room for the fields of the message that carries it. */
#define QUESTION_MAX_SIZE (16 << 10)
#define QUESTION_MAX_ANSWER (960 << 10)

struct question;
/*
 * Exactly one of answer, a borrowed object, and failure is set. It comes from the loop, within 30
 * seconds, and the question has been freed.
 */
typedef void question_done_fn(void *ctx, json_t *answer, const struct error *failure);

/* About the pod of that plan, as plans_get() has it. Keeps neither it nor asked, which may be NULL.
 */
int question_start(const json_t *plan, const json_t *asked, question_done_fn *fn, void *ctx,
		   struct question **ret, struct error *err);
/* No callback follows. Accepts NULL. */
void question_cancel(struct question *question);
