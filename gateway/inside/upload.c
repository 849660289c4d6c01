/* POST /files. Each file has a session of its own, and the body waits until that has ended. */
#include "gateway/inside/answers.h"
#include "gateway/inside/asks.h"
#include "gateway/inside/call.h"
#include "gateway/inside/handlers.h"
#include "gateway/inside/unwrap.h"

#define MAX_ANSWER (1 << 20)

struct upload {
	struct call call;
	struct unwrap unwrap;
	json_t *attributes;
	bool file_has_ended;
	size_t files;
	struct buf answer;
};

static void release(struct call *call)
{
	struct upload *upload = (struct upload *)call;

	unwrap_done(&upload->unwrap);
	json_decref(upload->attributes);
	buf_done(&upload->answer);
}

static int open_file(struct upload *upload, struct span filename, struct error *err)
{
	json_t *path = json_at(upload->call.request->query, "path");
	auto_json json_t *fields = NULL;

	if (json_string_length(path) > 0 && upload->files > 0)
		return error_msg(err, EINVAL, "with \"path\" in the query, a form holds one file");
	if (upload->answer.len > MAX_ANSWER)
		return error_msg(err, EINVAL, "too many files; only the first %zu were written",
				 upload->files);
	if (json_string_length(path) > 0)
		json_incref(path);
	else if (filename.len == 0 || memchr(filename.ptr, 0, filename.len) ||
		 !(path = json_stringn((const char *)filename.ptr, filename.len)))
		return error_msg(err, EINVAL,
				 "a file needs \"path\" in the query, or a filename in UTF-8");
	fields = json_pack("{so sO}", "path", path, "attributes", upload->attributes);
	return call_open(&upload->call, "write", fields, err);
}

static int reply(struct upload *upload, struct error *err)
{
	if (buf_printf(&upload->answer, "]") < 0)
		return error_oom(err);
	request_reply_bytes(upload->call.request, 200, "application/json",
			    buf_span(&upload->answer));
	return 0;
}

static int feed(struct call *call, struct error *err)
{
	struct upload *upload = (struct upload *)call;
	int event = UNWRAP_DATA;

	while (event != UNWRAP_WAIT && !upload->file_has_ended &&
	       !(call->line && line_is_full(call->line))) {
		struct span rest = buf_span(&call->body), piece;
		int r;

		event = unwrap_read(&upload->unwrap, &rest, call->body_is_complete, &piece, err);
		r = event == UNWRAP_FILE ? open_file(upload, piece, err) : event;
		if (r < 0)
			return r;
		if (event == UNWRAP_END)
			return reply(upload, err);
		if (event == UNWRAP_DATA)
			line_send_data(call->line, piece);
		if (event == UNWRAP_FILE_END) {
			line_send_data(call->line, SPAN(NULL, 0));
			upload->file_has_ended = true;
		}
		buf_consume(&call->body, call->body.len - rest.len);
	}
	request_hold(call->request, event != UNWRAP_WAIT);
	return 0;
}

static int on_written(struct call *call, json_t *message, struct error *err)
{
	struct upload *upload = (struct upload *)call;
	auto_json json_t *written = answer_written(message);

	if (!written || !upload->file_has_ended)
		return call_nonsense(err);
	if (buf_printf(&upload->answer, "%c", upload->files++ ? ',' : '[') < 0 ||
	    json_append_to(&upload->answer, written) < 0)
		return error_oom(err);
	upload->file_has_ended = false;
	return feed(call, err);
}

int upload_files(struct request *request, struct error *err)
{
	static const struct call_kind kind = {
		.size = sizeof(struct upload),
		.release = release,
		.feed = feed,
		.done = on_written,
	};
	int r = call_start(request, &kind, err);
	struct upload *upload = request->state;

	r = r ?: asks_metadata(&request->head.message.fields, &upload->attributes, err);
	return r
		       ?: unwrap_start(&upload->unwrap, request_header(request, "Content-Type"),
				       request_header(request, "Content-Encoding"), err);
}
