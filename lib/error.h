/*
 * The one error convention. A function that can fail returns a negative errno and writes its
 * outputs only on success. Where the failure may reach a person, it also takes a struct error and
 * leaves there a message naming the operation and its object. The caller that decides what happens
 * next logs it, once.
 */
#pragma once

#include "lib/scope.h"

struct error {
	int code; /* a positive errno */
	char message[512];
};

void error_format(struct error *err, int code, const char *cause, const char *format, ...)
	PRINTF(4, 5);
void error_prefix(struct error *err, const char *format, ...) PRINTF(2, 3);
const char *errno_text(int code);

/* Never zero, so that a failure cannot pass for success when errno was not set. */
static inline int negative_errno(int code)
{
	if (code < 0)
		return code;
	return code > 0 ? -code : -EIO;
}

#define error_with(err, code, cause, ...)                      \
	({                                                     \
		int _code = negative_errno(code);              \
		error_format(err, -_code, cause, __VA_ARGS__); \
		_code;                                         \
	})

/* Each takes a code of either sign and returns it negative. err may be NULL. */

/* "open disk a: No such file or directory" */
#define error_set(err, code, ...) error_with(err, code, errno_text(_code), __VA_ARGS__)
/* The message alone, where the code's own text would add nothing. */
#define error_msg(err, code, ...) error_with(err, code, NULL, __VA_ARGS__)
#define error_oom(err) error_msg(err, ENOMEM, "out of memory")
/* Puts context before the message that a callee left: "start VM: open disk a: ..." */
#define error_wrap(err, code, ...)                \
	({                                        \
		int _code = negative_errno(code); \
		error_prefix(err, __VA_ARGS__);   \
		_code;                            \
	})
