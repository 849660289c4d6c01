#include "cli/mcp/excerpt.h"

#include "lib/session.h"

#include <sys/param.h>

#define MAX_CONTINUATION 3
#define REPLACEMENT_GROWTH 2 /* U+FFFD has so many more bytes than the one that it stands for */
#define SAMPLE 4096
#define TOLERATED_BYTES 8
#define TOLERATED_PERCENT 10

int excerpt_add(struct excerpt *excerpt, struct span bytes)
{
	struct span kept = { 0 };

	excerpt->total += bytes.len;
	span_take(&bytes, MIN(bytes.len, EXCERPT_MAX_KEPT - excerpt->start.len), &kept);
	if (buf_append(&excerpt->start, kept) < 0)
		return -ENOMEM;
	if (bytes.len == 0)
		return 0;
	/* The tail may begin in what was kept. */
	if (excerpt->end.len == 0 &&
	    buf_append(&excerpt->end,
		       SPAN(excerpt->start.data + EXCERPT_MAX_KEPT - EXCERPT_MAX_SHOWN,
			    EXCERPT_MAX_SHOWN)) < 0)
		return -ENOMEM;
	if (buf_append(&excerpt->end, bytes) < 0)
		return -ENOMEM;
	buf_consume(&excerpt->end, excerpt->end.len - EXCERPT_MAX_SHOWN);
	return 0;
}

void excerpt_done(struct excerpt *excerpt)
{
	buf_done(&excerpt->start);
	buf_done(&excerpt->end);
}

static bool continues(uint8_t byte)
{
	return (byte & 0xc0) == 0x80;
}

struct span excerpt_whole_characters(struct span bytes)
{
	for (size_t back = 1; back <= MAX_CONTINUATION && back <= bytes.len; back++) {
		uint8_t byte = bytes.ptr[bytes.len - back];
		size_t len = 1 + (byte >= 0xc0) + (byte >= 0xe0) + (byte >= 0xf0);

		if (!continues(byte))
			return len > back ? SPAN(bytes.ptr, bytes.len - back) : bytes;
	}
	return bytes;
}

/* A log with a few bytes of Latin-1, or the NULs of find -print0, still counts as text. */
static bool is_binary(const struct excerpt *excerpt)
{
	struct span sample = SPAN(excerpt->start.data, MIN(excerpt->start.len, SAMPLE));
	auto_json json_t *text = session_text(sample);
	size_t bad = text ? (json_string_length(text) - sample.len) / REPLACEMENT_GROWTH : 0;

	return bad > TOLERATED_BYTES && bad * 100 > sample.len * TOLERATED_PERCENT;
}

bool excerpt_fits(const struct excerpt *excerpt, size_t limit)
{
	return excerpt->total <= limit && !is_binary(excerpt);
}

static struct span tail_of(const struct excerpt *excerpt, size_t len)
{
	struct span tail = buf_span(excerpt->end.len ? &excerpt->end : &excerpt->start);

	span_take(&tail, tail.len - len, NULL);
	for (int i = 0; i < MAX_CONTINUATION && tail.len > 0 && continues(tail.ptr[0]); i++)
		span_take(&tail, 1, NULL);
	return tail;
}

static int add_advice(struct buf *out, const struct excerpt *excerpt, const char *saved)
{
	if (!saved)
		return buf_printf(out,
				  "To see it, redirect the output to a file and use read_file");
	if (excerpt->total > excerpt->start.len)
		return buf_printf(out, "The first %zu bytes are in %s, for read_file or grep",
				  excerpt->start.len, saved);
	return buf_printf(out, "All of it is in %s, for read_file or grep", saved);
}

json_t *excerpt_text(const struct excerpt *excerpt, size_t limit, const char *saved)
{
	auto_buf struct buf out = { 0 };
	struct span head, tail;

	limit = MIN(limit, EXCERPT_MAX_SHOWN);
	if (excerpt_fits(excerpt, limit))
		return session_text(buf_span(&excerpt->start));
	if (is_binary(excerpt)) {
		if (buf_printf(&out, "[%ju bytes of binary data. ", (uintmax_t)excerpt->total) <
			    0 ||
		    add_advice(&out, excerpt, saved) < 0 || buf_printf(&out, "]") < 0)
			return NULL;
		return session_text(buf_span(&out));
	}
	head = excerpt_whole_characters(SPAN(excerpt->start.data, limit / 2));
	tail = tail_of(excerpt, limit - limit / 2);
	if (buf_append(&out, head) < 0 ||
	    buf_printf(&out, "\n[%ju of %ju bytes are cut here, from offset %zu. ",
		       (uintmax_t)(excerpt->total - head.len - tail.len), (uintmax_t)excerpt->total,
		       head.len) < 0 ||
	    add_advice(&out, excerpt, saved) < 0 || buf_printf(&out, "]\n") < 0 ||
	    buf_append(&out, tail) < 0)
		return NULL;
	return session_text(buf_span(&out));
}
