/*
 * Event sources on libuv's default loop, with simple lifetimes: each can be freed at any moment,
 * from its own callback too, and never calls back afterwards. Constructors return NULL on failure
 * and destructors accept NULL.
 */
#pragma once

#include "lib/scope.h"

#include <stdbool.h>
#include <stdint.h>

/* Runs until loop_stop(), or until nothing is left to wait for. */
void loop_run(void);
void loop_stop(void);
/* For programs with one thing to do at a time. Not for use inside a callback. */
void loop_run_until(const bool *done);
/* Releases what was freed since the loop last ran; a test calls it before it ends. */
void loop_settle(void);

enum {
	WATCH_READ = 1,
	WATCH_WRITE = 2,
	WATCH_HANGUP = 4 /* a socket's peer has ended its stream, which may yet be unread */
};

/*
 * Level-triggered, and idle until watch_set(). An error or hang-up shows as readiness for whatever
 * was asked, so the next read or write finds it. The descriptor becomes non-blocking and stays the
 * caller's, who closes it only after watch_free().
 */
struct watch;
typedef void watch_fn(void *ctx, unsigned events);
struct watch *watch_new(int fd, watch_fn *fn, void *ctx);
void watch_set(struct watch *watch, unsigned events);
void watch_free(struct watch *watch);

/* Fires once per timer_start(), which replaces any earlier deadline. */
struct timer;
typedef void timer_fn(void *ctx);
struct timer *timer_new(timer_fn *fn, void *ctx);
void timer_start(struct timer *timer, uint64_t delay_ms);
void timer_stop(struct timer *timer);
bool timer_running(const struct timer *timer);
void timer_free(struct timer *timer);

/*
 * Calls fn once, after the callbacks of this poll or else of the next, which then does not sleep.
 * Unlike a timer that restarts itself with no delay, it lets every event in between two calls.
 * There is one such function to a process.
 */
void loop_after_poll(void (*fn)(void));

/* Calls fn for each delivery of the signal, for the rest of the process's life. */
int loop_on_signal(int signal, timer_fn *fn, void *ctx);
/* Makes SIGTERM and SIGINT end loop_run(), and ignores SIGPIPE. */
int loop_stop_on_signals(void);

DEFINE_CLEANUP(struct watch *, watch_free)
DEFINE_CLEANUP(struct timer *, timer_free)
