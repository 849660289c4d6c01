/* A command's input: SendInput, CloseStdin, and StreamInput, whose body is a stream of events. */
#include "gateway/inside/asks.h"
#include "gateway/inside/call.h"
#include "gateway/inside/envelope.h"
#include "gateway/inside/handlers.h"

static void send_bytes(struct call *call, const struct buf *bytes)
{
	if (bytes->len > 0)
		line_send_data(call->line, buf_span(bytes));
}

static void send_end(struct call *call)
{
	line_send_data(call->line, SPAN(NULL, 0));
}

static int on_taken(struct call *call, UNUSED json_t *message, UNUSED struct error *err)
{
	request_reply(call->request, 200, json_object());
	return 0;
}

static int send_whole(struct request *request, json_t *fields, const struct buf *bytes,
		      struct error *err)
{
	static const struct call_kind kind = { .done = on_taken };
	int r = asks_process(request->body, fields, err);

	r = r ?: call_start(request, &kind, err);
	r = r ?: call_open(request->state, "input", fields, err);
	if (r < 0)
		return r;
	send_bytes(request->state, bytes);
	send_end(request->state);
	return 0;
}

int input_send(struct request *request, struct error *err)
{
	auto_json json_t *fields = json_object();
	auto_buf struct buf bytes = { 0 };

	return asks_input(request->body, &bytes, err) ?: send_whole(request, fields, &bytes, err);
}

int input_close(struct request *request, struct error *err)
{
	auto_json json_t *fields = json_pack("{sb}", "close", true);

	return send_whole(request, fields, &(struct buf){ 0 }, err);
}

struct inflow {
	struct call call;
	bool has_ended;
};

static int take_event(struct call *call, const json_t *event, struct error *err)
{
	const json_t *start = json_at(event, "start"), *data = json_at(event, "data");
	auto_json json_t *fields = NULL;
	auto_buf struct buf bytes = { 0 };

	if (!start && !data)
		return 0;
	if (start ? call->line != NULL : call->line == NULL)
		return error_msg(err, EINVAL,
				 "a stream of input has one \"start\", before its data");
	if (start) {
		fields = json_object();
		return asks_process(start, fields, err) ?: call_open(call, "input", fields, err);
	}
	if (asks_input(data, &bytes, err) < 0)
		return -EINVAL;
	send_bytes(call, &bytes);
	return 0;
}

static int feed(struct call *call, struct error *err)
{
	struct inflow *inflow = (struct inflow *)call;

	while (!call->line || !line_is_full(call->line)) {
		auto_json json_t *event = NULL;
		ssize_t len = envelope_decode(buf_span(&call->body), &event, err);
		int r = len > 0 ? take_event(call, event, err) : (int)len;

		if (r < 0)
			return r;
		buf_consume(&call->body, len);
		if (len > 0)
			continue;

		request_hold(call->request, false);
		if (!call->body_is_complete || inflow->has_ended)
			return 0;
		if (call->body.len > 0 || !call->line)
			return error_msg(err, EINVAL, "the stream of input ends too soon");
		inflow->has_ended = true;
		send_end(call);
		return 0;
	}
	request_hold(call->request, true);
	return 0;
}

static int on_stream_taken(struct call *call, UNUSED json_t *message, struct error *err)
{
	if (!((struct inflow *)call)->has_ended)
		return call_nonsense(err);
	return call_write_message(call, json_object(), err) ?: call_end_stream(call, err);
}

int input_stream(struct request *request, struct error *err)
{
	static const struct call_kind kind = {
		.size = sizeof(struct inflow),
		.feed = feed,
		.done = on_stream_taken,
	};

	return call_start(request, &kind, err);
}
