#include "agent/session/splitter.h"

#include <sys/param.h>

/* Returns whether there are that many now. */
static int gather(struct splitter *splitter, struct span *chunk, size_t wanted, struct error *err)
{
	struct span more = { 0 };

	if (splitter->gathered.len < wanted)
		span_take(chunk, MIN(chunk->len, wanted - splitter->gathered.len), &more);
	if (buf_append(&splitter->gathered, more) < 0)
		return error_oom(err);
	return splitter->gathered.len >= wanted;
}

/* Returns 1 once there is a header, and for a message its payload too. */
static int begin_frame(struct splitter *splitter, struct span *chunk, struct error *err)
{
	auto_frame struct session_frame unused = { 0 };
	int r = gather(splitter, chunk, SESSION_HEADER, err);
	struct span header = SPAN(buf_span(&splitter->gathered).ptr, SESSION_HEADER);
	uint32_t kind = 0, len = 0;

	if (r <= 0 || (r = (int)session_decode(header, &unused, err)) < 0)
		return r;
	span_take_be(&header, 1, &kind);
	span_take_be(&header, header.len, &len);
	splitter->kind = kind;
	if (kind == SESSION_MESSAGE)
		return gather(splitter, chunk, SESSION_HEADER + len, err);
	splitter->data_left = len;
	return 1;
}

int splitter_peek(struct splitter *splitter, struct span *chunk, struct piece *ret,
		  struct error *err)
{
	int r = splitter->data_left > 0 ? 1 : begin_frame(splitter, chunk, err);

	if (r <= 0)
		return r;
	if (splitter->data_left > 0 && chunk->len == 0)
		return 0;
	ret->kind = splitter->kind;
	if (splitter->kind == SESSION_MESSAGE)
		ret->bytes = buf_span(&splitter->gathered);
	else
		ret->bytes = SPAN(chunk->ptr, MIN(chunk->len, splitter->data_left));
	return 1;
}

void splitter_drop(struct splitter *splitter, struct span *chunk)
{
	size_t n = MIN(chunk->len, splitter->data_left);

	span_take(chunk, n, NULL);
	splitter->data_left -= n;
	buf_done(&splitter->gathered);
}

void splitter_done(struct splitter *splitter)
{
	buf_done(&splitter->gathered);
}
