#include "cli/options.h"

#define HELP_COLUMN 28

/* "--name" and "-n", or with a value "--name=value", "-nvalue" and "-n=value". */
static bool matches(const struct option *option, const char *word, const char **ret_value)
{
	const char *rest = text_after(text_after(word, "--"), option->name);

	if (rest && (*rest == '\0' || *rest == '=')) {
		*ret_value = *rest ? rest + 1 : NULL;
		return true;
	}
	if (word[1] != option->letter)
		return false;
	*ret_value = word[2] ? word + 2 + (word[2] == '=') : NULL;
	return true;
}

static const struct option *find(const struct option *option, const char *word,
				 const char **ret_value)
{
	for (; option->name || option->group; option++) {
		const struct option *inner =
			option->group ? find(option->group, word, ret_value) : NULL;

		if (inner)
			return inner;
		if (option->name && matches(option, word, ret_value))
			return option;
	}
	return NULL;
}

static int assign(const struct option *option, const char *value, struct error *err)
{
	if (option->toggle) {
		if (value && !text_equal(value, "true") && !text_equal(value, "false"))
			return error_msg(err, EINVAL, "--%s takes no value", option->name);
		*option->toggle = !text_equal(value, "false");
		return 0;
	}
	if (text_empty(value))
		return error_msg(err, EINVAL, "--%s needs a value", option->name);
	if (option->list)
		return strv_add(option->list, "%s", value) < 0 ? error_oom(err) : 0;
	*option->text = value;
	return 0;
}

int options_parse(const struct option *options, char *const *words, struct strv *operands,
		  struct error *err)
{
	bool ended = false;

	while (*words) {
		const char *word = *words++, *value = NULL;
		const struct option *option;
		int r;

		if (ended || word[0] != '-' || word[1] == '\0') {
			if (strv_add(operands, "%s", word) < 0)
				return error_oom(err);
			continue;
		}
		ended = text_equal(word, "--");
		if (ended)
			continue;
		option = find(options, word, &value);
		if (!option)
			return error_msg(err, EINVAL, "there is no option %.*s",
					 (int)strcspn(word, "="), word);
		if (!value && !option->toggle && *words)
			value = *words++;
		r = assign(option, value, err);
		if (r < 0)
			return r;
	}
	return 0;
}

void options_print(const struct option *options, FILE *out)
{
	for (const struct option *option = options; option->name || option->group; option++) {
		int width;

		if (option->group) {
			options_print(option->group, out);
			continue;
		}
		width = option->letter ? fprintf(out, "  -%c, ", option->letter)
				       : fprintf(out, "      ");
		width += fprintf(out, "--%s %s", option->name, option->value ?: "");
		fprintf(out, "%*s %s\n", HELP_COLUMN - width, "", option->help);
	}
}
