#include "gateway/inside/multipart.h"

#include "lib/http.h"
#include "lib/text.h"

#include <sys/param.h>

#define CRLF "\r\n"

static const uint8_t *find(struct span bytes, struct span wanted)
{
	return bytes.len ? memmem(bytes.ptr, bytes.len, wanted.ptr, wanted.len) : NULL;
}

/*
 * Takes one character of a quoted value. HTML's forms write a quote and the line ends as percent
 * escapes, and leave a backslash alone. Other clients put a backslash before those two.
 */
static uint8_t take_character(struct span *in)
{
	uint32_t character = 0;

	if (http_take_prefix(in, "%22"))
		return '"';
	if (http_take_prefix(in, "%0A"))
		return '\n';
	if (http_take_prefix(in, "%0D"))
		return '\r';
	if (http_take_prefix(in, "\\\\"))
		return '\\';
	if (in->len > 2 && in->ptr[0] == '\\' && http_take_prefix(in, "\\\""))
		return '"';
	span_take_be(in, 1, &character);
	return character;
}

static int take_value(struct span *in, struct buf *out)
{
	if (!http_take_prefix(in, "\""))
		return buf_append(out, http_take_token(in));
	while (!http_take_prefix(in, "\"")) {
		if (in->len == 0)
			return -EINVAL;
		if (buf_append_be(out, 1, take_character(in)) < 0)
			return -ENOMEM;
	}
	return 0;
}

/* Appends the parameter's value, if a field such as `type; a=b; c="d"` has it. */
static int find_parameter(struct span field, const char *wanted, struct buf *out)
{
	if (!span_take_until(&field, ';', NULL))
		return 0;
	for (bool seen = false; http_trim(field).len > 0;) {
		auto_buf struct buf other = { 0 };
		bool matches;
		int r;

		http_skip_space(&field);
		matches = http_equal(http_take_token(&field), wanted);
		if (!http_take_prefix(&field, "=") || (matches && seen))
			return -EINVAL;
		seen |= matches;
		r = take_value(&field, matches ? out : &other);
		if (r < 0)
			return r;
		http_skip_space(&field);
		if (field.len > 0 && !http_take_prefix(&field, ";"))
			return -EINVAL;
	}
	return 0;
}

int multipart_start(struct multipart *parser, struct span content_type, struct error *err)
{
	auto_buf struct buf boundary = { 0 };

	if (find_parameter(content_type, "boundary", &boundary) < 0 || boundary.len == 0 ||
	    boundary.len > MULTIPART_MAX_BOUNDARY || !http_is_text(buf_span(&boundary)))
		return error_msg(err, EINVAL, "Content-Type names no valid boundary");
	return text_print(parser->delimiter, sizeof(parser->delimiter), CRLF "--%.*s",
			  SPAN_ARG(buf_span(&boundary)));
}

void multipart_done(struct multipart *parser)
{
	buf_done(&parser->name);
	buf_done(&parser->filename);
}

/* Leaves the line end, so that even a head with no fields ends in two. */
static int read_delimiter_end(struct multipart *parser, struct span in, struct error *err)
{
	if (http_take_prefix(&in, "--"))
		parser->position = MULTIPART_AT_EPILOGUE;
	else if (http_take_prefix(&in, CRLF))
		parser->position = MULTIPART_AT_HEAD;
	else
		return error_msg(err, EINVAL, "the form's boundary occurs inside a part");
	return 0;
}

/* The first delimiter needs no line end before it. */
static int read_start(struct multipart *parser, struct span *in, struct error *err)
{
	struct span first = span_from(parser->delimiter + strlen(CRLF));

	parser->position = MULTIPART_AT_PREAMBLE;
	if (!span_equal(SPAN(in->ptr, first.len), first))
		return 0;
	span_take(in, first.len, NULL);
	return read_delimiter_end(parser, *in, err);
}

static int read_data(struct multipart *parser, struct span *in, struct span *ret, struct error *err)
{
	struct span delimiter = span_from(parser->delimiter);
	const uint8_t *found = find(*in, delimiter);
	/* The last few bytes may be the start of a delimiter. */
	size_t len = found ? (size_t)(found - in->ptr) : in->len - MIN(in->len, delimiter.len - 1);

	if (len > 0) {
		span_take(in, len, ret);
		return MULTIPART_DATA;
	}
	if (!found || in->len < delimiter.len + strlen(CRLF))
		return MULTIPART_WAIT;
	span_take(in, delimiter.len, NULL);
	return read_delimiter_end(parser, *in, err) ?: MULTIPART_PART_END;
}

static int read_field(struct multipart *parser, struct span line)
{
	if (!http_take_prefix(&line, "Content-Disposition:"))
		return 0;
	multipart_done(parser);
	return find_parameter(line, "name", &parser->name)
		       ?: find_parameter(line, "filename", &parser->filename);
}

static int read_head(struct multipart *parser, struct span *in, struct error *err)
{
	struct span blank = span_from(CRLF CRLF), head = { 0 }, line;
	const uint8_t *end = find(SPAN(in->ptr, MIN(in->len, MULTIPART_MAX_HEAD)), blank);

	if (!end && in->len >= MULTIPART_MAX_HEAD)
		return error_msg(err, EINVAL, "the head of a part of the form is over 16 KiB");
	if (!end)
		return MULTIPART_WAIT;
	span_take(in, end - in->ptr + blank.len, &head);
	multipart_done(parser);
	while (span_take_until(&head, '\r', &line))
		if (!http_take_prefix(&head, "\n") || read_field(parser, line) < 0)
			return error_msg(err, EINVAL,
					 "the head of a part of the form is malformed");
	parser->position = MULTIPART_AT_DATA;
	return MULTIPART_PART;
}

int multipart_read(struct multipart *parser, struct span *in, struct span *ret_data,
		   struct error *err)
{
	struct span ignored;
	int r;

	if (parser->position == MULTIPART_AT_START) {
		if (in->len < strlen(parser->delimiter))
			return MULTIPART_WAIT;
		if (read_start(parser, in, err) < 0)
			return -EINVAL;
	}
	while (parser->position == MULTIPART_AT_PREAMBLE) {
		r = read_data(parser, in, &ignored, err);
		if (r < 0 || r == MULTIPART_WAIT)
			return r;
	}
	if (parser->position == MULTIPART_AT_HEAD)
		return read_head(parser, in, err);
	if (parser->position == MULTIPART_AT_DATA)
		return read_data(parser, in, ret_data, err);
	span_take(in, in->len, NULL);
	return MULTIPART_WAIT;
}
