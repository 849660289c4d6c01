#include "gateway/inside/unwrap.h"

#include "lib/http.h"

#include <limits.h>
#include <sys/param.h>

/* However far a few bytes inflate, they do so a piece at a time, as the reader has room. */
#define INFLATED_PIECE (64 << 10)
#define GZIP_ONLY 16

int unwrap_start(struct unwrap *unwrap, struct span type, struct span encoding, struct error *err)
{
	struct span rest = type;
	bool is_encoded = encoding.len > 0 && !http_equal(encoding, "identity");

	if (http_take_prefix(&rest, "multipart/form-data")) {
		if (is_encoded)
			return error_msg(err, EINVAL, "a form cannot have a Content-Encoding");
		unwrap->wrapping = UNWRAP_FORM;
		return multipart_start(&unwrap->form, type, err);
	}
	if (!http_take_prefix(&rest, "application/octet-stream"))
		return error_msg(
			err, EINVAL,
			"Content-Type must be application/octet-stream or multipart/form-data");
	if (!is_encoded)
		return 0;
	if (!http_equal(encoding, "gzip"))
		return error_msg(err, EINVAL, "the only Content-Encoding is gzip");
	if (inflateInit2(&unwrap->zlib, MAX_WBITS + GZIP_ONLY) != Z_OK)
		return error_oom(err);
	unwrap->wrapping = UNWRAP_GZIP;
	return 0;
}

void unwrap_done(struct unwrap *unwrap)
{
	if (unwrap->wrapping == UNWRAP_GZIP)
		inflateEnd(&unwrap->zlib);
	multipart_done(&unwrap->form);
	buf_done(&unwrap->inflated);
}

static int read_plain(struct span *in, bool is_last, struct span *ret)
{
	if (in->len == 0)
		return is_last ? UNWRAP_FILE_END : UNWRAP_WAIT;
	span_take(in, in->len, ret);
	return UNWRAP_DATA;
}

static int read_gzip(struct unwrap *unwrap, struct span *in, bool is_last, struct span *ret,
		     struct error *err)
{
	uint8_t *room = buf_reserve(&unwrap->inflated, INFLATED_PIECE);
	z_stream *zlib = &unwrap->zlib;

	if (!room)
		return error_oom(err);
	do {
		size_t offered = MIN(in->len, UINT_MAX);
		int r;

		if (unwrap->is_at_gzip_end && in->len == 0)
			return is_last ? UNWRAP_FILE_END : UNWRAP_WAIT;
		/* One member may follow another (RFC 1952, section 2.2). */
		if (unwrap->is_at_gzip_end)
			inflateReset(zlib);
		zlib->next_in = (Bytef *)in->ptr;
		zlib->avail_in = offered;
		zlib->next_out = room;
		zlib->avail_out = INFLATED_PIECE;
		r = inflate(zlib, Z_NO_FLUSH);
		if (r == Z_MEM_ERROR)
			return error_oom(err);
		if (r != Z_OK && r != Z_STREAM_END && r != Z_BUF_ERROR)
			return error_msg(err, EINVAL, "the body is not valid gzip");
		unwrap->is_at_gzip_end = r == Z_STREAM_END;
		span_take(in, offered - zlib->avail_in, NULL);
		*ret = SPAN(room, INFLATED_PIECE - zlib->avail_out);
		if (ret->len > 0)
			return UNWRAP_DATA;
	} while (unwrap->is_at_gzip_end || in->len > 0);
	return is_last ? error_msg(err, EINVAL, "the body's gzip is cut short") : UNWRAP_WAIT;
}

static int end_form(const struct unwrap *unwrap, struct error *err)
{
	if (!multipart_is_complete(&unwrap->form))
		return error_msg(err, EINVAL, "the form ends before its last boundary");
	if (!unwrap->has_had_file)
		return error_msg(err, EINVAL, "the form has no part named \"file\"");
	return UNWRAP_END;
}

static int read_form(struct unwrap *unwrap, struct span *in, bool is_last, struct span *ret,
		     struct error *err)
{
	struct multipart *form = &unwrap->form;

	for (;;) {
		int event = multipart_read(form, in, ret, err);

		if (event < 0)
			return event;
		if (event == MULTIPART_WAIT)
			return is_last ? end_form(unwrap, err) : UNWRAP_WAIT;
		if (!span_equal(buf_span(&form->name), span_from("file")))
			continue;
		if (event != MULTIPART_PART)
			return event == MULTIPART_DATA ? UNWRAP_DATA : UNWRAP_FILE_END;
		*ret = buf_span(&form->filename);
		return UNWRAP_FILE;
	}
}

static int next_event(struct unwrap *unwrap, struct span *in, bool is_last, struct span *ret,
		      struct error *err)
{
	if (unwrap->wrapping == UNWRAP_FORM)
		return read_form(unwrap, in, is_last, ret, err);
	if (!unwrap->is_in_file)
		return unwrap->has_had_file ? UNWRAP_END : UNWRAP_FILE;
	if (unwrap->wrapping == UNWRAP_GZIP)
		return read_gzip(unwrap, in, is_last, ret, err);
	return read_plain(in, is_last, ret);
}

int unwrap_read(struct unwrap *unwrap, struct span *in, bool is_last, struct span *ret,
		struct error *err)
{
	int event;

	*ret = SPAN(NULL, 0);
	event = next_event(unwrap, in, is_last, ret, err);
	if (event == UNWRAP_FILE)
		unwrap->is_in_file = unwrap->has_had_file = true;
	if (event == UNWRAP_FILE_END)
		unwrap->is_in_file = false;
	return event;
}
