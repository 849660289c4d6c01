#include "proxy/stock.h"

#include "lib/loop.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <utlist.h>

/* At first. A pod that uses them up before they go idle gets twice as many the next time. */
#define SPARE_SOCKETS 3
#define IDLE_MS 10000

struct stock {
	struct channel *channel;
	json_int_t attachment;
	const char *kind;
	int fds[STREAM_MAX_FDS];
	size_t n_fds;
	struct stock_waiter *waiters;
	size_t n_waiters, n_spare;
	bool asking;
	struct timer *soon, *idle;
};

void stock_cancel(struct stock_waiter *waiter)
{
	struct stock *stock = take_ptr(&waiter->stock);

	if (!stock)
		return;
	DL_DELETE(stock->waiters, waiter);
	stock->n_waiters--;
}

static void answer_first(struct stock *stock, int fd, const struct error *failure)
{
	struct stock_waiter *waiter = stock->waiters;

	stock_cancel(waiter);
	waiter->fn(waiter->ctx, fd, failure);
}

static void fail_waiters(struct stock *stock, const char *cause)
{
	struct error failure;

	error_msg(&failure, ENOBUFS, "the node gave the proxy no socket: %s", cause);
	for (size_t n = stock->n_waiters; n > 0 && stock->waiters; n--)
		answer_first(stock, -1, &failure);
}

static void on_sockets(void *ctx, struct message *reply, const struct error *failure)
{
	struct stock *stock = ctx;

	stock->asking = false;
	for (size_t i = 0; reply && i < reply->n_fds; i++)
		if (fcntl(reply->fds[i], F_SETFL, O_NONBLOCK) == 0)
			stock->fds[stock->n_fds++] = take_fd(&reply->fds[i]);
	if (stock->n_fds == 0) {
		fail_waiters(stock, failure ? failure->message : "its reply was empty");
		return;
	}
	timer_start(stock->soon, 0);
	timer_start(stock->idle, IDLE_MS);
}

/* One call at a time, and only with the stock empty, so that any reply fits. */
static void serve(void *ctx)
{
	struct stock *stock = ctx;
	size_t count;
	json_t *body;

	while (stock->waiters && stock->n_fds > 0)
		answer_first(stock, stock->fds[--stock->n_fds], NULL);
	if (stock->n_fds > 0 || stock->asking)
		return;

	stock->n_spare = stock->n_spare ? MIN(2 * stock->n_spare, STREAM_MAX_FDS) : SPARE_SOCKETS;
	count = MIN(stock->n_waiters + stock->n_spare, STREAM_MAX_FDS);
	body = json_pack("{sIsssi}", "attachment", stock->attachment, "kind", stock->kind, "count",
			 (int)count);
	stock->asking = body && channel_call(stock->channel, "sockets", body, NULL, 0, on_sockets,
					     stock) == 0;
	if (!stock->asking)
		fail_waiters(stock, "it could not be asked");
}

static void empty(void *ctx)
{
	struct stock *stock = ctx;

	while (stock->n_fds > 0)
		close(stock->fds[--stock->n_fds]);
	stock->n_spare = 0;
}

struct stock *stock_new(struct channel *channel, json_int_t attachment, const char *kind)
{
	struct stock *stock = malloc(sizeof(*stock));

	if (!stock)
		return NULL;
	*stock = (struct stock){ .channel = channel,
				 .attachment = attachment,
				 .kind = kind,
				 .soon = timer_new(serve, stock),
				 .idle = timer_new(empty, stock) };
	if (!stock->soon || !stock->idle) {
		stock_free(stock);
		return NULL;
	}
	return stock;
}

void stock_free(struct stock *stock)
{
	if (!stock)
		return;
	channel_cancel(stock->channel, stock);
	empty(stock);
	timer_free(stock->soon);
	timer_free(stock->idle);
	free(stock);
}

void stock_request(struct stock *stock, struct stock_waiter *waiter)
{
	waiter->stock = stock;
	DL_APPEND(stock->waiters, waiter);
	stock->n_waiters++;
	timer_start(stock->soon, 0);
}
