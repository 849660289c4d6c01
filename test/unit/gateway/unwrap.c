#include "gateway/inside/unwrap.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/param.h>

#include <cmocka.h>

#define FORM "multipart/form-data; boundary=\"ab\""
#define OCTETS "application/octet-stream"
#define FILE_HEAD(name) \
	"--ab\r\nContent-Disposition: form-data; name=\"file\"; filename=" name "\r\n\r\n"

static unsigned seed = 1;

/* Feeds the body in random pieces. Each file is told as "<name|data>". Returns the last event. */
static int tell(const char *type, const char *encoding, struct span body, struct buf *told)
{
	struct span in = SPAN(body.ptr, 0), piece;
	struct unwrap unwrap = { 0 };
	int event = unwrap_start(&unwrap, span_from(type), span_from(encoding), NULL);

	while (event >= 0 && event != UNWRAP_END) {
		size_t unseen = body.ptr + body.len - (in.ptr + in.len);
		size_t more = 1 + rand_r(&seed) % 40;

		event = unwrap_read(&unwrap, &in, unseen == 0, &piece, NULL);
		if (event == UNWRAP_WAIT) {
			assert_true(unseen > 0 && in.len < MULTIPART_MAX_HEAD);
			in.len += MIN(more, unseen);
		}
		if (event == UNWRAP_FILE)
			buf_printf(told, "<%.*s|", (int)piece.len,
				   piece.len ? (const char *)piece.ptr : "");
		if (event == UNWRAP_DATA) {
			assert_in_range(piece.len, 1, 64 << 10);
			buf_append(told, piece);
		}
		if (event == UNWRAP_FILE_END)
			buf_printf(told, ">");
	}
	unwrap_done(&unwrap);
	return event;
}

static void expect(const char *type, const char *encoding, struct span body, struct span files)
{
	auto_buf struct buf told = { 0 };

	assert_int_equal(tell(type, encoding, body, &told), UNWRAP_END);
	assert_true(span_equal(buf_span(&told), files));
}

/* Full of near misses for the delimiter, and with none of it. */
static void append_tricky(struct buf *body, struct buf *expected)
{
	static const char *const bits[] = { "\r\n--a.", "\r\n", "\r", "--.", "x--ab", "\r\n-." };

	for (int n = rand_r(&seed) % 30; n > 0; n--) {
		const char *bit = bits[rand_r(&seed) % ARRAY_SIZE(bits)];

		buf_printf(body, "%s", bit);
		buf_printf(expected, "%s", bit);
	}
}

static void a_form_gives_its_files_however_it_is_cut(UNUSED void **state)
{
	for (int round = 0; round < 300; round++) {
		auto_buf struct buf body = { 0 }, expected = { 0 };

		if (round % 3 == 0)
			buf_printf(&body, "a preamble\r\n");
		if (round % 5 == 0)
			buf_printf(&body,
				   "--ab\r\nContent-Disposition: form-data; name=a\r\n\r\nb\r\n");
		for (int i = 0; i <= round % 4; i++) {
			buf_printf(&body, FILE_HEAD("\"/d/%d\""), i);
			buf_printf(&expected, "</d/%d|", i);
			append_tricky(&body, &expected);
			buf_printf(&body, "\r\n");
			buf_printf(&expected, ">");
		}
		buf_printf(&body, "--ab--%s", round % 2 ? "\r\nan epilogue" : "");
		expect(FORM, "", buf_span(&body), buf_span(&expected));
	}
}

static void names_are_read_as_either_sdk_writes_them(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ FILE_HEAD("\"a%22b%0Ac%41\"") "\r\n--ab--", "<a\"b\nc%41|>" },
		{ FILE_HEAD("\"a\\\\b\\\"c\"") "\r\n--ab--", "<a\\b\"c|>" },
		{ FILE_HEAD("\"a\\b\\\"") "\r\n--ab--", "<a\\b\\|>" },
		{ FILE_HEAD("\"; name=x\"") "\r\n--ab--", "<; name=x|>" },
		{ FILE_HEAD("plain") "\r\n--ab--", "<plain|>" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		expect(FORM, "", span_from(cases[i][0]), span_from(cases[i][1]));
}

static void a_broken_form_is_refused_and_its_file_does_not_end(UNUSED void **state)
{
	static const char *const bodies[] = {
		"",
		"--ab--",
		FILE_HEAD("a") "cut short",
		FILE_HEAD("a") "data\r\n--a",
		FILE_HEAD("a") "data\r\n--ab",
		FILE_HEAD("a") "data\r\n--abc and more\r\n--ab--",
		FILE_HEAD("\"a") "\r\n--ab--",
		FILE_HEAD("a; filename=b") "\r\n--ab--",
	};

	for (size_t i = 0; i < ARRAY_SIZE(bodies); i++) {
		auto_buf struct buf told = { 0 };

		assert_int_equal(tell(FORM, "", span_from(bodies[i]), &told), -EINVAL);
		assert_true(!told.data || !memchr(told.data, '>', told.len));
	}
}

static void a_head_without_end_is_refused(UNUSED void **state)
{
	auto_buf struct buf body = { 0 }, told = { 0 };

	buf_printf(&body, "--ab\r\nX: %*s", 2 * MULTIPART_MAX_HEAD, "");
	assert_int_equal(tell(FORM, "", buf_span(&body), &told), -EINVAL);
}

static void what_is_no_upload_is_refused(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "", "" },	  { "text/plain", "" }, { "multipart/form-data", "" },
		{ OCTETS, "br" }, { FORM, "gzip" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct unwrap unwrap = { 0 };

		assert_int_equal(
			unwrap_start(&unwrap, span_from(cases[i][0]), span_from(cases[i][1]), NULL),
			-EINVAL);
	}
}

static void append_gzip(struct buf *out, struct span bytes)
{
	z_stream zlib = { .next_in = (Bytef *)bytes.ptr, .avail_in = bytes.len };

	deflateInit2(&zlib, 1, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
	zlib.avail_out = deflateBound(&zlib, bytes.len);
	zlib.next_out = buf_reserve(out, zlib.avail_out);
	assert_int_equal(deflate(&zlib, Z_FINISH), Z_STREAM_END);
	buf_commit(out, zlib.total_out);
	deflateEnd(&zlib);
}

static void gzip_inflates_in_pieces_and_must_be_whole(UNUSED void **state)
{
	auto_buf struct buf plain = { 0 }, body = { 0 }, expected = { 0 }, told = { 0 };

	buf_printf(&plain, "%*s", 1 << 20, "end");
	append_gzip(&body, buf_span(&plain));
	append_gzip(&body, span_from(""));
	append_gzip(&body, span_from("more"));
	buf_printf(&expected, "<|%.*smore>", SPAN_ARG(buf_span(&plain)));
	expect(OCTETS, "gzip", buf_span(&body), buf_span(&expected));

	assert_int_equal(tell(OCTETS, "gzip", SPAN(body.data, body.len - 1), &told), -EINVAL);
	assert_int_equal(tell(OCTETS, "gzip", span_from(""), &told), -EINVAL);
	assert_int_equal(tell(OCTETS, "gzip", span_from("not gzip at all"), &told), -EINVAL);
}

static void plain_bytes_are_one_file(UNUSED void **state)
{
	expect(OCTETS, "", span_from(""), span_from("<|>"));
	expect(OCTETS, "identity", span_from("\r\n--ab--"), span_from("<|\r\n--ab-->"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_form_gives_its_files_however_it_is_cut),
		cmocka_unit_test(names_are_read_as_either_sdk_writes_them),
		cmocka_unit_test(a_broken_form_is_refused_and_its_file_does_not_end),
		cmocka_unit_test(a_head_without_end_is_refused),
		cmocka_unit_test(what_is_no_upload_is_refused),
		cmocka_unit_test(gzip_inflates_in_pieces_and_must_be_whole),
		cmocka_unit_test(plain_bytes_are_one_file),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
