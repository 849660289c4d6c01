#include "gateway/inside/envelope.h"

#include "lib/base64.h"
#include "lib/json_guard.h"

#define LENGTH_WIDTH 4
#define FLAG_COMPRESSED 1
#define FLAG_END 2

ssize_t envelope_decode(struct span bytes, json_t **ret, struct error *err)
{
	auto_json json_t *message = NULL;
	unsigned n_failures = json_failures();
	uint32_t flags, len;
	struct span text;

	if (!span_take_be(&bytes, 1, &flags) || !span_take_be(&bytes, LENGTH_WIDTH, &len))
		return 0;
	if (flags == FLAG_COMPRESSED)
		return error_msg(err, ENOSYS, "compressed messages are not supported");
	if (flags)
		return error_msg(err, EINVAL, "a message has the unknown flags %#x", flags);
	if (len > ENVELOPE_MAX_MESSAGE)
		return error_msg(err, EINVAL, "a message is over 1 MiB; send smaller pieces");
	if (!span_take(&bytes, len, &text))
		return 0;
	message = json_loadb((const char *)text.ptr, len, JSON_REJECT_DUPLICATES, NULL);
	if (json_failures() != n_failures)
		return error_oom(err);
	if (!json_is_object(message))
		return error_msg(err, EINVAL, "a message is not a JSON object");
	*ret = take_ptr(&message);
	return ENVELOPE_HEADER + len;
}

static int append_header(struct buf *out, uint32_t flags, size_t len)
{
	return buf_append_be(out, 1, flags) ?: buf_append_be(out, LENGTH_WIDTH, len);
}

static int append_json(struct buf *out, uint32_t flags, const json_t *message)
{
	auto_buf struct buf text = { 0 };

	return json_append_to(&text, message) ?: append_header(out, flags, text.len) ?:
						 buf_append(out, buf_span(&text));
}

int envelope_append(struct buf *out, const json_t *message)
{
	return append_json(out, 0, message);
}

/* Written by hand, since jansson would copy all output twice and look at each byte of it. */
int envelope_append_output(struct buf *out, const char *channel, struct span bytes)
{
	static const char before[] = "{\"event\":{\"data\":{\"", between[] = "\":\"",
			  after[] = "\"}}}";
	size_t encoded = BASE64_LENGTH(bytes.len);
	size_t len = strlen(before) + strlen(channel) + strlen(between) + encoded + strlen(after);

	if (len > ENVELOPE_MAX_MESSAGE)
		return -EMSGSIZE;
	if (append_header(out, 0, len) < 0 ||
	    buf_printf(out, "%s%s%s", before, channel, between) < 0 ||
	    base64_encode(bytes, out) < 0)
		return -ENOMEM;
	return buf_append(out, span_from(after));
}

int envelope_append_end(struct buf *out, json_t *error)
{
	auto_json json_t *end = json_pack("{sO*}", "error", error);

	return end ? append_json(out, FLAG_END, end) : -ENOMEM;
}
