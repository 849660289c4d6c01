/* The input is a size of piece, whose low bits say what was asked, and a guest's response. */
#include "gateway/preview/answer.h"
#include "gateway/preview/scrub.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check(struct http_fields *fields)
{
	auto_buf struct buf store = { 0 };

	assert(answer_filter(fields, &store) == 0);
	answer_confine(fields);
	assert(http_check_fields(fields, NULL) == 0);
	assert(!http_has_field(fields, HTTP_NAMES("content-length", "transfer-encoding")));
	for (size_t i = 0; i < fields->len; i++) {
		struct span rest = fields->items[i].value;

		if (!http_equal(fields->items[i].name, "set-cookie"))
			continue;
		assert(!mentions_link(rest));
		while (span_take_until(&rest, ';', NULL)) {
			http_skip_space(&rest);
			assert(!http_take_prefix(&rest, "domain"));
		}
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span text = SPAN(data, size), piece = { 0 };
	struct answer answer = { 0 };
	struct http_response head;
	int r = ANSWER_WAIT;
	uint32_t step;

	if (!span_take_be(&text, 1, &step))
		return 0;
	answer.to_head = step & 1;
	answer.to_upgrade = step & 2;
	while (r == ANSWER_WAIT && text.len > 0) {
		span_take(&text, step < text.len ? step + 1 : text.len, &piece);
		assert(answer.input.len <= HTTP_MAX_HEAD && answer_feed(&answer, piece) == 0);
		while ((r = answer_read(&answer, &head, &piece, NULL)) == ANSWER_HEAD ||
		       r == ANSWER_DATA)
			if (r == ANSWER_HEAD)
				check(&head.message.fields);
	}
	answer_done(&answer);
	return 0;
}
