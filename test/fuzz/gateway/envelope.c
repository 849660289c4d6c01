/* What a client sends: envelopes, the messages in them, and the headers that go with a call. */
#include "gateway/inside/envelope.h"
#include "gateway/inside/asks.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_message(const json_t *message)
{
	static asks_fn *const readers[] = { asks_start,	 asks_process, asks_signal,
					    asks_resize, asks_path,    asks_list,
					    asks_move,	 asks_watch,   asks_watcher };
	auto_buf struct buf input = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(readers); i++) {
		auto_json json_t *fields = json_object();
		int r = readers[i](message, fields, NULL);

		assert(r == 0 || r == -EINVAL);
		/* A message chooses neither the operation nor who it runs as. */
		assert(!json_at(fields, "type") && !json_at(fields, "user"));
	}
	asks_input(message, &input, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span rest = SPAN(data, size);
	auto_json json_t *user = NULL;
	struct byte_range range;

	if (asks_range(rest, &range))
		assert(range.first <= range.last && range.last < INT64_MAX);
	if (asks_user(rest, &user, NULL) == 0 && user)
		assert(strlen(json_string_value(user)) == json_string_length(user));
	for (;;) {
		auto_json json_t *message = NULL;
		ssize_t len = envelope_decode(rest, &message, NULL);

		if (len <= 0)
			return 0;
		assert((size_t)len <= rest.len);
		span_take(&rest, len, NULL);
		read_message(message);
	}
}
