/*
 * Finds the files in an upload's body, which is one file, one file in gzip, or a form with any
 * number of them. No I/O.
 */
#pragma once

#include "gateway/inside/multipart.h"

#include <zlib.h>

/* Zeroed, it may be released. */
struct unwrap {
	enum {
		UNWRAP_PLAIN,
		UNWRAP_GZIP,
		UNWRAP_FORM
	} wrapping;
	bool is_in_file, has_had_file;
	struct multipart form;
	z_stream zlib;
	bool is_at_gzip_end;
	struct buf inflated;
};

enum unwrap_event {
	UNWRAP_WAIT, /* for more bytes */
	UNWRAP_FILE, /* the span is the name that a form gives it, or empty */
	UNWRAP_DATA, /* the span is never empty */
	UNWRAP_FILE_END,
	UNWRAP_END,
};

/* Takes the values of Content-Type and Content-Encoding. */
int unwrap_start(struct unwrap *unwrap, struct span type, struct span encoding, struct error *err);
void unwrap_done(struct unwrap *unwrap);

/*
 * Takes what it can use from *in, after which no more comes if `is_last`. Returns an event, whose
 * span lasts until the next call, or a negative errno. A file that is cut short never ends.
 */
int unwrap_read(struct unwrap *unwrap, struct span *in, bool is_last, struct span *ret,
		struct error *err);
