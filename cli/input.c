#include "cli/input.h"

#include "cli/interrupt.h"
#include "lib/text.h"

#include <fcntl.h>
#include <poll.h>

#define READ_SIZE (16 << 10)

int input_read(const char *path, size_t max, struct buf *out, struct error *err)
{
	auto_close int fd = text_equal(path, "-") ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
						  : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

	if (fd < 0)
		return error_set(err, errno, "open %s", path);
	while (out->len <= max) {
		uint8_t *room = buf_reserve(out, READ_SIZE);
		ssize_t n;

		/* A read would go on after a signal that is deferred. */
		poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, -1);
		if (interrupt_signal())
			return error_msg(err, EINTR, "interrupted");
		n = room ? TEMP_FAILURE_RETRY(read(fd, room, READ_SIZE)) : -1;
		if (n <= 0)
			return n < 0 ? error_set(err, errno, "read %s", path) : 0;
		buf_commit(out, n);
	}
	return error_msg(err, EFBIG, "%s is larger than %zu MiB", path, max >> 20);
}
