/* A credential as a plan carries it: ready to send, whether it was stored or minted. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

/* In bytes, for each of its values. */
#define CREDENTIAL_MAX_VALUE 16384
#define CREDENTIAL_MAX_FIELD 128
#define CREDENTIAL_MAX_HEADERS 8

enum credential_kind {
	CREDENTIAL_HEADER,
	CREDENTIAL_BASIC,
	CREDENTIAL_QUERY,
	CREDENTIAL_AWS
};

/* The strings point into the JSON, and are printable ASCII. Those that do not apply are NULL. */
struct credential {
	const char *name;	 /* for audit records; NULL if the rule has no credential */
	const char *unavailable; /* why it cannot be sent. If set, only kind and the fields are. */
	enum credential_kind kind;
	const char *field;  /* the header's or the query parameter's name */
	const char *prefix; /* what the header has before the secret; optional */
	const char *user;   /* Basic's user name, or AWS's access key id */
	const char *secret; /* the token, password or secret access key */
	const char *session_token, *region, *service; /* AWS; each is optional */
	const json_t *more; /* further headers, each with a `field`, a `prefix` and a `secret` */
	int64_t expires_ms; /* by the wall clock; 0 means never */
};

/* Values that could not be sent make it unavailable. Only a wrong shape is an error. */
int credential_parse(json_t *json, struct credential *ret, struct error *err);
/* Whether both would put the same bytes in a request. */
bool credential_equal(const struct credential *a, const struct credential *b);

/* The message gives the right form. */
int credential_check_field(enum credential_kind kind, const char *field, struct error *err);
/*
 * Finds the token in a Secret's value, less the byte-order mark and final line end that a file may
 * have been saved with. The message never quotes the value.
 */
int credential_trim_value(struct span value, struct span *ret, struct error *err);
