#include "lib/log.h"

#include "lib/clock.h"
#include "lib/text.h"

#include <stdarg.h>
#include <stdio.h>

static const char *log_name = "sunaba";
static int log_fd = STDERR_FILENO;
static bool log_verbose;

void log_open(const char *name, int fd, bool debug)
{
	log_name = name;
	log_fd = fd;
	log_verbose = debug;
}

void log_write(enum log_level level, const char *format, ...)
{
	static const char *const levels[] = { "debug", "info", "warning", "error" };
	char now[CLOCK_TEXT_SIZE], text[1024], line[2048];
	int saved_errno = errno;
	va_list args;
	size_t len;

	if (level == LOG_LEVEL_DEBUG && !log_verbose)
		return;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);

	clock_format(now, clock_wall_ms());
	len = snprintf(line, sizeof(line), "%s %s %.100s: ", now, levels[level], log_name);
	len += text_escape(line + len, sizeof(line) - len, span_from(text));
	line[len++] = '\n';
	/* A log that cannot be written has nowhere to say so. */
	UNUSED ssize_t written = write(log_fd, line, len);
	errno = saved_errno;
}
