/* For tests that play the other end of a connection, with the real event loop. */
#pragma once

#include "lib/buf.h"
#include "lib/clock.h"
#include "lib/loop.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/socket.h>

#include <cmocka.h>

/* Runs the loop until the condition holds. Only a failing test waits for long. */
#define run_until(condition)                                             \
	do {                                                             \
		int64_t _deadline = clock_monotonic_ms() + 20000;        \
		while (!(condition) && clock_monotonic_ms() < _deadline) \
			loop_settle();                                   \
		assert_true(condition);                                  \
	} while (0)

/* Long enough for whatever is ready to happen. */
static inline void run_a_while(void)
{
	for (int i = 0; i < 50; i++)
		loop_settle();
}

static inline void make_pair(int pair[2])
{
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair),
			 0);
}

/* Stops early if the other end closes. */
static inline void send_bytes(int fd, struct span bytes)
{
	while (bytes.len > 0) {
		ssize_t n = send(fd, bytes.ptr, bytes.len, MSG_NOSIGNAL);

		if (n < 0 && errno != EAGAIN)
			return;
		span_take(&bytes, n < 0 ? 0 : n, NULL);
		loop_settle();
	}
}

/* Appends what can be read now. Returns false at the end of input. */
static inline bool receive_bytes(int fd, struct buf *out)
{
	for (;;) {
		uint8_t *room = buf_reserve(out, 65536);
		ssize_t n = read(fd, room, 65536);

		if (n <= 0)
			return n < 0;
		buf_commit(out, n);
	}
}

static inline int settle(UNUSED void **state)
{
	run_a_while();
	return 0;
}
