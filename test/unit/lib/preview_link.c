#include "lib/preview_link.h"

#include "lib/text.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define KEY span_from("0123456789abcdef0123456789abcdef")
#define ID "0011223300112233445566778899aabbccddeeff"
/* Links that have been given out must stay valid. */
#define KNOWN                             \
	"v1.1700000000000.1700003600000." \
	"162ecae640ddb3e4731a851af30377696ce65f9c8f83e21c644634592d5eb2c0"

static int verify(struct span key, const char *id, unsigned port, const char *signature)
{
	struct preview_link link = { .id = id, .port = port };
	int r = preview_link_verify(key, span_from(signature), &link);

	assert_true(r == 0 || (link.issued_ms == 0 && link.expires_ms == 0));
	return r;
}

static void the_format_stays(UNUSED void **state)
{
	struct preview_link link = { ID, 3000, 1700000000000, 1700003600000 };
	char signature[PREVIEW_LINK_SIZE];

	assert_int_equal(preview_link_sign(KEY, &link, signature), 0);
	assert_string_equal(signature, KNOWN);
}

static void a_link_is_for_one_key_sandbox_and_port(UNUSED void **state)
{
	assert_int_equal(verify(KEY, ID, 3000, KNOWN), 0);
	assert_int_equal(verify(KEY, ID, 3001, KNOWN), -EKEYREJECTED);
	assert_int_equal(verify(KEY, &ID[1], 3000, KNOWN), -EKEYREJECTED);
	assert_int_equal(verify(span_from(ID), ID, 3000, KNOWN), -EKEYREJECTED);
}

static void a_short_key_signs_nothing(UNUSED void **state)
{
	char signature[PREVIEW_LINK_SIZE];

	assert_int_equal(
		preview_link_sign(SPAN(ID, 31), &(struct preview_link){ .id = ID }, signature),
		-EINVAL);
}

static void the_times_come_back_and_no_change_passes(UNUSED void **state)
{
	unsigned seed = 1;

	for (int round = 0; round < 500; round++) {
		struct preview_link link = { ID, 1 + rand_r(&seed) % UINT16_MAX, rand_r(&seed),
					     INT64_MAX >> round % 63 };
		struct preview_link read = { .id = ID, .port = link.port };
		char signature[PREVIEW_LINK_SIZE], changed[2 * PREVIEW_LINK_SIZE];
		int at, kind = round % 3;

		assert_int_equal(preview_link_sign(KEY, &link, signature), 0);
		assert_int_equal(preview_link_verify(KEY, span_from(signature), &read), 0);
		assert_true(read.issued_ms == link.issued_ms && read.expires_ms == link.expires_ms);

		/* A byte is added, replaced or removed. */
		at = rand_r(&seed) % (int)strlen(signature);
		text_print(changed, sizeof(changed), "%.*s%.*s%s", at, signature, kind < 2,
			   signature[at] == '0' ? "1" : "0", signature + at + (kind > 0));
		assert_int_equal(verify(KEY, ID, link.port, changed), -EKEYREJECTED);
		signature[at] = '\0';
		assert_int_equal(verify(KEY, ID, link.port, signature), -EKEYREJECTED);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_format_stays),
		cmocka_unit_test(a_link_is_for_one_key_sandbox_and_port),
		cmocka_unit_test(a_short_key_signs_nothing),
		cmocka_unit_test(the_times_come_back_and_no_change_passes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
