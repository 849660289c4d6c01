/*
 * From what an SDK asks of envd to the fields of a session's request. Messages are in protobuf's
 * JSON form, where a field that is absent has its zero value. No I/O.
 */
#pragma once

#include "lib/http.h"
#include "lib/json.h"

/* The extended attributes that hold a file's metadata. */
#define METADATA_PREFIX "user.e2b."

/* Each adds to the fields what the message says, or fails with EINVAL. */
typedef int asks_fn(const json_t *message, json_t *fields, struct error *err);
asks_fn asks_start, asks_process, asks_signal, asks_resize;
asks_fn asks_path, asks_list, asks_move, asks_watch, asks_watcher;

/* Appends the bytes of a message's `input`. */
int asks_input(const json_t *message, struct buf *out, struct error *err);

/* The user that an Authorization header names, or NULL in *ret if it is not for that. */
int asks_user(struct span authorization, json_t **ret, struct error *err);
/* The extended attributes for a request's X-Metadata-… headers. */
int asks_metadata(const struct http_fields *headers, json_t **ret, struct error *err);

struct byte_range {
	uint64_t first, last;
};
/* False for all but "bytes=A-B" and "bytes=A-", since a server may ignore any range. */
bool asks_range(struct span header, struct byte_range *ret);
