/* GET /files. */
#include "gateway/inside/asks.h"
#include "gateway/inside/call.h"
#include "gateway/inside/handlers.h"
#include "lib/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

struct download {
	struct call call;
	bool is_partial, has_entry;
	struct byte_range range;
	uint64_t size, remaining;
};

/* The bytes are the guest's, and this origin may be the console's: no browser may show them. */
static void add_headers(struct request *request)
{
	request_add_text(request, "Content-Type", "application/octet-stream");
	request_add_text(request, "Content-Disposition", "attachment");
	request_add_text(request, "Content-Security-Policy", "sandbox; default-src 'none'");
	request_add_text(request, "X-Content-Type-Options", "nosniff");
	request_add_text(request, "Accept-Ranges", "bytes");
}

/* A whole file has no length: it may grow meanwhile, and those under /proc claim to be empty. */
static void begin(struct download *download)
{
	struct request *request = download->call.request;
	char range[80];

	add_headers(request);
	if (!download->is_partial) {
		request_begin(request, 200, LENGTH_UNKNOWN);
		return;
	}
	snprintf(range, sizeof(range), "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64,
		 download->range.first, download->range.last, download->size);
	request_add_text(request, "Content-Range", range);
	request_begin(request, 206, (int64_t)download->remaining);
}

static void refuse_range(struct download *download)
{
	char range[40];

	snprintf(range, sizeof(range), "bytes */%" PRIu64, download->size);
	request_add_text(download->call.request, "Content-Range", range);
	request_reply(download->call.request, 416,
		      json_pack("{si ss}", "code", 416, "message",
				"the range begins after the end of the file"));
}

static int on_entry(struct call *call, const char *type, json_t *message, UNUSED struct error *err)
{
	struct download *download = (struct download *)call;

	if (!text_equal(type, "entry") || download->has_entry)
		return 0;
	download->has_entry = true;
	download->size = MAX(json_int(message, "entry", "size"), 0);
	if (!download->is_partial)
		return 0;
	if (download->range.first >= download->size) {
		refuse_range(download);
		return 0;
	}
	download->range.last = MIN(download->range.last, download->size - 1);
	download->remaining = download->range.last - download->range.first + 1;
	return 0;
}

/* The head waits for the first bytes, so that a file that cannot be read gets a proper error. */
static int on_bytes(struct call *call, enum session_kind kind, struct span bytes, struct error *err)
{
	struct download *download = (struct download *)call;

	if (kind != SESSION_DATA || !download->has_entry)
		return call_nonsense(err);
	if (!request_has_begun(call->request))
		begin(download);
	if (download->is_partial) {
		bytes.len = MIN(bytes.len, download->remaining);
		download->remaining -= bytes.len;
	}
	call_write(call, bytes);
	if (download->is_partial && download->remaining == 0)
		request_finish(call->request);
	return 0;
}

static int on_done(struct call *call, UNUSED json_t *message, struct error *err)
{
	if (((struct download *)call)->is_partial)
		return error_msg(err, EIO, "the file has become shorter");
	if (!request_has_begun(call->request)) {
		add_headers(call->request);
		request_begin(call->request, 200, 0);
	}
	request_finish(call->request);
	return 0;
}

static int ask_for_range(struct download *download, json_t *fields, struct error *err)
{
	struct request *request = download->call.request;
	struct byte_range *range = &download->range;
	auto_json json_t *part = NULL;

	/* No validator is ever sent, so none can match (RFC 9110, section 13.1.5). */
	download->is_partial = request_header(request, "If-Range").len == 0 &&
			       asks_range(request_header(request, "Range"), range);
	if (!download->is_partial)
		return 0;
	part = json_pack("{sI sI}", "offset", (json_int_t)range->first, "length",
			 (json_int_t)range->last - (json_int_t)range->first + 1);
	return json_object_update(fields, part) < 0 ? error_oom(err) : 0;
}

int download_file(struct request *request, struct error *err)
{
	static const struct call_kind kind = {
		.size = sizeof(struct download),
		.message = on_entry,
		.output = on_bytes,
		.done = on_done,
	};
	auto_json json_t *fields = json_object();
	int r = asks_path(request->query, fields, err);

	r = r ?: call_start(request, &kind, err);
	r = r ?: ask_for_range(request->state, fields, err);
	return r ?: call_open(request->state, "read", fields, err);
}
