#include "lib/tail.h"

#include "lib/loop.h"

#include <string.h>
#include <sys/socket.h>

/* What fits in an error message beside its context. */
#define KEPT 360
#define READ_SIZE 16384
#define FINAL_READS 16
/* The writer may be a guest, and chooses how small its writes are. */
#define PAUSE_MS 5

struct tail {
	int fd;
	struct watch *watch;
	struct timer *pause;
	char text[KEPT + 1];
	size_t len;
};

static bool read_more(struct tail *tail)
{
	char bytes[KEPT + READ_SIZE];
	ssize_t n = read(tail->fd, bytes + tail->len, READ_SIZE);
	size_t total;

	if (n == 0 || (n < 0 && errno != EAGAIN))
		watch_set(tail->watch, 0);
	if (n <= 0)
		return false;
	memcpy(bytes, tail->text, tail->len);
	total = tail->len + n;
	tail->len = total < KEPT ? total : KEPT;
	for (size_t i = 0; i < tail->len; i++) {
		unsigned char c = bytes[total - tail->len + i];

		tail->text[i] = c < ' ' ? ' ' : (char)c;
	}
	return true;
}

static void on_readable(void *ctx, UNUSED unsigned events)
{
	struct tail *tail = ctx;

	if (read_more(tail)) {
		watch_set(tail->watch, 0);
		timer_start(tail->pause, PAUSE_MS);
	}
}

static void resume(void *ctx)
{
	struct tail *tail = ctx;

	watch_set(tail->watch, WATCH_READ);
}

int tail_new(struct tail **ret, int *ret_fd, struct error *err)
{
	auto_with(tail_free) struct tail *tail = calloc(1, sizeof(*tail));
	auto_close int far = -1;
	int pair[2];

	if (!tail)
		return error_oom(err);
	tail->fd = -1;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return error_set(err, errno, "create a socket pair");
	tail->fd = pair[0];
	far = pair[1];
	tail->watch = watch_new(tail->fd, on_readable, tail);
	tail->pause = timer_new(resume, tail);
	if (!tail->watch || !tail->pause)
		return error_oom(err);
	watch_set(tail->watch, WATCH_READ);
	*ret = take_ptr(&tail);
	*ret_fd = take_fd(&far);
	return 0;
}

void tail_free(struct tail *tail)
{
	if (!tail)
		return;
	watch_free(tail->watch);
	timer_free(tail->pause);
	close_fd(&tail->fd);
	free(tail);
}

const char *tail_text(struct tail *tail)
{
	size_t len;

	for (int i = 0; i < FINAL_READS && read_more(tail); i++)
		continue;
	for (len = tail->len; len > 0 && tail->text[len - 1] == ' '; len--)
		continue;
	tail->len = len;
	tail->text[len] = '\0';
	return tail->text;
}
