#include "proxy/websocket.h"

#include "lib/text.h"

#define KEY_FIELD "Sec-WebSocket-Key"
#define ACCEPT_FIELD "Sec-WebSocket-Accept"
#define EXTENSIONS_FIELD "Sec-WebSocket-Extensions"

/* In a frame's first byte, and in its second. */
#define FINAL 0x80
#define RESERVED 0x70
#define OPCODE 0x0f
#define CONTROL 0x08
#define MASKED 0x80
#define LENGTH_16 126
#define LENGTH_64 127

static bool upgrades(const struct http_fields *fields)
{
	for (size_t i = 0; i < fields->len; i++)
		if (http_equal(fields->items[i].name, "upgrade"))
			return http_equal(fields->items[i].value, "websocket");
	return false;
}

/* Upgrade is alone of its name, and Connection names it. */
static bool upgrades_properly(const struct http_message *message)
{
	const struct http_fields *fields = &message->fields;
	size_t count = 0;

	for (size_t i = 0; i < fields->len; i++)
		if (http_equal(fields->items[i].name, "upgrade") &&
		    (!fields->items[i].hop_by_hop || count++))
			return false;
	return upgrades(fields) && !message->is_1_0;
}

int websocket_check_request(const struct http_request *request, struct error *err)
{
	const struct http_message *message = &request->message;
	struct span key;

	if (!upgrades(&message->fields))
		return 0;
	if (!upgrades_properly(message) || !span_equal(request->method, span_from("GET")) ||
	    http_has_body(message) || http_find_field(&message->fields, KEY_FIELD, &key) != 1 ||
	    key.len != WEBSOCKET_KEY_LEN)
		return error_msg(err, EBADMSG,
				 "a WebSocket handshake is a GET with no body, \"Connection: "
				 "Upgrade\" and one " KEY_FIELD);
	return 1;
}

static void add_upgrade(struct http_fields *fields)
{
	http_add_field(fields, "Connection", span_from("Upgrade"));
	http_add_field(fields, "Upgrade", span_from("websocket"));
}

int websocket_offer(struct handshake *handshake, bool plain, struct http_fields *fields)
{
	struct span key = span_from("");

	http_find_field(fields, KEY_FIELD, &key);
	if (websocket_key_answer(key, handshake->guest_accept) < 0 ||
	    websocket_key_generate(handshake->key) < 0)
		return -ENOMEM;
	http_remove_fields(fields, HTTP_NAMES(KEY_FIELD, plain ? EXTENSIONS_FIELD : NULL));
	http_add_field(fields, KEY_FIELD, span_from(handshake->key));
	add_upgrade(fields);
	return 0;
}

int websocket_check_response(const struct handshake *handshake, bool plain,
			     const struct http_response *response, struct error *err)
{
	const struct http_fields *fields = &response->message.fields;
	char expected[WEBSOCKET_ACCEPT_LEN + 1];
	struct span value;

	if (websocket_key_answer(span_from(handshake->key), expected) < 0)
		return error_oom(err);
	if (!upgrades_properly(&response->message) ||
	    http_find_field(fields, ACCEPT_FIELD, &value) != 1 ||
	    !span_equal(value, span_from(expected)))
		return error_msg(err, EPROTO, "it does not complete the WebSocket handshake");
	if (plain && http_find_field(fields, EXTENSIONS_FIELD, &value) && value.len)
		return error_msg(err, EPROTO, "it uses a WebSocket extension unasked");
	return 0;
}

void websocket_accept(const struct handshake *handshake, struct http_fields *fields)
{
	http_remove_fields(fields, HTTP_NAMES(ACCEPT_FIELD));
	http_add_field(fields, ACCEPT_FIELD, span_from(handshake->guest_accept));
	add_upgrade(fields);
}

struct header {
	struct span bytes;
	uint8_t first;
	uint64_t length;
};

/* Section 5.2. Returns 1 if all of it is there. */
static int read_header(struct span in, bool masked, struct header *ret)
{
	struct span rest = in;
	uint32_t first, low, high = 0;

	if (!span_take_be(&rest, 1, &first) || !span_take_be(&rest, 1, &low))
		return 0;
	if ((first & OPCODE & ~CONTROL) > 2 || masked != !!(low & MASKED))
		return -EBADMSG;
	low &= ~MASKED;
	if ((first & CONTROL) && (!(first & FINAL) || low >= LENGTH_16))
		return -EBADMSG;
	if (low == LENGTH_64 ? !span_take_be(&rest, 4, &high) || !span_take_be(&rest, 4, &low)
			     : low == LENGTH_16 && !span_take_be(&rest, 2, &low))
		return 0;
	if (masked && !span_take(&rest, 4, NULL))
		return 0;
	*ret = (struct header){ SPAN(in.ptr, in.len - rest.len), first,
				(uint64_t)high << 32 | low };
	return high >> 31 ? -EBADMSG : 1;
}

static struct span take_payload(struct frames *frames, struct span *in)
{
	struct span piece = { 0 };

	span_take(in, in->len < frames->remaining ? in->len : frames->remaining, &piece);
	frames->remaining -= piece.len;
	return piece;
}

/* The guest's frames pass unchanged. They are read so that nothing else, such as HTTP, does. */
int websocket_from_guest(struct frames *frames, struct span *in, struct buf *out)
{
	while (in->len) {
		struct header header;

		if (frames->remaining == 0) {
			int r = read_header(*in, true, &header);

			if (r <= 0)
				return r;
			frames->remaining = header.bytes.len + header.length;
		}
		if (buf_append(out, take_payload(frames, in)) < 0)
			return -ENOMEM;
	}
	return 0;
}

static int put_frame(uint8_t first, struct span payload, struct buf *out)
{
	size_t len = payload.len;
	int r = buf_append_be(out, 1, first);

	if (r == 0 && len < LENGTH_16)
		r = buf_append_be(out, 1, len);
	else if (r == 0 && len <= UINT16_MAX)
		r = buf_append_be(out, 3, LENGTH_16 << 16 | len);
	else if (r == 0)
		r = buf_append_be(out, 1, LENGTH_64) ?: buf_append_be(out, 4, 0) ?: buf_append_be(out, 4, len);
	return r < 0 ? r : buf_append(out, payload);
}

/*
 * A message of one frame keeps its header. A fragment's end may be held back for the next one, so
 * what is released of a fragmented message gets frames of its own (5.4).
 */
static int pass_payload(struct frames *frames, struct mask *mask, struct span *in, struct buf *out)
{
	struct span piece = take_payload(frames, in);
	bool last = frames->final && frames->remaining == 0;
	auto_buf struct buf masked = { 0 };
	int r = mask_stream(mask, piece, last, frames->fragmented ? &masked : out);

	frames->in_frame = frames->remaining > 0;
	frames->in_message = !last;
	if (r < 0 || !frames->fragmented || (masked.len == 0 && !last))
		return r;
	r = put_frame(frames->opcode | (last ? FINAL : 0), buf_span(&masked), out);
	frames->opcode = 0;
	return r;
}

/* Returns 1 if it took the header, or all of a control frame. */
static int begin_frame(struct frames *frames, const struct mask *mask, struct span *in,
		       struct buf *out)
{
	struct span rest = *in, payload;
	struct header header;
	int r = read_header(*in, false, &header);

	if (r <= 0)
		return r;
	if (header.first & RESERVED)
		return -EBADMSG;
	span_take(&rest, header.bytes.len, NULL);
	if (header.first & CONTROL) {
		if (!span_take(&rest, header.length, &payload))
			return 0;
		*in = rest;
		return buf_append(out, header.bytes) ?: mask_text(mask, payload, out) ?: 1;
	}

	if (frames->in_message != !(header.first & OPCODE))
		return -EBADMSG;
	frames->final = header.first & FINAL;
	if (!frames->in_message) {
		frames->opcode = header.first & OPCODE;
		frames->fragmented = !frames->final;
	}
	frames->remaining = header.length;
	frames->in_frame = true;
	*in = rest;
	return frames->fragmented ? 1 : buf_append(out, header.bytes) ?: 1;
}

int websocket_from_origin(struct frames *frames, struct mask *mask, struct span *in,
			  struct buf *out)
{
	while (in->len) {
		int r = frames->in_frame ? 1 : begin_frame(frames, mask, in, out);

		if (r > 0 && frames->in_frame && pass_payload(frames, mask, in, out) < 0)
			return -ENOMEM;
		if (r <= 0)
			return r;
	}
	return 0;
}
