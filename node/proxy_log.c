#include "node/proxy_log.h"

#include "lib/budget.h"
#include "lib/log.h"

#include <sys/param.h>
#include <sys/socket.h>

#define MAX_LINE 900
#define LINES_PER_SECOND 20
#define LINE_BURST 200

static void pass_on(struct span line)
{
	static struct budget budget;
	static bool muted;
	bool affordable = budget_spend(&budget, LINES_PER_SECOND, LINE_BURST);

	if (affordable)
		log_info("the proxy says: %.*s", SPAN_ARG(line));
	else if (!muted)
		log_warning("the proxy says too much, so some of it is left out");
	muted = !affordable;
}

static ssize_t on_input(UNUSED void *ctx, struct span bytes, UNUSED struct error *err)
{
	struct span window = SPAN(bytes.ptr, MIN(bytes.len, MAX_LINE)), line = window;
	bool whole = span_take_until(&window, '\n', &line);

	if (!whole && line.len < MAX_LINE)
		return 0;
	pass_on(line);
	return (ssize_t)line.len + whole;
}

/* The exit of the process says it better. */
static void on_closed(UNUSED void *ctx, UNUSED const struct error *why)
{
}

int proxy_log_new(struct stream **ret, int *ret_fd, struct error *err)
{
	static const struct stream_handler handler = { .input = on_input,
						       .closed = on_closed,
						       .max_input = MAX_LINE };
	auto_close int theirs = -1;
	struct stream *stream;
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return error_set(err, errno, "create the proxy's standard error");
	theirs = pair[1];
	stream = stream_new(pair[0], &handler, NULL);
	if (!stream)
		return error_oom(err);
	*ret = stream;
	*ret_fd = take_fd(&theirs);
	return 0;
}
