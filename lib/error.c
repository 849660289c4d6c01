#include "lib/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *errno_text(int code)
{
	const char *text = strerrordesc_np(abs(code));

	return text ? text : "Unknown error";
}

/* Formats aside first, since the arguments may point into the message being replaced. */
static PRINTF(3, 0) void compose(struct error *err, const char *cause, const char *format,
				 va_list args)
{
	char text[sizeof(err->message)];
	int len = vsnprintf(text, sizeof(text), format, args);

	if (cause && len >= 0 && (size_t)len < sizeof(text))
		snprintf(text + len, sizeof(text) - len, ": %s", cause);
	memcpy(err->message, text, sizeof(text));
}

void error_format(struct error *err, int code, const char *cause, const char *format, ...)
{
	va_list args;

	if (!err)
		return;
	va_start(args, format);
	compose(err, cause, format, args);
	va_end(args);
	err->code = code;
}

void error_prefix(struct error *err, const char *format, ...)
{
	va_list args;

	if (!err)
		return;
	va_start(args, format);
	compose(err, err->message, format, args);
	va_end(args);
}
