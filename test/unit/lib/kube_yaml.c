#include "lib/kube/yaml.h"
#include "lib/text.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static struct error err;

static void assert_reads(struct span text, enum yaml_reading reading, const char *expected)
{
	auto_json json_t *documents = NULL;
	auto_free char *compact = NULL;

	if (yaml_read(text, reading, &documents, &err) < 0)
		fail_msg("%s", err.message);
	compact = json_dumps(documents, JSON_COMPACT | JSON_SORT_KEYS);
	for (char *c = compact; *c; c++)
		if (*c == '"')
			*c = '\'';
	assert_string_equal(compact, expected);
}
#define READS(text, expected) assert_reads(span_from(text), YAML_STRICT, expected)

static void assert_refused(const char *text, const char *cause)
{
	json_t *documents = NULL;

	assert_int_equal(yaml_read(span_from(text), YAML_STRICT, &documents, &err), -EINVAL);
	if (!strstr(err.message, cause))
		fail_msg("%s", err.message);
}

static void scalars_have_kubectls_types(UNUSED void **state)
{
	READS("[yes, Off, n, yEs, ~, NULL, '~']", "[[true,false,false,'yEs',null,null,'~']]");
	READS("[0, -7, 0644, 0o17, 0x1F, 0b11, 1_000, 08]", "[[0,-7,420,15,31,3,1000,8]]");
	READS("[1.0, .5, 1e3, 1.2.3, 1Gi, 1:30, 0x, -]",
	      "[[1,0.5,1000,'1.2.3','1Gi','1:30','0x','-']]");
	READS("[2030-01-31, '1', !!str 1, !!int '1', !!binary aGk=]",
	      "[['2030-01-31','1','1',1,'hi']]");
	READS("{on: a, 0x10: b}", "[{'16':'b','true':'a'}]");
	assert_reads(span_from("{name: 0644, a: no, a: ~}"), YAML_LENIENT,
		     "[{'a':null,'name':'0644'}]");
}

static void files_read_as_they_are_saved(UNUSED void **state)
{
	static const char utf16[] = "\xff\xfe"
				    "a\0:\0 \0\xe9\0\r\0\n\0";

	READS("\xef\xbb\xbf# one\r\n---\r\na: |\r\n  b\r\n...\r\n", "[{'a':'b\\n'}]");
	READS("---\n# nothing\n---\na: 1\n---\n\xef\xbb\xbf# joined\nb: 2\n---\n",
	      "[{'a':1},{'b':2}]");
	READS("{\n\t\"a\": \"\\ud83d\\ude00\"\n}\n{\"b\": 1}",
	      "[{'a':'\xf0\x9f\x98\x80'},{'b':1}]");
	READS("{\"a\": 1} # not JSON after all", "[{'a':1}]");
	READS("", "[]");
	assert_reads(SPAN(utf16, sizeof(utf16) - 1), YAML_STRICT, "[{'a':'\xc3\xa9'}]");
}

static void aliases_are_copies_and_own_keys_win(UNUSED void **state)
{
	auto_json json_t *documents = NULL;

	READS("[&a {x: 1, k: 1}, &b {k: 2, z: 2}, {x: 0, <<: [*a, *b]}, {'<<': *b}]",
	      "[[{'k':1,'x':1},{'k':2,'z':2},{'k':1,'x':0,'z':2},{'<<':{'k':2,'z':2}}]]");
	assert_int_equal(yaml_read(span_from("{a: &a {}, b: *a}"), YAML_STRICT, &documents, &err),
			 0);
	assert_ptr_not_equal(json_at(json_array_get(documents, 0), "a"),
			     json_at(json_array_get(documents, 0), "b"));
}

static void expansion_is_bounded(UNUSED void **state)
{
	auto_buf struct buf wide = { 0 }, deep = { 0 };

	buf_printf(&wide, "- &a0 [x, x]\n");
	buf_printf(&deep, "- &a0 [x]\n");
	for (int i = 1; i < 18; i++)
		buf_printf(&wide, "- &a%d [*a%d, *a%d]\n", i, i - 1, i - 1);
	for (int i = 1; i < 40; i++)
		buf_printf(&deep, "- &a%d [*a%d]\n", i, i - 1);
	assert_refused((const char *)wide.data, "aliases expand to too much");
	assert_refused((const char *)deep.data, "aliases expand to too much");
}

static void a_mistake_has_its_line(UNUSED void **state)
{
	assert_refused("a: 1\nb:\n\tc: 2\n", "line 3 has a tab");
	assert_refused("a: 1\n# caf\xe9\n", "line 2: incomplete UTF-8");
	assert_refused("a: 1\nb: 2\na: 3\n", "line 3: \"a\" is there twice");
	assert_refused("a: &a [*a]", "line 1: *a follows no anchor");
	assert_refused("a: &a 1\n---\nb: *a", "line 3: *a follows no anchor");
	assert_refused("a:\xc2\xa0x\nb: 1\n", "line 1 has a no-break space");
	assert_refused("```yaml\na: 1\n", "line 1 is Markdown");
	assert_refused("<<: text", "<< takes a mapping");
	assert_refused("a: \"b\\0c\"", "line 1: a value cannot have a NUL");
	assert_refused("a: .inf", "or be .inf");
	assert_refused("[a]: b", "a key that is not text");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(scalars_have_kubectls_types),
		cmocka_unit_test(files_read_as_they_are_saved),
		cmocka_unit_test(aliases_are_copies_and_own_keys_win),
		cmocka_unit_test(expansion_is_bounded),
		cmocka_unit_test(a_mistake_has_its_line),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
