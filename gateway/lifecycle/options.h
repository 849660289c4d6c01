/*
 * The bodies of lifecycle calls. A field that is not served fails with ENOSYS and its name, unless
 * its value asks for nothing, so no option is ever ignored. No I/O.
 */
#pragma once

#include "lib/json.h"

#define MAX_FORKS 20
/* Follows a snapshot's name in its id. No pool can have it in its name. */
#define SNAPSHOT_TAG ":default"
#define OBJECT_NAME_SIZE 254

enum call_kind {
	CALL_CREATE,
	CALL_CONNECT,
	CALL_TIMEOUT,
	CALL_REFRESH,
	CALL_PAUSE,
	CALL_FORK,
	CALL_SNAPSHOT,
	CALL_NETWORK
};

/* It lends from the body, but for the rules. */
struct options {
	char name[OBJECT_NAME_SIZE]; /* of the template, or of the new snapshot */
	bool names_snapshot;
	int64_t timeout_ms; /* the caller sets the default */
	bool auto_pause;
	unsigned count;
	json_t *metadata, *env;
	json_t *rules; /* as in rules.h, or NULL for a create that has none */
};

int options_parse(enum call_kind kind, json_t *body, struct options *options, struct error *err);
void options_done(struct options *options);

/* An object's name, alone or with the tag. Returns 1 if it has the tag. */
int template_id_parse(const char *text, char name[OBJECT_NAME_SIZE], struct error *err);

/* Whether the value is null, false or empty. */
bool option_is_idle(const json_t *value);
/* Fails with ENOSYS. The hint may be NULL. */
int option_refuse(const char *parent, const char *field, const char *hint, struct error *err);
