#include "proxy/gather.h"

#include <sys/socket.h>

/* Less than this in a row is a conversation, and this much in one read has gathered by itself. */
#define BULK_BYTES (64 * 1024)
/* Otherwise so much is waited for, but no longer than this. */
#define GATHER_BYTES (128 * 1024)
#define GATHER_MS 1

static void report_from(const struct gather *gather, int bytes)
{
	setsockopt(gather->fd, SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof(bytes));
}

void gather_count(struct gather *gather, size_t n)
{
	if (n < BULK_BYTES)
		gather->run += n;
	if (!gather->timer && gather->run >= BULK_BYTES) {
		gather->timer = timer_new(gather->read, gather->ctx);
		if (gather->timer)
			report_from(gather, GATHER_BYTES);
	}
	if (gather->timer)
		timer_start(gather->timer, GATHER_MS);
}

void gather_stop(struct gather *gather)
{
	if (gather->timer)
		report_from(gather, 1);
	gather_done(gather);
}

void gather_done(struct gather *gather)
{
	timer_free(take_ptr(&gather->timer));
	gather->run = 0;
}
