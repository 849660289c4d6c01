#include "cli/helper.h"
#include "cli/ssh/words.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define BYTES(literal) SPAN(literal, sizeof(literal) - 1)

/* As ssh does, for which any other % is a token. */
static void expand(char *text)
{
	char *out = text;

	for (; *text; *out++ = *text++)
		if (*text == '%')
			assert_int_equal(*++text, '%');
	*out = '\0';
}

static void a_shell_gets_the_words_that_went_in(UNUSED void **state)
{
	static const char alphabet[] = "a -=%h'\"\\$`;&|<>(){}[]*?~#!\xc3\xa9";
	auto_buf struct buf command = { 0 }, expected = { 0 }, printed = { 0 };
	auto_strv struct strv argv = { 0 };
	unsigned seed = 1;

	strv_add(&argv, "printf");
	strv_add(&argv, "%%s\\n");
	for (int i = 0; i < 500; i++) {
		char word[8] = "";

		for (int at = rand_r(&seed) % (int)sizeof(word); at > 0; at--)
			word[at - 1] = alphabet[rand_r(&seed) % strlen(alphabet)];
		strv_add(&argv, "%s", word);
		buf_printf(&expected, "%s\n", word);
	}
	assert_int_equal(words_add_command(&command, &argv, NULL), 0);
	expand((char *)command.data);
	assert_int_equal(
		helper_run(&(struct helper){ .argv = (char *[]){ "sh", "-c", (char *)command.data,
								 NULL } },
			   &printed, NULL),
		0);
	assert_true(span_equal(buf_span(&printed), buf_span(&expected)));
}

static void what_cannot_be_quoted_is_refused(UNUSED void **state)
{
	char *line[] = { "a\nLocalCommand b" };
	auto_buf struct buf out = { 0 };

	assert_int_equal(words_add_command(&out, &(struct strv){ line, 1, false }, NULL), -EINVAL);
	assert_int_equal(words_add_path(&out, line[0], NULL), -EINVAL);
	assert_int_equal(words_add_path(&out, "/${HOME}", NULL), -EINVAL);
	assert_int_equal(words_add_path(&out, "/a\"b", NULL), -EINVAL);
	assert_int_equal(words_add_path(&out, "/a b%d", NULL), 0);
	assert_string_equal(out.data, "\"/a b%%d\"");
}

static void a_guest_cannot_name_a_user_that_is_syntax(UNUSED void **state)
{
	struct probe probe;

	assert_int_equal(words_parse_probe(BYTES("a\nProxyCommand b\0\0"), &probe, NULL), -EINVAL);
	assert_int_equal(words_parse_probe(BYTES("-oX\0\0"), &probe, NULL), -EINVAL);
	assert_int_equal(words_parse_probe(BYTES("root\0/sshd"), &probe, NULL), -EPROTO);
	assert_int_equal(words_parse_probe(BYTES("www-data\0/sshd\0"), &probe, NULL), 0);
	assert_string_equal(probe.user, "www-data");
	assert_string_equal(probe.sshd, "/sshd");
}

static void logins_get_the_variables_that_fit_on_a_line(UNUSED void **state)
{
	auto_buf struct buf out = { 0 };

	assert_int_equal(
		words_add_environment(&out, BYTES("A=b c\0HOME=/\0B=\n\0C=\"\0=\0D=\0E=cut")), 0);
	assert_string_equal(out.data, "SetEnv \"A=b c\" \"D=\"\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_shell_gets_the_words_that_went_in),
		cmocka_unit_test(what_cannot_be_quoted_is_refused),
		cmocka_unit_test(a_guest_cannot_name_a_user_that_is_syntax),
		cmocka_unit_test(logins_get_the_variables_that_fit_on_a_line),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
