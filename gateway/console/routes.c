/* The web console, and the calls that only it needs. */
#include "gateway/console/assets.h"
#include "gateway/console/terminal.h"
#include "gateway/line.h"
#include "gateway/router.h"
#include "lib/text.h"

static void release_line(void *state)
{
	line_free(*(struct line **)state);
}

static void on_records(void *ctx, json_t *done, const struct error *failure)
{
	json_t *records = json_at(done, "records");

	if (failure)
		request_fail(ctx, failure);
	else
		request_reply(ctx, 200,
			      json_pack("{s:o, s:b}", "records",
					json_incref(records) ?: json_array(), "more",
					json_flag(done, "more")));
}

/* The node judges the values. */
static int copy_number(const struct request *request, const char *name, json_t *question,
		       struct error *err)
{
	const char *text = json_text(request->query, name);
	uint64_t value;

	if (!text)
		return 0;
	if (text_to_uint(span_from(text), INT32_MAX, &value) < 0)
		return error_msg(err, EINVAL, "%s must be a whole number", name);
	if (json_object_set_new(question, name, json_integer((json_int_t)value)) < 0)
		return error_oom(err);
	return 0;
}

static int list_egress(struct request *request, struct error *err)
{
	static const struct line_handler handler = { .ended = on_records };
	struct line **line = request_keep(request, sizeof(*line), release_line);
	auto_json json_t *question = json_pack("{s:s, s:O*}", "about", "egress-log", "verdict",
					       json_at(request->query, "verdict"));
	int r;

	if (!line || !question)
		return error_oom(err);
	r = copy_number(request, "seconds", question, err);
	if (r == 0)
		r = copy_number(request, "limit", question, err);
	return r < 0 ? r : line_ask(request, take_ptr(&question), &handler, request, line, err);
}

const struct route console_routes[] = {
	{ "GET", "/", NULL, assets_serve, ROUTE_PUBLIC, DIALECT_TEXT },
	{ "GET", "/console/{name}", NULL, assets_serve, ROUTE_PUBLIC, DIALECT_TEXT },
	{ "GET", "/sunaba/v1/sandboxes/{id}/egress", &right_to_exec, list_egress, 0, DIALECT_REST },
	{ "GET", "/sunaba/v1/sandboxes/{id}/terminal", &right_to_exec, terminal_serve, 0,
	  DIALECT_REST },
	{ 0 },
};
