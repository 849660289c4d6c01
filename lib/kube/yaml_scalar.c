#include "lib/kube/yaml.h"

#include "lib/text.h"

#include <math.h>

#define DIGITS "0123456789"
/* Up to here, a double holds every whole number. */
#define MAX_EXACT 0x1p53

#define IS_ONE_OF(text, ...) is_one_of(text, (const char *const[]){ __VA_ARGS__, NULL })

static bool is_one_of(const char *text, const char *const *words)
{
	for (; *words; words++)
		if (text_equal(text, *words))
			return true;
	return false;
}

static bool spells_true(const char *text)
{
	return IS_ONE_OF(text, "true", "True", "TRUE", "yes", "Yes", "YES", "y", "Y", "on", "On",
			 "ON");
}

static const char *after_sign(const char *text)
{
	return text + (*text == '-' || *text == '+');
}

static bool parse_integer(const char *text, json_int_t *ret)
{
	static const struct {
		const char *prefix, *digits;
		int base;
	} forms[] = {
		{ "0x", DIGITS "abcdefABCDEF", 16 },
		{ "0o", "01234567", 8 },
		{ "0b", "01", 2 },
		{ "0", "01234567", 8 },
		{ "", DIGITS, 10 },
	};
	const char *digits = after_sign(text);
	unsigned long long size;
	size_t i = 0;

	while (strncasecmp(digits, forms[i].prefix, strlen(forms[i].prefix)) != 0)
		i++;
	digits += strlen(forms[i].prefix);
	if (!*digits || digits[strspn(digits, forms[i].digits)])
		return false;
	size = strtoull(digits, NULL, forms[i].base);
	if (size > INT64_MAX)
		return false;
	*ret = *text == '-' ? -(json_int_t)size : (json_int_t)size;
	return true;
}

static bool parse_real(const char *text, double *ret)
{
	char *end;

	if (text[strspn(text, DIGITS "+-.eE")])
		return false;
	*ret = strtod(text, &end);
	return end != text && !*end && isfinite(*ret);
}

static json_t *number_or_text(const char *text)
{
	auto_free char *bare = strdup(text);
	json_int_t integer;
	size_t len = 0;
	double real;

	if (!bare)
		return NULL;
	for (const char *c = text; *c; c++)
		if (*c != '_')
			bare[len++] = *c;
	bare[len] = '\0';
	if (parse_integer(bare, &integer))
		return json_integer(integer);
	if (!parse_real(bare, &real))
		return json_string(text);
	/* kubectl sends 1.0 as 1, so a field for whole numbers takes it. */
	if (real > -MAX_EXACT && real < MAX_EXACT && real == (double)(json_int_t)real)
		return json_integer((json_int_t)real);
	return json_real(real);
}

json_t *yaml_plain_value(const char *text)
{
	if (IS_ONE_OF(text, "", "~", "null", "Null", "NULL"))
		return json_null();
	if (spells_true(text))
		return json_true();
	if (IS_ONE_OF(text, "false", "False", "FALSE", "no", "No", "NO", "n", "N", "off", "Off",
		      "OFF"))
		return json_false();
	if (IS_ONE_OF(after_sign(text), ".inf", ".Inf", ".INF") ||
	    IS_ONE_OF(text, ".nan", ".NaN", ".NAN"))
		return NULL;
	return strchr(DIGITS "+-.", *text) ? number_or_text(text) : json_string(text);
}

bool yaml_is_true(const json_t *value)
{
	return json_is_true(value) || spells_true(json_string_value(value));
}
