#include "gateway/inside/unary.h"

#include "gateway/inside/call.h"
#include "lib/text.h"

/* A list that is shorter is sent whole, so that a late failure can still be told. */
#define LIST_PIECE (256 << 10)
/* An SDK holds all of a list in memory, and must not be fed one for ever. */
#define MAX_LIST (64 << 20)

struct exchange {
	struct call call;
	const struct unary *unary;
	struct buf list;
	size_t items, sent;
};

static void release(struct call *call)
{
	buf_done(&((struct exchange *)call)->list);
}

static int send_piece(struct exchange *exchange, struct error *err)
{
	struct request *request = exchange->call.request;

	exchange->sent += exchange->list.len;
	if (exchange->sent > MAX_LIST)
		return error_msg(err, EIO, "the list is over 64 MiB");
	if (!request_has_begun(request)) {
		request_add_text(request, "Content-Type", "application/json");
		request_begin(request, 200, LENGTH_UNKNOWN);
	}
	call_write(&exchange->call, buf_span(&exchange->list));
	buf_consume(&exchange->list, exchange->list.len);
	return 0;
}

static int on_item(struct call *call, const char *type, json_t *message, struct error *err)
{
	struct exchange *exchange = (struct exchange *)call;
	auto_json json_t *item = NULL;

	if (!text_equal(type, exchange->unary->item))
		return 0;
	item = exchange->unary->answer(message);
	if (!item)
		return call_nonsense(err);
	if ((exchange->items++ > 0 && buf_printf(&exchange->list, ",") < 0) ||
	    json_append_to(&exchange->list, item) < 0)
		return error_oom(err);
	return exchange->list.len < LIST_PIECE ? 0 : send_piece(exchange, err);
}

static int end_list(struct exchange *exchange, struct error *err)
{
	struct request *request = exchange->call.request;

	if (buf_printf(&exchange->list, "]}") < 0)
		return error_oom(err);
	if (request_has_begun(request)) {
		request_write(request, buf_span(&exchange->list));
		request_finish(request);
	} else {
		request_reply_bytes(request, 200, "application/json", buf_span(&exchange->list));
	}
	return 0;
}

static int on_done(struct call *call, json_t *message, struct error *err)
{
	struct exchange *exchange = (struct exchange *)call;
	json_t *answer;

	if (exchange->unary->list)
		return end_list(exchange, err);
	answer = exchange->unary->answer(message);
	if (!answer)
		return call_nonsense(err);
	request_reply(call->request, 200, answer);
	return 0;
}

/* The SDKs' exists() is a stat, and should say no for a path that leads through a file. */
static int on_failed(struct call *call, struct error *err)
{
	if (err->code == ENOTDIR && text_equal(((struct exchange *)call)->unary->operation, "stat"))
		err->code = ENOENT;
	return negative_errno(err->code);
}

static const struct call_kind kind = {
	.size = sizeof(struct exchange),
	.release = release,
	.message = on_item,
	.done = on_done,
	.failed = on_failed,
};

int unary_serve(struct request *request, const struct unary *unary, struct error *err)
{
	auto_json json_t *fields = json_object();
	struct exchange *exchange;
	int r = unary->asks ? unary->asks(request->body, fields, err) : 0;

	r = r ?: call_start(request, &kind, err);
	if (r < 0)
		return r;
	exchange = request->state;
	exchange->unary = unary;
	if (unary->list && buf_printf(&exchange->list, "{\"%s\":[", unary->list) < 0)
		return error_oom(err);
	return call_open(&exchange->call, unary->operation, fields, err);
}
