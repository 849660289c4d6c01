/* Strings, and NULL-terminated lists of them. */
#pragma once

#include "lib/scope.h"
#include "lib/span.h"

/* NULL equals nothing, not even NULL. */
static inline bool text_equal(const char *a, const char *b)
{
	return a && b && strcmp(a, b) == 0;
}

static inline bool text_empty(const char *text)
{
	return !text || !*text;
}

/* Returns what follows the prefix, or NULL. */
const char *text_after(const char *text, const char *prefix);
/* Returns a new string, or NULL. */
char *text_format(const char *format, ...) PRINTF(1, 2);
/* Fails with -ENAMETOOLONG where snprintf() would truncate. */
int text_print(char *out, size_t size, const char *format, ...) PRINTF(3, 4);
/* Decimal digits only: no sign, no space. */
int text_to_uint(struct span text, uint64_t max, uint64_t *ret);
/* out has room for 2 * bytes.len + 1. */
void text_hex(char *out, struct span bytes);
/* Copies as much as fits, with each byte outside printable ASCII as \xNN. Returns the length. */
size_t text_escape(char *out, size_t size, struct span bytes);

struct strv {
	char **items; /* NULL-terminated once there is one */
	size_t len;
	bool failed; /* an addition failed; lets a run of them be checked once */
};

int strv_add(struct strv *list, const char *format, ...) PRINTF(2, 3);
void strv_done(struct strv *list);

#define auto_strv __attribute__((cleanup(strv_done)))
