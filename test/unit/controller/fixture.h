/* JSON in tests is written with single quotes for double. */
#pragma once

#include "lib/kube/cache.h"
#include "lib/text.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static inline PRINTF(1, 2) json_t *parse(const char *format, ...)
{
	char text[4096];
	va_list args;
	json_t *json;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	for (char *at = text; (at = strchr(at, '\''));)
		*at = '"';
	json = json_loads(text, JSON_DECODE_ANY, NULL);
	if (!json)
		fail_msg("not JSON: %s", text);
	return json;
}

static inline void assert_json(const json_t *actual, const char *expected)
{
	auto_json json_t *wanted = parse("%s", expected);

	if (!json_equal(actual, wanted))
		fail_msg("%s is not %s", json_dumps(actual, JSON_ENCODE_ANY), expected);
}

static inline void assert_says(const char *text, const char *part)
{
	if (!text || !strstr(text, part))
		fail_msg("\"%s\" does not say \"%s\"", text ?: "", part);
}

/* The object as a cache would hold it. Takes the reference to whole. */
static inline json_t *cached(int (*trim)(json_t *, const json_t *, const json_t *), json_t *whole,
			     const json_t *old)
{
	json_t *kept = json_pack("{so}", "metadata", json_deep_copy(json_at(whole, "metadata")));

	assert_int_equal(trim(kept, whole, old), 0);
	json_decref(whole);
	return kept;
}
