/* Calls about the files that the shim has copied in. */
#include "agent/copy.h"
#include "agent/service.h"
#include "lib/guest.h"
#include "lib/proto/sunaba_files.pb-c.h"
#include "lib/ttrpc_wire.h"

static int remove_file(UNUSED void *ctx, struct ttrpc_call *call, const void *message,
		       struct error *err)
{
	const Sunaba__Agent__V1__RemoveFileRequest *request = message;

	return reply_empty(call, (request->contents_only ? copy_empty : copy_remove)(
					 GUEST_FILES, request->path, err));
}

static int rewrite_file(UNUSED void *ctx, struct ttrpc_call *call, const void *message,
			struct error *err)
{
	const Sunaba__Agent__V1__RewriteFileRequest *request = message;

	return reply_empty(
		call, copy_rewrite(GUEST_FILES, request->path, message_span(request->data), err));
}

static int read_file_tail(UNUSED void *ctx, struct ttrpc_call *call, const void *message,
			  struct error *err)
{
	Sunaba__Agent__V1__ReadFileTailResponse response =
		SUNABA__AGENT__V1__READ_FILE_TAIL_RESPONSE__INIT;
	const Sunaba__Agent__V1__ReadFileTailRequest *request = message;
	size_t max = request->max_bytes < GUEST_CHUNK_SIZE ? request->max_bytes : GUEST_CHUNK_SIZE;
	auto_buf struct buf tail = { 0 };
	int r = copy_read_tail(GUEST_FILES, request->path, max, &tail, err);

	if (r < 0)
		return r;
	response.data = message_bytes(buf_span(&tail));
	ttrpc_reply(call, &response);
	return 0;
}

const struct ttrpc_method files_methods[] = {
	{ "RemoveFile", remove_file },
	{ "RewriteFile", rewrite_file },
	{ "ReadFileTail", read_file_tail },
	{ 0 },
};
