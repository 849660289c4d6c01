/* The translation between envd's messages and a session's, in both directions. */
#include "gateway/inside/answers.h"
#include "gateway/inside/asks.h"
#include "gateway/inside/envelope.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* With single quotes for double ones. */
static json_t *parse(const char *text)
{
	auto_free char *copy = strdup(text);
	json_t *value;

	for (char *c = copy; *c; c++)
		if (*c == '\'')
			*c = '"';
	value = json_loads(copy, 0, NULL);
	assert_non_null(value);
	return value;
}

static void assert_json(const json_t *value, const char *text)
{
	auto_json json_t *expected = parse(text);
	auto_free char *got = json_dumps(value, JSON_COMPACT);

	if (!json_equal(value, expected))
		fail_msg("%s is not %s", got ?: "nothing", text);
}

static void output_comes_back_as_input_and_no_prefix_is_an_envelope(UNUSED void **state)
{
	unsigned seed = 1;

	for (size_t len = 1; len < 200; len++) {
		auto_buf struct buf bytes = { 0 }, wire = { 0 }, back = { 0 };
		auto_json json_t *event = NULL, *message = NULL;

		while (bytes.len < len)
			buf_append_be(&bytes, 1, rand_r(&seed));
		assert_int_equal(envelope_append_output(&wire, "pty", buf_span(&bytes)), 0);
		assert_int_equal(
			envelope_decode(SPAN(wire.data, rand_r(&seed) % wire.len), &event, NULL),
			0);
		assert_int_equal(envelope_decode(buf_span(&wire), &event, NULL), wire.len);
		message = json_pack("{sO}", "input", json_at(event, "event", "data"));
		assert_int_equal(asks_input(message, &back, NULL), 0);
		assert_true(span_equal(buf_span(&back), buf_span(&bytes)));
	}
}

static void a_bad_envelope_is_refused_by_its_header(UNUSED void **state)
{
	json_t *message;

	assert_int_equal(envelope_decode(SPAN("\0\0\x10\0\1", 5), &message, NULL), -EINVAL);
	assert_int_equal(envelope_decode(SPAN("\1\0\0\0\2", 5), &message, NULL), -ENOSYS);
	assert_int_equal(envelope_decode(SPAN("\2\0\0\0\2", 5), &message, NULL), -EINVAL);
	assert_int_equal(envelope_decode(SPAN("\0\0\0\0\2[]", 7), &message, NULL), -EINVAL);
}

static void messages_become_fields_or_are_refused(UNUSED void **state)
{
	static const struct {
		asks_fn *asks;
		const char *message, *fields;
	} cases[] = {
		{ asks_start, "{'process': {'cmd': 'a'}}", "{'argv': ['a'], 'input': true}" },
		{ asks_start,
		  "{'process': {'cmd': 'a', 'args': ['b'], 'envs': {'C': 'd'}, 'cwd': '/e'},"
		  "'stdin': false, 'tag': 't', 'pty': null, 'bound': true, 'user': 'root'}",
		  "{'argv': ['a', 'b'], 'env': {'C': 'd'}, 'directory': '/e', 'tag': 't',"
		  "'input': false}" },
		{ asks_start,
		  "{'process': {'cmd': 'a'}, 'pty': {'size': {'rows': 3, 'cols': '4'}}}",
		  "{'argv': ['a'], 'terminal': {'rows': 3, 'columns': 4}}" },
		{ asks_start, "{}", NULL },
		{ asks_start, "{'process': {'cmd': 'a', 'args': [1]}}", NULL },
		{ asks_start, "{'process': {'cmd': 'a', 'envs': {'A=B': 'c'}}}", NULL },
		{ asks_resize, "{'process': {'pid': 1}, 'pty': {'size': {'rows': 65536}}}", NULL },
		{ asks_signal, "{'process': {'tag': 't'}, 'signal': 'SIGNAL_SIGTERM'}",
		  "{'tag': 't', 'signal': 15}" },
		{ asks_signal, "{'process': {'pid': 5}}", NULL },
		{ asks_process, "{'process': {'pid': -1}}", NULL },
		{ asks_list, "{}", "{'path': '.', 'depth': 1}" },
		{ asks_path, "{'path': ''}", NULL },
		{ asks_watch, "{'path': '/a', 'include_entry': true}",
		  "{'path': '/a', 'recursive': false, 'entries': true}" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_json json_t *message = parse(cases[i].message), *fields = json_object();

		assert_int_equal(cases[i].asks(message, fields, NULL),
				 cases[i].fields ? 0 : -EINVAL);
		if (cases[i].fields)
			assert_json(fields, cases[i].fields);
	}
}

static void only_a_basic_header_names_a_user(UNUSED void **state)
{
	auto_json json_t *user = NULL;

	assert_int_equal(asks_user(span_from("Bearer dXNlcjo="), &user, NULL), 0);
	assert_null(user);
	/* One that cannot be read must not fall back on the container's user, who may be root. */
	assert_int_equal(asks_user(span_from("Basic dXNlcg=="), &user, NULL), -EINVAL);
	assert_int_equal(asks_user(span_from("Basic cm9vdAB4Og=="), &user, NULL), -EINVAL);
	assert_int_equal(asks_user(span_from("Basic !"), &user, NULL), -EINVAL);
	assert_int_equal(asks_user(span_from("basic dXNlcjo"), &user, NULL), 0);
	assert_string_equal(json_string_value(user), "user");
}

static void metadata_is_bounded(UNUSED void **state)
{
	static char long_value[4090];
	auto_json json_t *attributes = NULL;
	struct http_fields headers = { 0 };

	http_add_field(&headers, "X-Metadata-Who", span_from("first"));
	http_add_field(&headers, "x-metadata-who", span_from("second"));
	http_add_field(&headers, "X-Other", span_from("\t"));
	assert_int_equal(asks_metadata(&headers, &attributes, NULL), 0);
	assert_json(attributes, "{'user.e2b.who': 'first'}");

	memset(long_value, 'a', sizeof(long_value));
	http_add_field(&headers, "X-Metadata-Long", SPAN(long_value, sizeof(long_value)));
	assert_int_equal(asks_metadata(&headers, &attributes, NULL), -EINVAL);
}

static void answers_have_only_checked_fields(UNUSED void **state)
{
	static const struct {
		answer_fn *answer;
		const char *message, *expected;
	} cases[] = {
		{ answer_entry,
		  "{'entry': {'name': 'a', 'path': '/a', 'kind': 'link', 'size': 1, 'mode': 489,"
		  "'owner': 'o', 'group': 7, 'modifiedMs': 9000000000000000000, 'target': 'b',"
		  "'targetKind': 'directory', 'more': 1,"
		  "'attributes': {'user.e2b.k': 'v', 'user.e2b.n': 1, 'user.x': 'y'}}}",
		  "{'name': 'a', 'path': '/a', 'type': 'FILE_TYPE_DIRECTORY', 'size': '1',"
		  "'mode': 489, 'permissions': 'Lrwxr-x--x', 'owner': 'o', 'group': '',"
		  "'modifiedTime': '9999-12-31T23:59:59.999Z', 'isSymlink': true,"
		  "'symlinkTarget': 'b', 'metadata': {'k': 'v'}}" },
		{ answer_entry,
		  "{'entry': {'name': {}, 'path': '/a', 'kind': 'file', 'size': 1, 'mode': 0}}",
		  NULL },
		{ answer_entry,
		  "{'entry': {'name': 'a', 'path': '/a', 'kind': 'file', 'size': -1, 'mode': 0}}",
		  NULL },
		{ answer_change, "{'name': 'a', 'change': 'remove', 'entry': 5}",
		  "{'name': 'a', 'type': 'EVENT_TYPE_REMOVE'}" },
		{ answer_change, "{'name': 'a', 'change': 'other'}", NULL },
		{ answer_command, "{'pid': 2, 'argv': ['a', 'b'], 'env': {'A': 'b', 'C': []}}",
		  "{'pid': 2, 'config': {'cmd': 'a', 'args': ['b'], 'envs': {'A': 'b'}}}" },
		{ answer_command, "{'pid': 2, 'argv': ['a', {}]}", NULL },
		{ answer_started, "{'pid': 4294967296}", NULL },
		/* Silence must not pass for success. */
		{ answer_exited, "{}", NULL },
		{ answer_exited, "{'status': 137, 'signal': 9}",
		  "{'event': {'end': {'exitCode': 137, 'exited': false,"
		  "'status': 'signal: Killed', 'error': 'signal: Killed'}}}" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_json json_t *message = parse(cases[i].message);
		auto_json json_t *answer = cases[i].answer(message);

		if (cases[i].expected)
			assert_json(answer, cases[i].expected);
		else
			assert_null(answer);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(output_comes_back_as_input_and_no_prefix_is_an_envelope),
		cmocka_unit_test(a_bad_envelope_is_refused_by_its_header),
		cmocka_unit_test(messages_become_fields_or_are_refused),
		cmocka_unit_test(only_a_basic_header_names_a_user),
		cmocka_unit_test(metadata_is_bounded),
		cmocka_unit_test(answers_have_only_checked_fields),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
