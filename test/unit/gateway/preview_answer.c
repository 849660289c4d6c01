#include "gateway/preview/answer.h"
#include "test/unit/gateway/preview_testing.h"

#define OK "HTTP/1.1 200 OK\r\n"
#define HINTS "HTTP/1.1 103 Hints\r\n\r\n"
#define SWITCH "HTTP/1.1 101 Go\r\n\r\n"

/* Feeds it in random pieces, and writes down the status, the data, and how it ends. */
static void transcribe(struct answer answer, struct span text, struct buf *out)
{
	struct http_response head;
	struct span piece, data;
	int r = ANSWER_WAIT;

	while (r == ANSWER_WAIT && text.len &&
	       span_take(&text, 1 + random_below(text.len), &piece)) {
		assert_int_equal(answer_feed(&answer, piece), 0);
		while ((r = answer_read(&answer, &head, &data, NULL)) == ANSWER_HEAD ||
		       r == ANSWER_DATA)
			if (r == ANSWER_HEAD)
				buf_printf(out, "%u ", head.status);
			else
				buf_append(out, data);
	}
	buf_printf(out, "[%s]",
		   r < 0			   ? "bad"
		   : r == ANSWER_END		   ? "end"
		   : answer_ends_at_close(&answer) ? "open"
						   : "short");
	answer_done(&answer);
}

static void an_answer_reads_the_same_however_it_is_cut(UNUSED void **state)
{
	static const struct {
		const char *text, *transcript;
		struct answer asked;
	} cases[] = {
		{ OK "Content-Length: 2\r\n\r\nab" OK "\r\n", "200 ab[end]", { 0 } },
		{ OK "Content-Length: 3\r\n\r\nab", "200 ab[short]", { 0 } },
		{ OK "Content-Length: 2\r\n\r\nab", "200 [end]", { .to_head = true } },
		{ OK "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n1;x\r\nb\r\n0\r\nA: b\r\n\r\n",
		  "200 ab[end]",
		  { 0 } },
		{ OK "Transfer-Encoding: chunked\r\n\r\n1\r\nab\r\n", "200 a[bad]", { 0 } },
		{ OK "Transfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n", "[bad]", { 0 } },
		{ HINTS "HTTP/1.0 200 OK\r\n\r\nab", "200 ab[open]", { 0 } },
		{ HINTS HINTS HINTS HINTS HINTS HINTS HINTS HINTS HINTS, "[bad]", { 0 } },
		{ SWITCH "ab", "101 ab[open]", { .to_upgrade = true } },
		{ SWITCH "ab", "[bad]", { 0 } },
		{ "SSH-2.0-x\r\n", "[bad]", { 0 } },
	};

	for (size_t i = 0; i < 100 * ARRAY_SIZE(cases); i++) {
		auto_buf struct buf transcript = { 0 };
		size_t n = i % ARRAY_SIZE(cases);

		transcribe(cases[n].asked, span_from(cases[n].text), &transcript);
		assert_text(buf_span(&transcript), cases[n].transcript);
	}
}

static void fields_stay_within_the_origin(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "Set-Cookie: a=b; dOmAiN = .test ;Path=/;Domain=test\r\nSet-Cookie: domain=c\r\n",
		  "Set-Cookie: a=b;Path=/\nSet-Cookie: domain=c\n" },
		{ "Set-Cookie: __Host-sunaba-link=x; Secure; Path=/\r\n", "" },
		{ "Set-Cookie: __HOST-Sunaba-link =x\r\nSet-Cookie: =__Host-sunaba-link=x\r\n",
		  "" },
		{ "Set-Cookie:\r\nSet-Cookie: ;Domain=test\r\n", "Set-Cookie: \nSet-Cookie: \n" },
		{ "Clear-Site-Data: \"*\"\r\nService-Worker-Allowed: /\r\nNEL: {}\r\n", "" },
		{ "Connection: a\r\nA: b\r\nContent-Length: 1\r\nB: c\r\n", "B: c\n" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_buf struct buf text = { 0 }, store = { 0 }, kept = { 0 };
		struct http_response head;
		struct http_fields *fields = &head.message.fields;

		buf_printf(&text, OK "%s\r\n", cases[i][0]);
		assert_int_equal(http_parse_response(buf_span(&text), false, &head, NULL),
				 text.len);
		assert_int_equal(answer_filter(fields, &store), 0);
		for (size_t j = 0; j < fields->len; j++)
			buf_printf(&kept, "%.*s: %.*s\n", SPAN_ARG(fields->items[j].name),
				   SPAN_ARG(fields->items[j].value));
		assert_text(buf_span(&kept), cases[i][1]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_answer_reads_the_same_however_it_is_cut),
		cmocka_unit_test(fields_stay_within_the_origin),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
