#include "proxy/client_hello.h"

#include "lib/buf.h"
#include "test/unit/proxy/testing.h"

#define NAME                       \
	"\0\0\0\x0b\0\x09\0\0\x06" \
	"A.test"
#define ENCRYPTED_HELLO "\xfe\x0d\0\x02xx"

/* In records of random sizes up to the one given. */
static void build(struct buf *out, struct span extensions, size_t max_record)
{
	static const uint8_t fixed[] = { 3, 3, [34] = 0, 0, 2, 0x13, 1, 1, 0 };
	auto_buf struct buf message = { 0 };
	struct span rest, piece;

	buf_append_be(&message, 1, 1);
	buf_append_be(&message, 3, sizeof(fixed) + 2 + extensions.len);
	buf_append(&message, SPAN(fixed, sizeof(fixed)));
	buf_append_be(&message, 2, extensions.len);
	buf_append(&message, extensions);
	for (rest = buf_span(&message); rest.len;) {
		if (!span_take(&rest, 1 + random_below(max_record), &piece))
			continue;
		buf_append(out, BYTES("\x16\x03\x01"));
		buf_append_be(out, 2, piece.len);
		buf_append(out, piece);
	}
}

static void any_split_gives_the_same_name(UNUSED void **state)
{
	for (size_t max_record = 1; max_record < 100; max_record++) {
		auto_buf struct buf hello = { 0 };
		char name[HOSTNAME_SIZE];

		build(&hello, BYTES(ENCRYPTED_HELLO NAME), max_record);
		for (size_t len = 0; len < hello.len; len++)
			assert_int_equal(client_hello_parse(SPAN(hello.data, len), name, NULL), 0);
		assert_int_equal(client_hello_parse(buf_span(&hello), name, NULL), 1);
		assert_string_equal(name, "a.test");
	}
}

static void assert_refused(struct span extensions, const char *cause)
{
	auto_buf struct buf hello = { 0 };
	char name[HOSTNAME_SIZE];
	struct error err;

	build(&hello, extensions, 100);
	assert_true(client_hello_parse(buf_span(&hello), name, &err) < 0);
	assert_non_null(strstr(err.message, cause));
}

static void an_unclear_name_is_refused(UNUSED void **state)
{
	static const uint8_t huge[20000];

	assert_refused(BYTES(ENCRYPTED_HELLO), "no server");
	assert_refused(BYTES(NAME NAME), "two servers");
	assert_refused(BYTES("\0\0\0\x0a\0\x08\0\0\x01x\0\0\x01y"), "two servers");
	assert_refused(BYTES("\0\0\0\x08\0\x06\0\0\x03x\0y"), "not a host name");
	assert_refused(BYTES(NAME "\0"), "malformed");
	assert_refused(SPAN(huge, sizeof(huge)), "too large");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_split_gives_the_same_name),
		cmocka_unit_test(an_unclear_name_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
