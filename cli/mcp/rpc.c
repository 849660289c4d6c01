#include "cli/mcp/rpc.h"

#include "lib/session.h"
#include "lib/text.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static bool is_blank(struct span line)
{
	for (size_t i = 0; i < line.len; i++)
		if (line.ptr[i] != ' ' && line.ptr[i] != '\t' && line.ptr[i] != '\r')
			return false;
	return true;
}

int rpc_next_line(struct rpc_lines *lines, struct span *ret)
{
	for (;;) {
		struct span all = buf_span(&lines->input), rest = all, fresh;
		bool was_skipping = lines->skipping;
		size_t len;

		span_take(&rest, lines->searched, NULL);
		if (!span_take_until(&rest, '\n', &fresh)) {
			lines->skipping |= all.len > RPC_MAX_LINE;
			if (lines->skipping)
				buf_consume(&lines->input, all.len);
			lines->searched = lines->input.len;
			return lines->skipping && !was_skipping ? -EMSGSIZE : 0;
		}
		len = lines->searched + fresh.len;
		buf_consume(&lines->input, len + 1);
		lines->searched = 0;
		lines->skipping = false;
		if (was_skipping || is_blank(SPAN(all.ptr, len)))
			continue;
		if (len > RPC_MAX_LINE)
			return -EMSGSIZE;
		*ret = SPAN(all.ptr, len);
		return 1;
	}
}

int rpc_parse(struct span line, json_t **ret, struct error *err)
{
	struct span rest = line, first;
	json_error_t problem;
	json_t *value;

	if (span_take(&rest, strlen(BYTE_ORDER_MARK), &first) &&
	    span_equal(first, span_from(BYTE_ORDER_MARK)))
		line = rest;
	value = json_loadb((const char *)line.ptr, line.len,
			   JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &problem);
	if (!value)
		return error_msg(err, EBADMSG, "the line is not JSON: %s", problem.text);
	*ret = value;
	return 0;
}

const char *rpc_text(const json_t *value)
{
	const char *text = json_string_value(value);

	return text && strlen(text) == json_string_length(value) ? text : NULL;
}

int rpc_read(const json_t *value, struct rpc_message *message, struct error *err)
{
	json_t *id = json_at(value, "id"), *params = json_at(value, "params");

	*message = (struct rpc_message){
		.id = json_is_string(id) || json_is_integer(id) ? id : NULL,
		.method = rpc_text(json_at(value, "method")),
		.params = json_is_object(params) ? params : NULL,
	};
	if (!text_equal(rpc_text(json_at(value, "jsonrpc")), "2.0"))
		return error_msg(err, EBADMSG, "a message is an object whose jsonrpc is \"2.0\"");
	if (!json_at(value, "method") && (json_at(value, "result") || json_at(value, "error")))
		return 0;
	if (!message->method)
		return error_msg(err, EBADMSG, "a request needs a method, as a string");
	if (id && !message->id)
		return error_msg(err, EBADMSG, "an id is a string or an integer");
	if (params && !message->params && !json_is_null(params))
		return error_msg(err, EBADMSG, "params must be an object");
	return 0;
}

json_t *rpc_result(json_t *id, json_t *result)
{
	return json_pack("{ss sO so}", "jsonrpc", "2.0", "id", id, "result", result);
}

json_t *rpc_error(json_t *id, int code, const char *message, json_t *data)
{
	return json_pack("{ss sO* s{si so so*}}", "jsonrpc", "2.0", "id", id, "error", "code", code,
			 "message", session_text(span_from(message)), "data", data);
}
