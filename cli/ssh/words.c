#include "cli/ssh/words.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define MAX_USER 64
/* It travels in one variable, for which Linux allows twice this. */
#define MAX_ENVIRONMENT (64 << 10)

static bool has_control(const char *text)
{
	for (; *text; text++)
		if ((uint8_t)*text < ' ' || *text == 0x7f)
			return true;
	return false;
}

static int unfit(const char *text, struct error *err)
{
	return error_msg(err, EINVAL, "ssh cannot be given \"%.200s\": rename that", text);
}

/* Within single quotes, fish still reads a backslash and csh an exclamation mark. */
static int add_word(struct buf *out, const char *word)
{
	int r;

	if (*word && !word[strspn(word, LETTERS "-=./:@,+")])
		return buf_printf(out, "%s", word);
	for (r = buf_printf(out, "'"); r == 0 && *word; word++)
		if (strchr("'\\!", *word))
			r = buf_printf(out, "'\\%c'", *word);
		else
			r = *word == '%' ? buf_printf(out, "%%%%") : buf_printf(out, "%c", *word);
	return r ?: buf_printf(out, "'");
}

int words_add_command(struct buf *out, const struct strv *argv, struct error *err)
{
	for (size_t i = 0; i < argv->len; i++) {
		if (has_control(argv->items[i]))
			return unfit(argv->items[i], err);
		if ((i > 0 && buf_printf(out, " ") < 0) || add_word(out, argv->items[i]) < 0)
			return error_oom(err);
	}
	return argv->failed ? error_oom(err) : 0;
}

int words_add_path(struct buf *out, const char *path, struct error *err)
{
	int r;

	/* Releases differ in how these are escaped, if they can be. */
	if (has_control(path) || strpbrk(path, "\"\\") || strstr(path, "${"))
		return unfit(path, err);
	for (r = buf_printf(out, "\""); r == 0 && *path; path++)
		r = *path == '%' ? buf_printf(out, "%%%%") : buf_printf(out, "%c", *path);
	return r < 0 || buf_printf(out, "\"") < 0 ? error_oom(err) : 0;
}

int words_parse_probe(struct span bytes, struct probe *ret, struct error *err)
{
	struct span user, sshd;

	if (!span_take_until(&bytes, '\0', &user) || !span_take_until(&bytes, '\0', &sshd))
		return error_msg(err, EPROTO, "the sandbox's /bin/sh did not answer as one should");
	/* It goes on ssh's command line, and into the user's own settings. */
	if (user.len > MAX_USER || strspn((const char *)user.ptr, LETTERS "-.") != user.len ||
	    *user.ptr == '-')
		return error_msg(
			err, EINVAL,
			"the user \"%.64s\" has too odd a name: choose another with --user",
			(const char *)user.ptr);
	*ret = (struct probe){ (const char *)user.ptr, (const char *)sshd.ptr, bytes };
	return 0;
}

static bool is_passed(const char *variable)
{
	static const char *const own[] = { "HOME=",  "LOGNAME=", "OLDPWD=", "PWD=", "SHELL=",
					   "SHLVL=", "TERM=",	 "USER=",   "_=" };
	size_t len = strspn(variable, LETTERS);

	for (size_t i = 0; i < ARRAY_SIZE(own); i++)
		if (text_after(variable, own[i]))
			return false;
	return len > 0 && variable[len] == '=' && !has_control(variable) &&
	       !strpbrk(variable, "\"\\");
}

int words_add_environment(struct buf *out, struct span variables)
{
	size_t start = out->len;
	struct span variable;
	int r = 0;

	while (r == 0 && span_take_until(&variables, '\0', &variable))
		if (out->len - start + variable.len < MAX_ENVIRONMENT &&
		    is_passed((const char *)variable.ptr))
			r = buf_printf(out, "%s \"%.*s\"", out->len == start ? "SetEnv" : "",
				       SPAN_ARG(variable));
	return r ?: buf_printf(out, "\n");
}
