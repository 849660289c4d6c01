/* Reads a guest's response as it arrives, and decides what of it a viewer gets. No I/O. */
#pragma once

#include "lib/buf.h"
#include "lib/http_body.h"

/* Zeroed but for what was asked, it awaits the head. */
struct answer {
	bool to_head, to_upgrade;

	bool has_head;
	unsigned n_interim;
	struct http_body body;
	struct buf input;
};

enum answer_event {
	ANSWER_WAIT,
	ANSWER_HEAD,
	ANSWER_DATA, /* after a 101, whatever follows */
	ANSWER_END
};

void answer_done(struct answer *answer);
/* Read until ANSWER_WAIT after each, and it never keeps more than these bytes and one head. */
int answer_feed(struct answer *answer, struct span bytes);
/* Returns an event or a negative errno. Its output lasts until the next feed. */
int answer_read(struct answer *answer, struct http_response *ret_head, struct span *ret_data,
		struct error *err);
/* Whether the end of the connection is the proper end of the answer. */
bool answer_ends_at_close(const struct answer *answer);

/*
 * Removes the fields that could reach beyond the guest's own origin or take a link, and those that
 * frame the message. Rewritten values go in `store`, which must be empty.
 */
int answer_filter(struct http_fields *fields, struct buf *store);
/* For a viewer with our cookie: keeps other origins from using what the browser has cached. */
void answer_confine(struct http_fields *fields);
