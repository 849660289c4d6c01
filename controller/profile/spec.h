/* A SandboxProfile's spec, and the form in which the cache holds it. Nothing here does I/O. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

enum limit {
	LIMIT_LIFETIME, /* seconds */
	LIMIT_COMMAND,	/* seconds */
	LIMIT_PIDS,
	LIMIT_DISK, /* MiB */
	N_LIMITS
};

/* Its path below `spec`, which is also its key in the compiled form. */
const char *limit_field(enum limit limit);
/* Reads a value as a spec has it. The message says what the value must be. */
int limit_parse(enum limit limit, const json_t *value, int64_t *ret, struct error *err);

#define LIMIT_TEXT_SIZE 32
/* The reverse. */
void limit_format(enum limit limit, int64_t value, char out[LIMIT_TEXT_SIZE]);

/*
 * The result has `podSelector`, and whichever of these the spec sets: each limit, `warning` and
 * `sleep` in seconds, `tcp` and `udp` as ranges, the fields of `replacement` and `save`,
 * `afterRestore` as a plan has it, and `diskImages` as a list of names.
 */
int spec_compile(const json_t *spec, json_t **ret, struct error *err);
