/* One request to a preview. serve.c admits it, and relay.c carries it to the guest and back. */
#pragma once

#include "gateway/line.h"
#include "gateway/preview/answer.h"
#include "gateway/preview/seats.h"
#include "lib/loop.h"
#include "lib/preview_link.h"

enum admission {
	BY_LINK,
	BY_COOKIE,
	BY_TOKEN,
	AS_PUBLIC
};

/* The request's state. */
struct visit {
	struct request *request;
	unsigned port;
	enum admission admission;
	struct preview_link link; /* of the first two */

	struct seat seat;
	struct line *line;
	struct answer answer;
	struct timer *patrol;
	int64_t last_active_ms;
};

void visit_done(void *state);
/* Whether the admission holds now. */
int visit_check(const struct visit *visit, struct error *err);
/* Gives the viewer the cookie for the link in the request's query. */
void visit_set_cookie(const struct visit *visit);
/* Ends the request, with a page of plain text if nothing has been sent yet. */
void visit_refuse(const struct visit *visit, unsigned status, const char *format, ...) PRINTF(3, 4);
/* The same, for a failure of visit_check(). */
void visit_turn_away(const struct visit *visit, const struct error *why);
/* For an answer that is the gateway's own, and not the guest's. */
void visit_add_own_headers(const struct visit *visit);

/* Sees to it that the request ends. */
void relay_start(struct visit *visit);
