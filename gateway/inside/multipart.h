/* Finds the parts of a multipart/form-data body (RFC 7578) as its bytes arrive. No I/O. */
#pragma once

#include "lib/buf.h"
#include "lib/error.h"

#define MULTIPART_MAX_BOUNDARY 70
/* Also the most that a reader is ever left to keep. */
#define MULTIPART_MAX_HEAD (16 << 10)

struct multipart {
	enum {
		MULTIPART_AT_START,
		MULTIPART_AT_PREAMBLE,
		MULTIPART_AT_HEAD,
		MULTIPART_AT_DATA,
		MULTIPART_AT_EPILOGUE,
	} position;
	char delimiter[sizeof("\r\n--") + MULTIPART_MAX_BOUNDARY];
	/* Of the current part. Either may be empty. */
	struct buf name, filename;
};

enum multipart_event {
	MULTIPART_WAIT, /* for more bytes */
	MULTIPART_PART,
	MULTIPART_DATA, /* never empty */
	MULTIPART_PART_END,
};

/* Takes the value of Content-Type. The parser must be zeroed. */
int multipart_start(struct multipart *parser, struct span content_type, struct error *err);
void multipart_done(struct multipart *parser);

/* Takes what it can use from *in. Returns an event, or a negative errno. */
int multipart_read(struct multipart *parser, struct span *in, struct span *ret_data,
		   struct error *err);

static inline bool multipart_is_complete(const struct multipart *parser)
{
	return parser->position == MULTIPART_AT_EPILOGUE;
}
