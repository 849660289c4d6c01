#include "cli/outlet.h"

#include "lib/error.h"

#include <limits.h>
#include <poll.h>
#include <sys/param.h>

int outlet_write(int fd, struct span *bytes)
{
	struct pollfd outlet = { .fd = fd, .events = POLLOUT };

	/* A pipe that polls as writable promises room for only so much. */
	while (bytes->len > 0 && poll(&outlet, 1, 0) > 0) {
		ssize_t n = write(fd, bytes->ptr, MIN(bytes->len, PIPE_BUF));

		if (n < 0)
			return errno == EAGAIN || errno == EINTR ? 0 : negative_errno(errno);
		span_take(bytes, n, NULL);
	}
	return 0;
}
