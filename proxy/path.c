#include "proxy/path.h"

#include "lib/credential.h"
#include "lib/http.h"

uint8_t path_take_byte(struct span *in)
{
	int escaped = http_escape_at(*in);
	uint8_t c = escaped < 0 ? in->ptr[0] : escaped;

	span_take(in, escaped < 0 ? 1 : 3, NULL);
	return c;
}

static size_t separator_at(struct span text, enum path_reading reading)
{
	if (text.len && text.ptr[0] == '/')
		return 1;
	return reading == PATH_SLASH_SEPARATES && http_escape_at(text) == '/' ? 3 : 0;
}

/* Takes a separator, and returns the segment after it. */
static struct span take_segment(struct span *in, enum path_reading reading)
{
	struct span segment;

	span_take(in, separator_at(*in, reading), NULL);
	segment = *in;
	while (in->len && !separator_at(*in, reading))
		span_take(in, 1, NULL);
	segment.len -= in->len;
	return segment;
}

/* Servlet containers drop what follows a semicolon before they resolve dots. */
static bool is_dots(struct span segment)
{
	size_t dots = 0;

	while (segment.len) {
		uint8_t c = path_take_byte(&segment);

		if (c == ';')
			return dots <= 2;
		if (c != '.')
			return false;
		dots++;
	}
	return dots == 1 || dots == 2;
}

static const char *ambiguous_byte(struct span path)
{
	while (path.len) {
		uint8_t c;

		if (path.ptr[0] == '%' && http_escape_at(path) < 0)
			return "a malformed escape";
		c = path_take_byte(&path);
		if (c == '\\')
			return "a backslash";
		if (c < ' ' || c == 0x7f)
			return "a control character";
		if (c == '%') {
			uint8_t again[3] = { '%' };
			struct span rest = path;
			int twice;

			for (size_t i = 1; i < sizeof(again) && rest.len; i++)
				again[i] = path_take_byte(&rest);
			twice = http_escape_at(SPAN(again, sizeof(again)));
			if (twice == 0 || (twice > 0 && strchr("./\\%", twice)))
				return "a doubly escaped dot or slash";
		}
	}
	return NULL;
}

const char *path_ambiguity(struct span path)
{
	if (path.len == 0 || path.ptr[0] != '/')
		return "no leading slash";
	if (memmem(path.ptr, path.len, "//", 2))
		return "an empty segment";
	for (struct span rest = path; rest.len;)
		if (is_dots(take_segment(&rest, PATH_SLASH_SEPARATES)))
			return "a dot segment";
	return ambiguous_byte(path);
}

bool path_has_encoded_slash(struct span path)
{
	for (; path.len; span_take(&path, 1, NULL))
		if (http_escape_at(path) == '/')
			return true;
	return false;
}

/*
 * Both matchers go back only to the latest wildcard, and let it take one more unit. That is enough,
 * and keeps the work within the product of the two lengths.
 */
static bool segment_matches(struct span glob, struct span text)
{
	struct span after_star = { 0 }, resume = { 0 };

	while (text.len) {
		if (glob.len && glob.ptr[0] == '*') {
			span_take(&glob, 1, NULL);
			after_star = glob;
			resume = text;
		} else if (!glob.len || path_take_byte(&glob) != path_take_byte(&text)) {
			if (!resume.len)
				return false;
			path_take_byte(&resume);
			glob = after_star;
			text = resume;
		}
	}
	while (glob.len && glob.ptr[0] == '*')
		span_take(&glob, 1, NULL);
	return glob.len == 0;
}

/* Servlet containers drop what follows a semicolon, so "*.json" must not match "admin;.json". */
static bool segment_fits(struct span glob, struct span text)
{
	struct span rest = text, name;

	if (span_take_until(&rest, ';', &name) && !memchr(glob.ptr, ';', glob.len) &&
	    !segment_matches(glob, name))
		return false;
	return segment_matches(glob, text);
}

static bool take_double_star(struct span *glob, enum path_reading reading)
{
	struct span rest = *glob;

	if (!span_equal(take_segment(&rest, reading), span_from("**")))
		return false;
	*glob = rest;
	return true;
}

bool path_matches(const char *pattern, struct span path, enum path_reading reading)
{
	struct span glob = span_from(pattern), after_stars = { 0 }, resume = { 0 };

	while (path.len) {
		if (take_double_star(&glob, reading)) {
			after_stars = glob;
			resume = path;
		} else if (!glob.len || !segment_fits(take_segment(&glob, reading),
						      take_segment(&path, reading))) {
			if (!resume.len)
				return false;
			take_segment(&resume, reading);
			glob = after_stars;
			path = resume;
		}
	}
	while (take_double_star(&glob, reading))
		continue;
	return glob.len == 0;
}

size_t path_passes(const char *pattern)
{
	return 1 + strlen(strchrnul(pattern, '*'));
}

bool query_take(struct span *query, const char *separators, struct parameter *ret)
{
	struct span text = *query;
	size_t len = 1;

	if (query->len == 0)
		return false;
	while (len < query->len && !strchr(separators, query->ptr[len]))
		len++;
	span_take(query, len, &ret->whole);
	ret->value = SPAN(text.ptr + 1, len - 1);
	if (!span_take_until(&ret->value, '=', &ret->name))
		span_take(&ret->value, len - 1, &ret->name);
	return true;
}

size_t query_decode(struct span text, uint8_t *out, size_t size)
{
	size_t len = 0;

	while (text.len && len < size) {
		bool plus = text.ptr[0] == '+';
		uint8_t c = path_take_byte(&text);

		out[len++] = plus ? ' ' : c;
	}
	return len;
}

bool query_name_in(struct span name, const char *const *names)
{
	uint8_t decoded[CREDENTIAL_MAX_FIELD + 1];

	return http_name_in(SPAN(decoded, query_decode(name, decoded, sizeof(decoded))), names);
}

bool query_has_parameter(struct span query, const char *const *names)
{
	struct parameter parameter;

	while (query_take(&query, QUERY_ANY_SEPARATOR, &parameter))
		if (query_name_in(parameter.name, names))
			return true;
	return false;
}
