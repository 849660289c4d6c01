#include "agent/output.h"

#include "lib/loop.h"

#include <sys/ioctl.h>
#include <sys/param.h>

#define READ_SIZE (64 * 1024)
#define SHRINK_RATIO 32
/* More than a terminal holds beyond what FIONREAD counts. */
#define TERMINAL_BACKLOG (128 * 1024)

struct output {
	int fd;
	struct watch *watch;
	struct buf bytes;
	uint64_t offset;
	size_t window;
	size_t (*allow)(size_t wanted);
	bool ended, abandoned;
	void (*changed)(void *ctx);
	void *ctx;
};

static void detach(struct output *output)
{
	watch_free(take_ptr(&output->watch));
	close_fd(&output->fd);
	output->ended = true;
}

static void update_watch(struct output *output)
{
	if (output->watch)
		watch_set(output->watch,
			  output->ended || output->bytes.len < output->window ? WATCH_READ : 0);
}

/* Returns how much it read. A terminal's end is EIO. */
static size_t read_some(struct output *output, size_t max)
{
	static uint8_t chunk[READ_SIZE];
	ssize_t n = read(output->fd, chunk, MIN(max, sizeof(chunk)));

	if (n < 0 && (errno == EAGAIN || errno == EINTR))
		return 0;
	if (n <= 0 || (!output->ended && buf_append(&output->bytes, SPAN(chunk, n)) < 0)) {
		detach(output);
		return 0;
	}
	return n;
}

static void on_readable(void *ctx, UNUSED unsigned events)
{
	struct output *output = ctx;
	size_t room = output->window - output->bytes.len;

	read_some(output, output->ended ? READ_SIZE : output->allow ? output->allow(room) : room);
	update_watch(output);
	if (!output->abandoned)
		output->changed(output->ctx);
	else if (!output->watch)
		free(output);
}

struct output *output_new(void (*changed)(void *ctx), void *ctx)
{
	struct output *output = malloc(sizeof(*output));

	if (output)
		*output = (struct output){
			.fd = -1, .window = OUTPUT_WINDOW, .changed = changed, .ctx = ctx
		};
	return output;
}

int output_attach(struct output *output, int fd)
{
	output->fd = fd;
	output->watch = watch_new(fd, on_readable, output);
	if (!output->watch) {
		detach(output);
		return -ENOMEM;
	}
	update_watch(output);
	return 0;
}

void output_set_window(struct output *output, size_t window, size_t (*allow)(size_t wanted))
{
	output->allow = allow;
	output->window = window;
	update_watch(output);
}

struct buf *output_buffer(struct output *output)
{
	return &output->bytes;
}

void output_cut(struct output *output)
{
	size_t limit, n = 1;
	int waiting = 0;

	if (output->ended)
		return;
	/* The window does not apply, but a writer that never pauses must not keep this going. */
	ioctl(output->fd, FIONREAD, &waiting);
	limit = output->bytes.len + waiting + TERMINAL_BACKLOG;
	while (output->watch && n > 0 && output->bytes.len < limit)
		n = read_some(output, READ_SIZE);
	output->ended = true;
	update_watch(output);
	output->changed(output->ctx);
}

void output_free(struct output *output)
{
	if (!output)
		return;
	buf_done(&output->bytes);
	output->ended = output->abandoned = true;
	update_watch(output);
	if (!output->watch)
		free(output);
}

/* A stream that was busy once should not keep that memory. */
static void shrink(struct buf *bytes)
{
	struct buf smaller = { 0 };

	if (bytes->len >= bytes->capacity / SHRINK_RATIO ||
	    buf_append(&smaller, buf_span(bytes)) < 0)
		return;
	buf_done(bytes);
	*bytes = smaller;
}

int output_acknowledge(struct output *output, uint64_t offset)
{
	if (offset < output->offset || offset - output->offset > output->bytes.len)
		return -ERANGE;
	buf_consume(&output->bytes, offset - output->offset);
	shrink(&output->bytes);
	output->offset = offset;
	update_watch(output);
	return 0;
}

void output_rebase(struct output *output)
{
	output->offset = 0;
}

uint64_t output_offset(const struct output *output)
{
	return output->offset;
}

struct span output_peek(const struct output *output, size_t max, bool *ret_end)
{
	struct span bytes = buf_span(&output->bytes);

	*ret_end = output->ended && bytes.len <= max;
	return SPAN(bytes.ptr, bytes.len < max ? bytes.len : max);
}
