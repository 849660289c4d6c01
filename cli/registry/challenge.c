#include "cli/registry/challenge.h"

#include <ctype.h>
#include <strings.h>

static bool take_one_of(struct span *in, const char *set)
{
	return in->len > 0 && in->ptr[0] && strchr(set, in->ptr[0]) && span_take(in, 1, NULL);
}

static void skip(struct span *in, const char *set)
{
	while (take_one_of(in, set))
		continue;
}

static struct span take_word(struct span *in)
{
	struct span word = { 0 };
	size_t len = 0;

	while (len < in->len && isgraph(in->ptr[len]) && !strchr("=,\"", in->ptr[len]))
		len++;
	span_take(in, len, &word);
	return word;
}

static bool is(struct span word, const char *text)
{
	return word.len == strlen(text) && strncasecmp((const char *)word.ptr, text, word.len) == 0;
}

static enum scheme scheme_named(struct span word)
{
	if (is(word, "Bearer"))
		return SCHEME_BEARER;
	return is(word, "Basic") ? SCHEME_BASIC : SCHEME_NONE;
}

/* With no `out`, it is passed over. */
static bool take_value(struct span *in, char *out, size_t size)
{
	bool quoted = take_one_of(in, "\"");
	size_t len = 0;
	uint32_t c;

	while (!take_one_of(in, quoted ? "\"" : ", \t")) {
		if (!quoted && in->len == 0)
			break;
		if (quoted)
			take_one_of(in, "\\");
		if (!span_take_be(in, 1, &c) || iscntrl((int)c) || (out && len + 1 >= size))
			return false;
		if (out)
			out[len++] = (char)c;
	}
	if (out)
		out[len] = '\0';
	return true;
}

static void keep_better(const struct challenge *found, struct challenge *best)
{
	if (found->scheme > best->scheme && (found->scheme != SCHEME_BEARER || *found->realm))
		*best = *found;
}

void challenge_parse(struct span header, struct challenge *best)
{
	struct challenge found = { 0 };

	for (;;) {
		struct span word;
		bool valid;

		skip(&header, ", \t");
		word = take_word(&header);
		if (word.len == 0)
			break;
		skip(&header, " \t");
		if (!take_one_of(&header, "=")) {
			keep_better(&found, best);
			found = (struct challenge){ .scheme = scheme_named(word) };
			continue;
		}
		skip(&header, " \t");
		if (is(word, "realm"))
			valid = take_value(&header, found.realm, sizeof(found.realm));
		else if (is(word, "service"))
			valid = take_value(&header, found.service, sizeof(found.service));
		else
			valid = take_value(&header, NULL, 0);
		if (!valid)
			return;
	}
	keep_better(&found, best);
}
