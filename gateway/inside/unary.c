#include "gateway/inside/unary.h"

#include "gateway/inside/call.h"
#include "lib/text.h"

/* A list that is shorter is sent whole, so that a late failure can still be told. */
#define LIST_PIECE (256 << 10)
/* An SDK holds all of a list in memory, and must not be fed one for ever. */
#define MAX_LIST (64 << 20)

struct unary_call {
	struct call call;
	const struct unary *unary;
	struct buf list;
	size_t items, sent;
};

static void release(struct call *call)
{
	buf_done(&((struct unary_call *)call)->list);
}

static int send_piece(struct unary_call *self, struct error *err)
{
	struct request *request = self->call.request;

	self->sent += self->list.len;
	if (self->sent > MAX_LIST)
		return error_msg(err, EIO, "the list is over 64 MiB");
	if (!request_has_begun(request)) {
		request_add_text(request, "Content-Type", "application/json");
		request_begin(request, 200, LENGTH_UNKNOWN);
	}
	call_write(&self->call, buf_span(&self->list));
	buf_consume(&self->list, self->list.len);
	return 0;
}

static int on_item(struct call *call, const char *type, json_t *message, struct error *err)
{
	struct unary_call *self = (struct unary_call *)call;
	auto_json json_t *item = NULL;

	if (!text_equal(type, self->unary->item))
		return 0;
	item = self->unary->answer(message);
	if (!item)
		return call_nonsense(err);
	if ((self->items++ > 0 && buf_printf(&self->list, ",") < 0) ||
	    json_append_to(&self->list, item) < 0)
		return error_oom(err);
	return self->list.len < LIST_PIECE ? 0 : send_piece(self, err);
}

static int end_list(struct unary_call *self, struct error *err)
{
	struct request *request = self->call.request;

	if (buf_printf(&self->list, "]}") < 0)
		return error_oom(err);
	if (request_has_begun(request)) {
		request_write(request, buf_span(&self->list));
		request_finish(request);
	} else {
		request_reply_bytes(request, 200, "application/json", buf_span(&self->list));
	}
	return 0;
}

static int on_done(struct call *call, json_t *message, struct error *err)
{
	struct unary_call *self = (struct unary_call *)call;
	json_t *answer;

	if (self->unary->list)
		return end_list(self, err);
	answer = self->unary->answer(message);
	if (!answer)
		return call_nonsense(err);
	request_reply(call->request, 200, answer);
	return 0;
}

/* The SDKs' exists() is a stat, and should say no for a path that leads through a file. */
static int on_failed(struct call *call, struct error *err)
{
	if (err->code == ENOTDIR &&
	    text_equal(((struct unary_call *)call)->unary->operation, "stat"))
		err->code = ENOENT;
	return negative_errno(err->code);
}

static const struct call_kind kind = {
	.size = sizeof(struct unary_call),
	.release = release,
	.message = on_item,
	.done = on_done,
	.failed = on_failed,
};

int unary_serve(struct request *request, const struct unary *unary, struct error *err)
{
	auto_json json_t *fields = json_object();
	struct unary_call *self;
	int r = unary->asks ? unary->asks(request->body, fields, err) : 0;

	r = r ?: call_start(request, &kind, err);
	if (r < 0)
		return r;
	self = request->state;
	self->unary = unary;
	if (unary->list && buf_printf(&self->list, "{\"%s\":[", unary->list) < 0)
		return error_oom(err);
	return call_open(&self->call, unary->operation, fields, err);
}
