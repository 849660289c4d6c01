#include "agent/export_trust.h"

#include "agent/keystore.h"
#include "test/unit/agent/stores.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define SECOND PEM_OF("c2Vjb25kIQ==")
#define ROOTS "\n" PEM SECOND
#define OTHER PEM_OF("b3RoZXIh")

static void assert_edited(struct span content, struct span expected)
{
	auto_buf struct buf out = { 0 };

	assert_int_equal(export_untrust_content(ROOTS, content, &out), 1);
	assert_true(span_equal(buf_span(&out), expected));
}

static void a_bundle_loses_only_the_roots(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ OTHER ROOTS, OTHER },
		{ "no newline" ROOTS, "no newline" },
		{ SECOND "# other\n" OTHER PEM, "# other\n" OTHER },
		{ "-----BEGIN CERTIFICATE-----\r\nb3Vy\r\ncyEh\r\n-----END "
		  "CERTIFICATE-----\r\n" OTHER,
		  OTHER },
		{ "-----BEGIN TRUSTED CERTIFICATE-----\nc2Vjb25kIXVzZXM=\n-----END TRUSTED "
		  "CERTIFICATE-----\nx",
		  "x" },
		{ PEM "-----BEGIN CERTIFICATE-----\ncut", "-----BEGIN CERTIFICATE-----\ncut" },
	};
	auto_buf struct buf out = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_edited(span_from(cases[i][0]), span_from(cases[i][1]));
	assert_int_equal(export_untrust_content(ROOTS, span_from(OTHER PEM_OF("b3Vy")), &out), 0);
}

static void add(struct buf *store, const char *pem)
{
	struct buf out = { 0 };

	assert_true(keystore_add(buf_span(store), pem, &out) > 0);
	buf_done(store);
	*store = out;
}

/* Wherever the roots came among its entries, a store ends up as if they had never been added. */
static void a_java_store_loses_only_the_roots(UNUSED void **state)
{
	unsigned seed = 1;

	for (int round = 0; round < 100; round++) {
		auto_buf struct buf with = { 0 }, without = { 0 };
		int count = 1 + rand_r(&seed) % 8, place = rand_r(&seed) % count;

		assert_int_equal(buf_append(&with, round % 2 ? EMPTY_JKS : EMPTY_PKCS12), 0);
		assert_int_equal(buf_append(&without, buf_span(&with)), 0);
		for (int i = 0; i < count; i++) {
			auto_buf struct buf pem = { 0 };

			if (i == place) {
				add(&with, ROOTS);
				continue;
			}
			buf_printf(&pem, PEM_OF("AAA%d%0*d") "%c", i, 4 + 4 * (rand_r(&seed) % 200),
				   0, '\0');
			add(&with, (const char *)pem.data);
			add(&without, (const char *)pem.data);
		}
		assert_edited(buf_span(&with), buf_span(&without));
	}
}

static void a_store_that_cannot_be_edited_is_reported(UNUSED void **state)
{
	auto_buf struct buf store = { 0 }, out = { 0 };

	assert_int_equal(buf_append(&store, EMPTY_JKS), 0);
	add(&store, ROOTS);
	store.data[store.len - 1] ^= 1; /* as if under another password */
	assert_int_equal(export_untrust_content(ROOTS, buf_span(&store), &out), -EACCES);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_bundle_loses_only_the_roots),
		cmocka_unit_test(a_java_store_loses_only_the_roots),
		cmocka_unit_test(a_store_that_cannot_be_edited_is_reported),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
