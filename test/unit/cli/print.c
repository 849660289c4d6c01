#include "cli/defuse.h"
#include "cli/table.h"
#include "cli/yaml_out.h"
#include "lib/kube/yaml.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static unsigned seed = 1;

#define PICK(array) ((array)[rand_r(&seed) % ARRAY_SIZE(array)])

static void add_pieces(struct buf *out, bool only_utf8)
{
	static const char *const pieces[] = {
		"a",
		"no",
		"null",
		"1",
		"0x",
		".",
		"-",
		" ",
		": ",
		"#",
		"'",
		"\"",
		"\\",
		"*",
		"<<",
		"\n",
		"\r",
		"\t",
		"\x1b[2J",
		"\x7f",
		"{",
		"~",
		"---",
		"é",
		"\xc2\x9b",
		"\xc2\x85",
		"\xef\xbb\xbf",
		"\xf0\x9f\x98\x80",
	};
	static const char *const broken[] = { "\x9b", "\xc3", "\xe2\x80", "\xc0\x9b", "\xff" };

	for (int n = rand_r(&seed) % 4; n > 0; n--)
		buf_printf(out, "%s", only_utf8 || rand_r(&seed) % 3 ? PICK(pieces) : PICK(broken));
	buf_printf(out, "%s", "");
}

static json_t *random_value(int depth)
{
	json_t *value = rand_r(&seed) % 2 ? json_array() : json_object();
	auto_buf struct buf text = { 0 };

	for (int n = depth ? rand_r(&seed) % 4 : 0; n > 0; n--) {
		auto_buf struct buf key = { 0 };

		add_pieces(&key, true);
		if (json_is_array(value))
			json_array_append_new(value, random_value(rand_r(&seed) % depth));
		else
			json_object_set_new(value, (char *)key.data, random_value(depth - 1));
	}
	if (depth)
		return value;
	json_decref(value);
	add_pieces(&text, true);
	if (rand_r(&seed) % 4)
		return json_string((char *)text.data);
	return rand_r(&seed) % 2 ? json_integer(rand_r(&seed) - 1000) : json_boolean(text.len);
}

static void yaml_is_printable_and_reads_back_the_same(UNUSED void **state)
{
	for (int i = 0; i < 2000; i++) {
		auto_json json_t *value = json_pack("[{so}]", "top", random_value(3)), *read = NULL;
		auto_buf struct buf text = { 0 };

		assert_int_equal(yaml_append_to(&text, json_array_get(value, 0)), 0);
		for (size_t at = 0; at < text.len; at++)
			assert_true(text.data[at] == '\n' ||
				    (text.data[at] >= ' ' && text.data[at] <= '~'));
		if (yaml_read(buf_span(&text), YAML_STRICT, &read, NULL) < 0 ||
		    !json_equal(read, value))
			fail_msg("%.*s", SPAN_ARG(buf_span(&text)));
	}
}

static void a_table_is_aligned_and_stays_text(UNUSED void **state)
{
	static const struct column columns[] = {
		{ "NAME", "name", .form = COLUMN_PLAIN }, { "ID", "id", .wide = true },
		{ "AGE", "at", .form = COLUMN_AGE },	  { "SIZE", "size", .form = COLUMN_BYTES },
		{ "REST", "rest", .form = COLUMN_PLAIN }, { 0 },
	};
	auto_json json_t *rows = json_pack("[{ss ss si s[ib]} {ss s{ss}}]", "name", "a\x1b\n", "at",
					   "1970-01-01T00:00:00Z", "size", 1536, "rest", 1, true,
					   "name", "b", "rest", "k", "v");
	auto_buf struct buf text = { 0 };

	assert_int_equal(table_format(columns, rows, false, 150000, &text), 0);
	assert_string_equal(text.data, "NAME        AGE   SIZE    REST\n"
				       "a\\x1b\\x0a   2m    1.5Ki   1,yes\n"
				       "b           -     -       k=v\n");
}

static void defuse_in_pieces(struct span text, size_t step, struct buf *out)
{
	auto_buf struct buf in = { 0 };
	struct span piece;

	while (span_take(&text, step, &piece))
		assert_int_equal(buf_append(&in, piece) ?: defuse(&in, false, out), 0);
	assert_int_equal(buf_append(&in, text) ?: defuse(&in, true, out), 0);
	assert_int_equal(in.len, 0);
}

static void a_log_keeps_its_letters_and_loses_its_controls(UNUSED void **state)
{
	static const char hostile[] = "é\t\xf0\x9f\x98\x80\r\n\x1b]0;\a\xc2\x9b\xc0\x9b\rb\xc3";
	auto_buf struct buf out = { 0 };

	defuse_in_pieces(span_from(hostile), 1, &out);
	assert_string_equal(out.data,
			    "é\t\xf0\x9f\x98\x80\r\n\\x1b]0;\\x07\\xc2\\x9b\\xc0\\x9b\\x0db\\xc3");
}

static void a_log_is_the_same_wherever_it_is_cut(UNUSED void **state)
{
	for (int i = 0; i < 2000; i++) {
		auto_buf struct buf text = { 0 }, whole = { 0 }, cut = { 0 };
		auto_json json_t *valid = NULL;

		add_pieces(&text, false);
		add_pieces(&text, false);
		buf_printf(&text, "end");
		defuse_in_pieces(buf_span(&text), text.len, &whole);
		defuse_in_pieces(buf_span(&text), 1 + i % 3, &cut);
		assert_true(span_equal(buf_span(&whole), buf_span(&cut)));
		valid = json_stringn((char *)whole.data, whole.len);
		assert_non_null(valid);
		assert_null(strpbrk(json_string_value(valid), "\x1b\x7f"));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(yaml_is_printable_and_reads_back_the_same),
		cmocka_unit_test(a_table_is_aligned_and_stays_text),
		cmocka_unit_test(a_log_keeps_its_letters_and_loses_its_controls),
		cmocka_unit_test(a_log_is_the_same_wherever_it_is_cut),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
