/* A session's first message, and checked ways of reading a message. */
#pragma once

#include "lib/proto/kata_oci.pb-c.h"
#include "lib/session.h"

struct request {
	struct container *container;
	const Grpc__Process *exec; /* the session's own, and the pattern for what it starts */
	json_t *fields;
};

/* Each leaves *ret as it is if the field is absent or null, and fails if it is of another type. */
int request_text(const json_t *fields, const char *key, const char **ret, struct error *err);
int request_number(const json_t *fields, const char *key, uint64_t max, uint64_t *ret,
		   struct error *err);
/* An object whose values are strings. */
int request_texts(const json_t *fields, const char *key, json_t **ret, struct error *err);

/* `timeoutMs`, under each ceiling among the exec's arguments. 0 is none. */
int request_timeout(const struct request *request, uint64_t *ret_ms, struct error *err);
