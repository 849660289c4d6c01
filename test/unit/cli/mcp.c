#include "cli/mcp/excerpt.h"
#include "cli/mcp/protocol.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define auto_excerpt __attribute__((cleanup(excerpt_done)))

static void lines_are_the_same_however_they_are_cut(UNUSED void **state)
{
	unsigned seed = 1;

	for (int round = 0; round < 100; round++) {
		struct span rest = span_from("one\n\n \r\ntwo\r\nthree\nhalf"), piece, line;
		auto_buf struct buf seen = { 0 };
		struct rpc_lines lines = { 0 };

		while (rest.len > 0 && span_take(&rest, 1 + rand_r(&seed) % rest.len, &piece)) {
			buf_append(&lines.input, piece);
			while (rpc_next_line(&lines, &line) > 0)
				buf_printf(&seen, "<%.*s>", SPAN_ARG(line));
		}
		assert_string_equal(seen.data, "<one><two\r><three>");
		buf_done(&lines.input);
	}
}

static void a_long_line_is_one_error_and_is_not_kept(UNUSED void **state)
{
	static uint8_t block[1 << 20];
	struct rpc_lines lines = { 0 };
	struct span line;
	int errors = 0;

	for (size_t sent = 0; sent < 2 * RPC_MAX_LINE + sizeof(block); sent += sizeof(block)) {
		buf_append(&lines.input, SPAN(block, sizeof(block)));
		errors += rpc_next_line(&lines, &line) == -EMSGSIZE;
		assert_true(lines.input.len <= RPC_MAX_LINE);
	}
	assert_int_equal(errors, 1);
	buf_append(&lines.input, span_from("its end\nnext\n"));
	assert_int_equal(rpc_next_line(&lines, &line), 1);
	assert_true(span_equal(line, span_from("next")));
	buf_done(&lines.input);
}

/* The error's text, or "" if the arguments pass. */
static const char *verdict(const struct profile *profile, const char *tool, const char *text)
{
	auto_json json_t *arguments = json_loads(text, JSON_ALLOW_NUL, NULL);
	static struct error err;

	return tool_check(profile, tool_find(profile, tool), arguments, &err) < 0 ? err.message
										  : "";
}

static void arguments_must_fit_the_schema(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "\"stdin\":\"\\u0000\",\"env\":{\"A\":\"\"},\"workdir\":null", "" },
		{ "\"timeout_seconds\":30", "" },
		{ "\"timeout_seconds\":30.0", "" },
		{ "\"timeout_seconds\":1.5", "timeout_seconds must be an integer from 1 to 30" },
		{ "\"timeout_seconds\":1e300", "timeout_seconds must be an integer from 1 to 30" },
		{ "\"timeout_seconds\":31", "timeout_seconds must be an integer from 1 to 30" },
		{ "\"timeout_seconds\":\"5\"", "timeout_seconds must be an integer from 1 to 30" },
		{ "\"workdir\":\"a\\u0000b\"", "workdir must not be empty, or hold a NUL" },
		{ "\"env\":{\"A\":1}", "env must map names to strings" },
		{ "\"env\":{\"A=B\":\"\"}", "env must map names to strings" },
		{ "\"user\":\"root\"", "this tool has no argument \"user\"" },
		{ "\"command\":null", "command is required" },
	};
	const struct profile profile = { .max_timeout_s = 30 };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_free char *text =
			text_format("{\"sandbox\":\"a\",\"command\":\"b\",%s}", cases[i][0]);

		assert_string_equal(verdict(&profile, "run_command", text), cases[i][1]);
	}
}

static void the_operator_fixes_what_can_be_created(UNUSED void **state)
{
	static char *names[] = { "one", "two" };
	const struct profile open = { .max_sandboxes = 1 };
	const struct profile images = { .max_sandboxes = 1, .images = { names, 2, false } };
	const struct profile pools = { .max_sandboxes = 1, .pools = { names, 1, false } };

	assert_string_equal(verdict(&open, "create_sandbox", "{\"image\":\"any\"}"), "");
	assert_string_equal(verdict(&open, "create_sandbox", "{}"), "image is required");
	assert_string_equal(verdict(&open, "create_sandbox", "{\"pool\":\"one\"}"),
			    "this tool has no argument \"pool\"");
	assert_string_equal(verdict(&images, "create_sandbox", "{}"), "");
	assert_string_equal(verdict(&images, "create_sandbox", "{\"image\":\"any\"}"),
			    "image must be one of [\"one\", \"two\"]");
	assert_string_equal(verdict(&pools, "create_sandbox", "{\"image\":\"one\"}"),
			    "this tool has no argument \"image\"");
	assert_string_equal(verdict(&pools, "create_sandbox", "{\"pool\":\"two\"}"),
			    "pool must be one of [\"one\"]");
	assert_null(tool_find(&(struct profile){ 0 }, "fork_sandbox"));
}

static void a_cut_splits_no_character_and_counts_right(UNUSED void **state)
{
	static const char *const characters[] = { "a", "\n", "é", "砂", "🏖" };
	unsigned seed = 1;

	for (int round = 0; round < 300; round++) {
		auto_excerpt struct excerpt excerpt = { 0 };
		size_t limit = 8 + rand_r(&seed) % 64, head, tail;
		auto_json json_t *shown = NULL;
		const char *text, *note;

		for (int i = rand_r(&seed) % 60; i > 0; i--)
			excerpt_add(&excerpt,
				    span_from(characters[rand_r(&seed) % ARRAY_SIZE(characters)]));
		shown = excerpt_text(&excerpt, limit, "/f");
		text = json_string_value(shown);
		note = strstr(text, "\n[");
		assert_null(strstr(text, "\xef\xbf\xbd"));
		assert_int_equal(!note, excerpt.total <= limit);
		if (!note)
			continue;
		head = note - text;
		tail = strlen(strstr(note, "]\n") + 2);
		assert_true(head + tail <= limit && head + tail + 6 >= limit);
		assert_int_equal(strtoul(note + 2, NULL, 10), excerpt.total - head - tail);
		assert_memory_equal(text, excerpt.start.data, head);
		assert_memory_equal(text + strlen(text) - tail,
				    excerpt.start.data + excerpt.total - tail, tail);
	}
}

static void endless_output_takes_bounded_memory(UNUSED void **state)
{
	static char block[1 << 16];
	auto_excerpt struct excerpt excerpt = { 0 };
	auto_json json_t *shown = NULL;

	memset(block, 'x', sizeof(block));
	for (int i = 0; i < 300; i++)
		excerpt_add(&excerpt, SPAN(block, sizeof(block)));
	excerpt_add(&excerpt, span_from("end"));
	assert_true(excerpt.start.len + excerpt.end.len <= EXCERPT_MAX_KEPT + EXCERPT_MAX_SHOWN);
	shown = excerpt_text(&excerpt, 8, "/f");
	assert_string_equal(json_string_value(shown),
			    "xxxx\n[19660795 of 19660803 bytes are cut here, from offset 4. The "
			    "first 8388608 bytes are in /f, for read_file or grep]\nxend");
}

static void binary_output_is_only_named(UNUSED void **state)
{
	static const uint8_t zeros[100];
	auto_excerpt struct excerpt binary = { 0 }, latin = { 0 };
	auto_json json_t *named = NULL, *mended = NULL;

	excerpt_add(&binary, SPAN(zeros, sizeof(zeros)));
	excerpt_add(&latin, span_from("caf\xe9"));
	named = excerpt_text(&binary, 1000, NULL);
	mended = excerpt_text(&latin, 1000, NULL);
	assert_non_null(text_after(json_string_value(named), "[100 bytes of binary data. To see"));
	assert_string_equal(json_string_value(mended), "caf\xef\xbf\xbd");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(lines_are_the_same_however_they_are_cut),
		cmocka_unit_test(a_long_line_is_one_error_and_is_not_kept),
		cmocka_unit_test(arguments_must_fit_the_schema),
		cmocka_unit_test(the_operator_fixes_what_can_be_created),
		cmocka_unit_test(a_cut_splits_no_character_and_counts_right),
		cmocka_unit_test(endless_output_takes_bounded_memory),
		cmocka_unit_test(binary_output_is_only_named),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
