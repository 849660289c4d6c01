#include "lib/session.h"

#include "lib/text.h"

#include <sys/param.h>

#define LENGTH_WIDTH 3
#define MAX_ERRNO 256
#define REPLACEMENT "\xef\xbf\xbd"

ssize_t session_decode(struct span bytes, struct session_frame *ret, struct error *err)
{
	auto_json json_t *message = NULL;
	uint32_t kind, len;
	struct span payload;

	if (!span_take_be(&bytes, 1, &kind) || !span_take_be(&bytes, LENGTH_WIDTH, &len))
		return 0;
	if (kind > SESSION_ERRORS)
		return error_msg(err, EPROTO, "a frame of the unknown kind %u", kind);
	if (len > (kind == SESSION_MESSAGE ? SESSION_MAX_MESSAGE : SESSION_MAX_DATA))
		return error_msg(err, EPROTO, "a frame of %u bytes is too large", len);
	if (!span_take(&bytes, len, &payload))
		return 0;
	if (kind == SESSION_MESSAGE) {
		message = json_loadb((const char *)payload.ptr, len, JSON_REJECT_DUPLICATES, NULL);
		if (!json_text(message, "type"))
			return error_msg(err, EPROTO, "a message is not a JSON object with a type");
	}
	*ret = (struct session_frame){ kind, payload, take_ptr(&message) };
	return SESSION_HEADER + len;
}

void session_frame_done(struct session_frame *frame)
{
	json_decref(take_ptr(&frame->message));
}

static int append_frame(struct buf *out, enum session_kind kind, struct span payload)
{
	/* Reserved as a whole, so that a failure leaves no half of a frame. */
	if (!buf_reserve(out, SESSION_HEADER + payload.len))
		return -ENOMEM;
	return buf_append_be(out, SESSION_HEADER, (uint32_t)kind << 8 * LENGTH_WIDTH | payload.len)
		       ?: buf_append(out, payload);
}

int session_append_message(struct buf *out, const char *type, json_t *fields)
{
	auto_json json_t *message = fields;
	auto_buf struct buf text = { .secret = out->secret };

	if (json_object_set_new(message, "type", json_string(type)) < 0 ||
	    json_append_to(&text, message) < 0)
		return -ENOMEM;
	if (text.len > SESSION_MAX_MESSAGE)
		return -EMSGSIZE;
	return append_frame(out, SESSION_MESSAGE, buf_span(&text));
}

int session_append_data(struct buf *out, enum session_kind kind, struct span bytes)
{
	struct span piece = { 0 };
	int r;

	do {
		span_take(&bytes, MIN(bytes.len, SESSION_MAX_DATA), &piece);
		r = append_frame(out, kind, piece);
	} while (r == 0 && bytes.len > 0);
	return r;
}

json_t *session_failure_fields(const struct error *failure)
{
	return json_pack("{ss so}", "code", strerrorname_np(failure->code) ?: "EIO", "message",
			 session_text(span_from(failure->message)));
}

int session_failure(const json_t *message, struct error *err)
{
	int code = MAX_ERRNO;

	while (code > 0 && !text_equal(strerrorname_np(code), json_text(message, "code")))
		code--;
	return error_msg(err, code ?: EIO, "%s", json_text(message, "message") ?: "it failed");
}

/* The length of the character at the start, or 0 if RFC 3629 has none such. */
static size_t character_length(struct span text)
{
	static const uint32_t least[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };
	uint8_t first = text.ptr[0];
	size_t len = first >= 0xf0 ? 4 : first >= 0xe0 ? 3 : 2;
	uint32_t value = first & (0xff >> (len + 1));

	if (first < 0x80)
		return first != 0;
	if (first < 0xc0 || first > 0xf4 || len > text.len)
		return 0;
	for (size_t i = 1; i < len; i++) {
		if ((text.ptr[i] & 0xc0) != 0x80)
			return 0;
		value = value << 6 | (text.ptr[i] & 0x3f);
	}
	return value < least[len] || value > 0x10ffff || (value & ~0x7ffU) == 0xd800 ? 0 : len;
}

json_t *session_text(struct span bytes)
{
	auto_buf struct buf text = { 0 };

	while (bytes.len > 0) {
		size_t len = character_length(bytes);

		if (buf_append(&text, len ? SPAN(bytes.ptr, len) : span_from(REPLACEMENT)) < 0)
			return NULL;
		span_take(&bytes, len ?: 1, NULL);
	}
	return json_stringn(text.len ? (const char *)buf_span(&text).ptr : "", text.len);
}
