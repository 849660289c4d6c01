#include "lib/json_guard.h"

#include "test/unit/controller/fixture.h"

/* The number outgrows the parser's buffer, and so do the string and its closing quote. */
#define TEXT                                                                           \
	"{\"a\":1234567890123456789,\"http\":[1,2,3,4,5,6,7,8,9],\"a long key\":true," \
	"\"s\":\"012345678901234567890123456789\",\"a key that fills the next buffer\":{}}"

static json_t *sample;
static int countdown;

static void *fail_once(size_t size)
{
	return --countdown == 0 ? NULL : malloc(size);
}

/* Fails each allocation in turn. The result must be nothing, or all of the sample. */
static void sweep(json_t *(*make)(void))
{
	for (int nth = 1;; nth++) {
		unsigned n_before = json_failures();
		auto_json json_t *made = NULL;
		bool failed;

		countdown = nth;
		made = make();
		failed = countdown <= 0;
		countdown = 0;
		assert_int_equal(json_failures() != n_before, failed);
		assert_true(made ? json_equal(made, sample) : failed);
		if (!failed) {
			assert_true(nth > 2);
			return;
		}
	}
}

static json_t *copy(void)
{
	return json_copy(sample);
}

static json_t *pack(void)
{
	return json_pack("{sO sO sb ss* s{}}", "a", json_at(sample, "a"), "http",
			 json_at(sample, "http"), "a long key", true, "s", json_text(sample, "s"),
			 "a key that fills the next buffer");
}

static json_t *fill(void)
{
	auto_json json_t *object = json_object();

	return json_object_update_missing(object, sample) < 0 ? NULL : take_ptr(&object);
}

static json_t *dump(void)
{
	auto_free char *text = json_dumps(sample, JSON_COMPACT);

	if (!text)
		return NULL;
	assert_string_equal(text, TEXT);
	return json_incref(sample);
}

static json_t *load_string(void)
{
	return json_loads(TEXT, 0, NULL);
}

static json_t *load_bytes(void)
{
	return json_loadb(TEXT, strlen(TEXT), 0, NULL);
}

static void a_failed_allocation_leaves_no_part_out(UNUSED void **state)
{
	json_t *(*const makers[])(void) = { copy, pack, fill, dump, load_string, load_bytes };

	sample = load_string();
	json_set_alloc_funcs(fail_once, free);
	for (size_t i = 0; i < ARRAY_SIZE(makers); i++)
		sweep(makers[i]);
	json_decref(sample);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_failed_allocation_leaves_no_part_out),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
