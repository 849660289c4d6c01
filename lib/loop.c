#include "lib/loop.h"

#include <malloc.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <uv.h>

struct watch {
	uv_poll_t handle;
	int fd;
	unsigned events;
	watch_fn *fn;
	void *ctx;
};

struct timer {
	uv_timer_t handle;
	timer_fn *fn;
	void *ctx;
};

struct signal_handler {
	uv_signal_t handle;
	timer_fn *fn;
	void *ctx;
};

void loop_run(void)
{
	uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}

void loop_stop(void)
{
	uv_stop(uv_default_loop());
}

/* A timer can settle the matter just before libuv goes to sleep. */
static void stop_if_done(uv_prepare_t *handle)
{
	if (*(const bool *)handle->data)
		loop_stop();
}

void loop_run_until(const bool *done)
{
	static uv_prepare_t check;

	if (!check.loop) {
		uv_prepare_init(uv_default_loop(), &check);
		uv_unref((uv_handle_t *)&check);
	}
	check.data = (void *)done;
	uv_prepare_start(&check, stop_if_done);
	while (!*done && uv_run(uv_default_loop(), UV_RUN_ONCE))
		continue;
	uv_prepare_stop(&check);
}

void loop_settle(void)
{
	uv_run(uv_default_loop(), UV_RUN_NOWAIT);
}

/* Each handle is the first member of its object. */
static void free_handle(uv_handle_t *handle)
{
	free(handle);
}

static void on_poll(uv_poll_t *handle, int status, int ready)
{
	struct watch *watch = (struct watch *)handle;
	unsigned events = (ready & UV_READABLE ? WATCH_READ : 0) |
			  (ready & UV_WRITABLE ? WATCH_WRITE : 0) |
			  (ready & UV_DISCONNECT ? WATCH_HANGUP : 0);

	/* libuv stops a handle on POLLERR. Undo that: the owner decides what an error means. */
	if (status < 0) {
		events = watch->events;
		watch->events = 0;
		watch_set(watch, events);
	}
	watch->fn(watch->ctx, events);

	/*
	 * A socket can also have an entry on its error queue, which no read removes, and which
	 * would wake us for ever. Linux leaves one on a connection that was refused and then went
	 * through.
	 */
	if (status < 0 && !uv_is_closing((uv_handle_t *)handle))
		recv(watch->fd, NULL, 0, MSG_ERRQUEUE | MSG_PEEK | MSG_DONTWAIT);
}

/* libuv aborts if it cannot grow its table of descriptors, so it is given the memory ready. */
static struct {
	size_t n_covered;
	void *next;
	size_t next_size;
} table;

static void *resize(void *memory, size_t size)
{
	if (!table.next || size > table.next_size)
		return realloc(memory, size);
	if (memory)
		memcpy(table.next, memory, MIN(size, malloc_usable_size(memory)));
	free(memory);
	return take_ptr(&table.next);
}

/* The table has a pointer for each descriptor and two more, and its size is a power of two. */
static bool prepare_table(int fd)
{
	size_t n = 4;

	if ((size_t)fd < table.n_covered)
		return true;
	while (n - 2 <= (size_t)fd)
		n *= 2;
	table.next_size = n * sizeof(void *);
	table.next = malloc(table.next_size);
	uv_replace_allocator(malloc, resize, calloc, free);
	return table.next;
}

static void grow_table(uv_poll_t *handle)
{
	if (!table.next)
		return;
	table.n_covered = table.next_size / sizeof(void *) - 2;
	uv_poll_start(handle, UV_READABLE, on_poll);
	uv_poll_stop(handle);
	free(take_ptr(&table.next));
}

struct watch *watch_new(int fd, watch_fn *fn, void *ctx)
{
	auto_free struct watch *watch = calloc(1, sizeof(*watch));
	uv_loop_t *loop = uv_default_loop();

	if (!watch || fd < 0 || !prepare_table(fd) || uv_poll_init(loop, &watch->handle, fd) < 0) {
		free(take_ptr(&table.next));
		return NULL;
	}
	grow_table(&watch->handle);
	watch->fd = fd;
	watch->fn = fn;
	watch->ctx = ctx;
	return take_ptr(&watch);
}

void watch_set(struct watch *watch, unsigned events)
{
	int wanted = (events & WATCH_READ ? UV_READABLE : 0) |
		     (events & WATCH_WRITE ? UV_WRITABLE : 0) |
		     (events & WATCH_HANGUP ? UV_DISCONNECT : 0);

	if (events == watch->events)
		return;
	watch->events = events;
	if (wanted)
		uv_poll_start(&watch->handle, wanted, on_poll);
	else
		uv_poll_stop(&watch->handle);
}

void watch_free(struct watch *watch)
{
	if (watch)
		uv_close((uv_handle_t *)&watch->handle, free_handle);
}

static void on_timer(uv_timer_t *handle)
{
	struct timer *timer = (struct timer *)handle;

	timer->fn(timer->ctx);
}

struct timer *timer_new(timer_fn *fn, void *ctx)
{
	auto_free struct timer *timer = calloc(1, sizeof(*timer));

	if (!timer || uv_timer_init(uv_default_loop(), &timer->handle) < 0)
		return NULL;
	timer->fn = fn;
	timer->ctx = ctx;
	return take_ptr(&timer);
}

void timer_start(struct timer *timer, uint64_t delay_ms)
{
	uv_timer_start(&timer->handle, on_timer, delay_ms, 0);
}

void timer_stop(struct timer *timer)
{
	uv_timer_stop(&timer->handle);
}

bool timer_running(const struct timer *timer)
{
	return uv_is_active((const uv_handle_t *)&timer->handle);
}

void timer_free(struct timer *timer)
{
	if (timer)
		uv_close((uv_handle_t *)&timer->handle, free_handle);
}

static struct {
	uv_check_t check;
	uv_idle_t awake; /* while it is active, polls do not sleep */
	void (*fn)(void);
} after_poll;

static void stay_awake(UNUSED uv_idle_t *handle)
{
}

static void on_polled(UNUSED uv_check_t *handle)
{
	take_ptr (&after_poll.fn)();
	if (after_poll.fn)
		return;
	uv_check_stop(&after_poll.check);
	uv_idle_stop(&after_poll.awake);
}

void loop_after_poll(void (*fn)(void))
{
	if (!after_poll.check.loop) {
		uv_check_init(uv_default_loop(), &after_poll.check);
		uv_idle_init(uv_default_loop(), &after_poll.awake);
	}
	after_poll.fn = fn;
	uv_check_start(&after_poll.check, on_polled);
	uv_idle_start(&after_poll.awake, stay_awake);
}

static void on_signal(uv_signal_t *handle, UNUSED int signal)
{
	struct signal_handler *handler = (struct signal_handler *)handle;

	handler->fn(handler->ctx);
}

int loop_on_signal(int signal, timer_fn *fn, void *ctx)
{
	auto_free struct signal_handler *handler = calloc(1, sizeof(*handler));
	int r;

	if (!handler)
		return -ENOMEM;
	handler->fn = fn;
	handler->ctx = ctx;
	r = uv_signal_init(uv_default_loop(), &handler->handle);
	if (r < 0)
		return r;
	return uv_signal_start(&take_ptr(&handler)->handle, on_signal, signal);
}

static void stop(UNUSED void *ctx)
{
	loop_stop();
}

int loop_stop_on_signals(void)
{
	int r = loop_on_signal(SIGTERM, stop, NULL);

	signal(SIGPIPE, SIG_IGN);
	return r < 0 ? r : loop_on_signal(SIGINT, stop, NULL);
}
