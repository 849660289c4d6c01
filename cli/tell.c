#include "cli/tell.h"

#include "lib/clock.h"
#include "lib/error.h"
#include "lib/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>

#define PROGRESS_PERIOD_MS 200
#define USUAL_WIDTH 80
#define CLOCK_WIDTH 8
#define ERASE_LINE "\r\033[K"

static bool shows_progress;

void tell(const char *format, ...)
{
	char text[2048], escaped[4 * sizeof(text)];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	text_escape(escaped, sizeof(escaped), span_from(text));
	tell_progress_end();
	fprintf(stderr, "sunaba: %s\n", escaped);
}

void tell_progress(const char *activity, uint64_t bytes)
{
	static int64_t next_ms;
	int64_t now_ms = clock_monotonic_ms();

	if (now_ms < next_ms)
		return;
	next_ms = now_ms + PROGRESS_PERIOD_MS;
	shows_progress = isatty(STDERR_FILENO);
	if (shows_progress)
		fprintf(stderr, ERASE_LINE "%s: %.1f MiB", activity, (double)bytes / (1 << 20));
}

void tell_waiting(const char *text, int64_t elapsed_ms)
{
	static char last[sizeof(((struct error *)NULL)->message)];
	struct winsize window = { 0 };
	char line[sizeof(last)];

	if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) < 0 || text_equal(getenv("TERM"), "dumb")) {
		if (!text_equal(text, last))
			tell("%s", text);
		text_print(last, sizeof(last), "%s", text);
		return;
	}
	/* A line that wraps cannot be erased. */
	text_escape(line, sizeof(line), span_from(text));
	fprintf(stderr, ERASE_LINE "%3jds %.*s", (intmax_t)(elapsed_ms / 1000),
		(window.ws_col > CLOCK_WIDTH ? window.ws_col : USUAL_WIDTH) - CLOCK_WIDTH, line);
	shows_progress = true;
}

void tell_progress_end(void)
{
	if (shows_progress)
		fputs(ERASE_LINE, stderr);
	shows_progress = false;
}
