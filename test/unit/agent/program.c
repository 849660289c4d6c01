#include "agent/program.h"

#include "test/unit/agent/scratch.h"

static bool home_is(uint32_t uid, const char *home)
{
	static const char passwd[] =
		"\nbroken\nroot:x:0:0:root:/root:/bin/sh\nbad:x:1x:1::/bad:\n"
		"short:x:2\nfirst:x:3:3::/first:\nagain:x:3:3::/again:\nlast:x:4:4::/last";

	return span_equal(program_home(span_from(passwd), uid), span_from(home));
}

static void finds_the_home(UNUSED void **state)
{
	assert_true(home_is(0, "/root"));
	assert_true(home_is(1, "/"));
	assert_true(home_is(2, "/"));
	assert_true(home_is(3, "/first"));
	assert_true(home_is(4, "/last"));
}

static void any_passwd_gives_some_home(UNUSED void **state)
{
	static const char alphabet[] = "::::0\n/a";
	unsigned seed = 1;

	for (int round = 0; round < 5000; round++) {
		size_t len = 1 + rand_r(&seed) % 40;
		auto_free uint8_t *text = malloc(len);
		struct span home;

		for (size_t i = 0; i < len; i++)
			text[i] = alphabet[rand_r(&seed) % strlen(alphabet)];
		home = program_home(SPAN(text, len), 0);
		assert_true(home.len > 0);
		assert_null(memchr(home.ptr, ':', home.len));
		assert_null(memchr(home.ptr, '\n', home.len));
	}
}

static void skips_what_cannot_run(UNUSED void **state)
{
	auto_free char *path = NULL;

	put_dir("a/tool");
	put_file("outside/tool", "", 0644);
	put_file("root/tool", "", 0755);
	assert_int_equal(program_find("tool", "missing:a:outside:root", &path, NULL), 0);
	assert_string_equal(path, "root/tool");
}

static void assert_refused(const char *name, int code, const char *message)
{
	struct error err;
	char *path;

	assert_int_equal(program_find(name, "root", &path, &err), -code);
	assert_string_equal(err.message, message);
}

static void fails_in_the_words_of_runc(UNUSED void **state)
{
	put_file("root/text", "", 0644);
	assert_refused("x", ENOENT, "exec: \"x\": executable file not found in $PATH");
	assert_refused("./x", ENOENT, "exec: \"./x\": stat ./x: no such file or directory");
	assert_refused("root/text", EACCES, "exec: \"root/text\": permission denied");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		scratch_test(finds_the_home),
		scratch_test(any_passwd_gives_some_home),
		scratch_test(skips_what_cannot_run),
		scratch_test(fails_in_the_words_of_runc),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
