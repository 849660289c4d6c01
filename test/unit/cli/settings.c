#include "cli/image/settings.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define HEAD "version=1|architecture=amd64|user=7:8|directory=/srv|"
#define SERVICES                                                                              \
	"variable=KUBERNETES_PORT=tcp://"                                                     \
	"x|variable=KUBERNETES_SERVICE_HOST=x|variable=MY_DB_PORT_5432_TCP=x|variable=MY_DB_" \
	"SERVICE_HOST=x|"

/* To spare escapes, the description has | for NUL, and JSON has ' for ". */
static char *swapped(const char *text, char from, char to)
{
	char *copy = strdup(text);

	for (size_t i = 0; text[i]; i++)
		if (text[i] == from)
			copy[i] = to;
	return copy;
}

static json_t *load(const char *text)
{
	auto_free char *json = swapped(text, '\'', '"');

	return json_loads(json, JSON_DECODE_ANY, NULL);
}

static int derive(const char *description, const char *container, char *wish, struct settings *ret)
{
	auto_free char *records = swapped(description, '|', '\0');
	auto_json json_t *spec = load(container);

	settings_done(ret);
	return settings_derive(SPAN(records, strlen(description)), spec,
			       &(struct strv){ .items = &wish, .len = wish != NULL }, ret, NULL);
}

static void assert_field(const struct settings *settings, const char *key, const char *expected)
{
	auto_json json_t *value = load(expected);
	auto_free char *wanted = json_dumps(value, JSON_ENCODE_ANY);
	auto_free char *found = json_dumps(json_at(settings->config, key), JSON_ENCODE_ANY);

	assert_string_equal(found, wanted);
}

static void only_the_images_variables_remain(UNUSED void **state)
{
	auto_settings struct settings settings = { 0 };

	assert_int_equal(
		derive(HEAD
		       "later=field|variable=PATH=/own|variable=TERM=xterm|variable=HOSTNAME=box|"
		       "variable=REPLACED=secret|variable=APP_PORT=80|variable=EMPTY=|"
		       "variable=OLD=sunaba-placeholder-0|variable=ADDED=secret|" SERVICES
		       "variable=LATE=x|",
		       "{'tty': true, 'env': [{'name': 'REPLACED'}, {'name': 'ADDED'}]}", NULL,
		       &settings),
		0);
	assert_field(&settings, "Env", "['PATH=/own', 'APP_PORT=80', 'EMPTY=']");
	assert_field(&settings, "User", "'7:8'");
	assert_field(&settings, "WorkingDir", "'/srv'");
	assert_int_equal(settings.notes.len, 0);
}

static void what_envfrom_may_have_set_is_kept_only_on_request(UNUSED void **state)
{
	static const char description[] =
		HEAD "variable=PATH=/own|variable=LANG=C|variable=S_KEY=secret|" SERVICES;
	auto_settings struct settings settings = { 0 };

	assert_int_equal(derive(description, "{'envFrom': [{'prefix': 'S_'}]}", NULL, &settings),
			 0);
	assert_field(&settings, "Env", "['PATH=/own', 'LANG=C']");
	assert_int_equal(derive(description, "{'envFrom': [{}]}", NULL, &settings), 0);
	assert_field(&settings, "Env", "['PATH=/own']");
	assert_non_null(strstr(settings.notes.items[0], ": LANG S_KEY"));
	assert_int_equal(derive(description, "{'envFrom': [{}]}", "LANG", &settings), 0);
	assert_field(&settings, "Env", "['LANG=C', 'PATH=/own']");
	assert_int_equal(derive(description, "{}", "ABSENT", &settings), -ENOENT);
}

static void the_pods_path_gives_way_to_the_usual_one(UNUSED void **state)
{
	static const char container[] = "{'env': [{'name': 'PATH'}]}";
	auto_settings struct settings settings = { 0 };

	assert_int_equal(derive(HEAD "variable=PATH=/pod|", container, NULL, &settings), 0);
	assert_field(&settings, "Env",
		     "['PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin']");
	assert_int_equal(derive(HEAD "variable=PATH=/pod|", container, "PATH=/a=b", &settings), 0);
	assert_field(&settings, "Env", "['PATH=/a=b']");
}

static void the_command_is_what_ran_without_any_variables_value(UNUSED void **state)
{
	static const struct {
		const char *container, *entrypoint, *cmd;
		size_t notes;
	} cases[] = {
		{ "{}", "[]", "['run', '$', 'secret']", 0 },
		{ "{'args': ['$$', 'secret']}", "['run']", "['$', 'secret']", 0 },
		{ "{'args': ['$(KEY)']}", "['run', '$']", "['$(KEY)']", 1 },
		{ "{'command': ['run', '$'], 'args': ['$(KEY)']}", "['run', '$']", "['$(KEY)']",
		  1 },
	};
	auto_settings struct settings settings = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(derive(HEAD
					"argument=run|argument=$|argument=secret|variable=PATH=/|",
					cases[i].container, NULL, &settings),
				 0);
		assert_field(&settings, "Entrypoint", cases[i].entrypoint);
		assert_field(&settings, "Cmd", cases[i].cmd);
		assert_int_equal(settings.notes.len, cases[i].notes);
	}
}

static void a_damaged_description_is_refused(UNUSED void **state)
{
	auto_settings struct settings settings = { 0 };

	assert_int_equal(derive("version=2|", "{}", NULL, &settings), -EPROTONOSUPPORT);
	assert_int_equal(derive("version=1|", "{}", NULL, &settings), -EBADMSG);
	assert_int_equal(derive(HEAD "variable=A=cut", "{}", NULL, &settings), -EBADMSG);
	assert_int_equal(derive(HEAD "variable==|", "{}", NULL, &settings), -EBADMSG);
	assert_int_equal(derive(HEAD "argument=\xff|", "{}", NULL, &settings), -EBADMSG);
}

static void no_order_lets_a_pods_variable_through(UNUSED void **state)
{
	static const char *const records[] = { "variable=A=secret|", "variable=P_B=secret|",
					       "variable=C=own|",
					       "variable=D_SERVICE_HOST=secret|" };
	auto_settings struct settings settings = { 0 };
	unsigned seed = 1;

	for (int round = 0; round < 200; round++) {
		auto_buf struct buf text = { 0 }, config = { 0 };

		buf_printf(&text, HEAD);
		for (int i = rand_r(&seed) % 8; i > 0; i--)
			buf_printf(&text, "%s", records[rand_r(&seed) % ARRAY_SIZE(records)]);
		buf_append(&text, SPAN("", 1));
		assert_int_equal(derive((const char *)text.data,
					"{'env': [{'name': 'A'}], 'envFrom': [{'prefix': 'P_'}]}",
					NULL, &settings),
				 0);
		assert_int_equal(json_append_to(&config, settings.config), 0);
		assert_null(memmem(config.data, config.len, "secret", strlen("secret")));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_the_images_variables_remain),
		cmocka_unit_test(what_envfrom_may_have_set_is_kept_only_on_request),
		cmocka_unit_test(the_pods_path_gives_way_to_the_usual_one),
		cmocka_unit_test(the_command_is_what_ran_without_any_variables_value),
		cmocka_unit_test(a_damaged_description_is_refused),
		cmocka_unit_test(no_order_lets_a_pods_variable_through),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
