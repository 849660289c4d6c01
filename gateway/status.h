/* How a failure reads to a client. No I/O. */
#pragma once

#include "gateway/request.h"

#define ERROR_LONG_TARGET EDESTADDRREQ

struct failure_answer {
	unsigned status;
	const char *type;
	struct buf body;
};

unsigned status_for(int code);
const char *status_reason(unsigned status);
/* The caller frees the body, which is empty if there was no memory for it. */
struct failure_answer status_describe(const struct error *failure, enum dialect dialect,
				      bool has_begun);
