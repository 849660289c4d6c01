/* What happens between finding a request's route and running its handler. */
#pragma once

#include "gateway/router.h"
#include "gateway/tokens.h"

struct applicant {
	const struct route *route;
	json_t *operand;    /* lent; may be NULL */
	bool names_sandbox; /* the request has its id, or "" if that is malformed */
	/* If there is one, it stands for the credential and the namespace. */
	struct span token;
	enum token_purpose purpose;
};

/* Ends the request, or gives it to the route's handler. */
void admission_start(struct request *request, const struct applicant *applicant);
