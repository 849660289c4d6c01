/* JSON-RPC 2.0, one message to a line. No I/O. */
#pragma once

#include "lib/json.h"

#define RPC_MAX_LINE (16 << 20)

enum {
	RPC_PARSE_ERROR = -32700,
	RPC_INVALID_REQUEST = -32600,
	RPC_METHOD_NOT_FOUND = -32601,
	RPC_INVALID_PARAMS = -32602,
};

/* Zeroed, it is empty. The caller appends to `input`, and takes all lines before it does again. */
struct rpc_lines {
	struct buf input;
	size_t searched;
	bool skipping;
};

/*
 * Returns 1 with the next line that is not blank, or 0 if there is none yet. A line that is too
 * long gives -EMSGSIZE once, and is dropped as it comes.
 */
int rpc_next_line(struct rpc_lines *lines, struct span *ret);
/* Any JSON value, whose strings may hold NULs. */
int rpc_parse(struct span line, json_t **ret, struct error *err);

/* It points into the value. */
struct rpc_message {
	json_t *id;	    /* NULL for a notification, or if it has no valid one */
	const char *method; /* NULL for a response */
	json_t *params;	    /* an object, or NULL */
};

/* Sets the id also when it fails. */
int rpc_read(const json_t *value, struct rpc_message *message, struct error *err);
/* The string, unless it is none or holds a NUL. */
const char *rpc_text(const json_t *value);

/*
 * These take the references to the result and to the data, which may be NULL. An error with no id
 * has none at all: MCP, unlike JSON-RPC, allows no null there.
 */
json_t *rpc_result(json_t *id, json_t *result);
json_t *rpc_error(json_t *id, int code, const char *message, json_t *data);
