/* The calls of one message that get one message back. */
#pragma once

#include "gateway/inside/answers.h"
#include "gateway/inside/asks.h"
#include "gateway/request.h"

struct unary {
	const char *operation;
	asks_fn *asks; /* NULL if the request has no fields */
	/* Of `done`, or for a list of each item. */
	answer_fn *answer;
	/* For a list: the type of the session's messages, and the answer's field. */
	const char *item, *list;
};

int unary_serve(struct request *request, const struct unary *unary, struct error *err);
