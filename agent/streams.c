#include "agent/streams.h"

#include "agent/output.h"
#include "lib/guest.h"
#include "lib/loop.h"
#include "lib/proto/kata_agent.pb-c.h"
#include "lib/proto/sunaba_agent.pb-c.h"

#include <fcntl.h>
#include <sys/ioctl.h>

struct reader {
	struct output *output;
	struct ttrpc_call *call;
	size_t max;
	bool consumes;
};

struct writer {
	int fd;
	struct watch *watch;
	struct ttrpc_call *call;
	struct span bytes;
	size_t written;
	bool closing;
};

struct streams {
	struct writer input;
	struct reader outputs[2];
	int terminal;
	struct timer *linger;
	void (*server)(void *ctx);
	void *ctx;
};

static void fail_call(struct ttrpc_call **call, int code, const char *why)
{
	struct error err;

	if (!*call)
		return;
	error_msg(&err, code, "%s", why);
	ttrpc_fail(take_ptr(call), &err);
}

static void forget_call(void *slot, UNUSED struct ttrpc_call *call)
{
	*(struct ttrpc_call **)slot = NULL;
}

/* ---- Output ---- */

static void serve_reader(void *ctx)
{
	struct reader *reader = ctx;
	bool end;
	struct span bytes = output_peek(reader->output, reader->max, &end);
	ProtobufCBinaryData data = { bytes.len, (uint8_t *)bytes.ptr };

	if (!reader->call || (bytes.len == 0 && !end))
		return;
	if (!reader->consumes) {
		Sunaba__Agent__V1__ReadOutputResponse response =
			SUNABA__AGENT__V1__READ_OUTPUT_RESPONSE__INIT;

		response.data = data;
		response.eof = end;
		ttrpc_reply(take_ptr(&reader->call), &response);
	} else if (bytes.len > 0) {
		Grpc__ReadStreamResponse response = GRPC__READ_STREAM_RESPONSE__INIT;

		response.data = data;
		ttrpc_reply(take_ptr(&reader->call), &response);
		output_acknowledge(reader->output, output_offset(reader->output) + bytes.len);
	} else {
		fail_call(&reader->call, ENODATA, "end of output");
	}
}

static void start_read(struct reader *reader, uint32_t max, bool consumes, struct ttrpc_call *call)
{
	fail_call(&reader->call, ECANCELED, "a later read replaced this one");
	reader->call = call;
	reader->max = max == 0 || max > GUEST_CHUNK_SIZE ? GUEST_CHUNK_SIZE : max;
	reader->consumes = consumes;
	ttrpc_on_cancel(call, forget_call, &reader->call);
	serve_reader(reader);
}

int streams_read(struct streams *streams, unsigned stream, uint64_t offset, uint32_t max,
		 struct ttrpc_call *call, struct error *err)
{
	if (stream >= ARRAY_SIZE(streams->outputs))
		return error_msg(err, EINVAL, "there is no stream %u", stream);
	if (output_acknowledge(streams->outputs[stream].output, offset) < 0)
		return error_msg(err, EINVAL, "offset %llu is outside the output that is kept",
				 (unsigned long long)offset);
	start_read(&streams->outputs[stream], max, false, call);
	if (streams->server)
		streams->server(streams->ctx);
	return 0;
}

void streams_consume(struct streams *streams, unsigned stream, uint32_t max,
		     struct ttrpc_call *call)
{
	start_read(&streams->outputs[stream], max, true, call);
	if (streams->server)
		streams->server(streams->ctx);
}

/* ---- Input ---- */

static void close_writer(struct writer *writer)
{
	fail_call(&writer->call, EPIPE, "standard input is closed");
	watch_free(take_ptr(&writer->watch));
	close_fd(&writer->fd);
	writer->closing = true;
}

static void serve_writer(void *ctx, UNUSED unsigned events)
{
	Grpc__WriteStreamResponse response = GRPC__WRITE_STREAM_RESPONSE__INIT;
	struct writer *writer = ctx;

	if (!writer->watch)
		return;
	if (writer->call) {
		ssize_t n = write(writer->fd, writer->bytes.ptr + writer->written,
				  writer->bytes.len - writer->written);

		if (n < 0 && errno != EAGAIN && errno != EINTR) {
			close_writer(writer);
			return;
		}
		writer->written += n > 0 ? n : 0;
		response.len = writer->written;
		if (writer->written == writer->bytes.len)
			ttrpc_reply(take_ptr(&writer->call), &response);
	}
	watch_set(writer->watch, writer->call ? WATCH_WRITE : 0);
	if (writer->closing && !writer->call)
		close_writer(writer);
}

static int attach_writer(struct writer *writer, int fd)
{
	writer->fd = fd;
	writer->watch = fd < 0 ? NULL : watch_new(fd, serve_writer, writer);
	if (!writer->watch)
		return -ENOMEM;
	serve_writer(writer, 0);
	return 0;
}

int streams_write(struct streams *streams, struct span bytes, struct ttrpc_call *call,
		  struct error *err)
{
	struct writer *writer = &streams->input;

	if (writer->closing)
		return error_msg(err, EPIPE, "standard input is closed");
	if (writer->call)
		return error_msg(err, EBUSY, "an earlier write to standard input is unfinished");
	writer->call = call;
	writer->bytes = bytes;
	writer->written = 0;
	ttrpc_on_cancel(call, forget_call, &writer->call);
	if (streams->server)
		streams->server(streams->ctx);
	else
		serve_writer(writer, 0);
	return 0;
}

bool streams_peek_input(const struct streams *streams, struct span *ret)
{
	const struct writer *writer = &streams->input;

	*ret = writer->call ? writer->bytes : SPAN(NULL, 0);
	span_take(ret, writer->written, NULL);
	return !writer->closing;
}

void streams_take_input(struct streams *streams, size_t n)
{
	Grpc__WriteStreamResponse response = GRPC__WRITE_STREAM_RESPONSE__INIT;
	struct writer *writer = &streams->input;

	writer->written += n;
	response.len = writer->written;
	if (writer->call && writer->written == writer->bytes.len)
		ttrpc_reply(take_ptr(&writer->call), &response);
}

void streams_close_input(struct streams *streams)
{
	streams->input.closing = true;
	if (streams->server)
		streams->server(streams->ctx);
	else
		serve_writer(&streams->input, 0);
}

/* ---- All three ---- */

static void cut_outputs(void *ctx)
{
	struct streams *streams = ctx;

	for (size_t i = 0; i < ARRAY_SIZE(streams->outputs); i++)
		output_cut(streams->outputs[i].output);
}

void streams_free(struct streams *streams)
{
	if (!streams)
		return;
	close_writer(&streams->input);
	for (size_t i = 0; i < ARRAY_SIZE(streams->outputs); i++) {
		fail_call(&streams->outputs[i].call, ENOENT, "the process was deleted");
		output_free(streams->outputs[i].output);
	}
	close_fd(&streams->terminal);
	timer_free(streams->linger);
	free(streams);
}
DEFINE_CLEANUP(struct streams *, streams_free)

struct streams *streams_new(void)
{
	auto_with(streams_free) struct streams *streams = calloc(1, sizeof(*streams));

	if (!streams)
		return NULL;
	streams->input.fd = streams->terminal = -1;
	for (size_t i = 0; i < ARRAY_SIZE(streams->outputs); i++) {
		streams->outputs[i].output = output_new(serve_reader, &streams->outputs[i]);
		if (!streams->outputs[i].output)
			return NULL;
	}
	streams->linger = timer_new(cut_outputs, streams);
	return streams->linger ? take_ptr(&streams) : NULL;
}

int streams_open_pipes(struct streams *streams, int child_ends[3], struct error *err)
{
	for (int i = 0; i < 3; i++) {
		bool is_input = i == STDIN_FILENO;
		int ends[2], r;

		if (pipe2(ends, O_CLOEXEC) < 0)
			return error_set(err, errno, "create a pipe");
		child_ends[i] = ends[is_input ? 0 : 1];
		r = is_input ? attach_writer(&streams->input, ends[1])
			     : output_attach(streams->outputs[i - 1].output, ends[0]);
		if (r < 0)
			return error_oom(err);
	}
	return 0;
}

int streams_attach_terminal(struct streams *streams, int master, struct error *err)
{
	/* The loop allows one watch for each descriptor. */
	int r = attach_writer(&streams->input, fcntl(master, F_DUPFD_CLOEXEC, 0));

	streams->terminal = master;
	if (r == 0)
		r = output_attach(streams->outputs[0].output, fcntl(master, F_DUPFD_CLOEXEC, 0));
	output_cut(streams->outputs[1].output);
	return r < 0 ? error_set(err, r, "attach the terminal") : 0;
}

void streams_serve(struct streams *streams, void (*changed)(void *ctx), void *ctx)
{
	streams->server = changed;
	streams->ctx = ctx;
}

struct buf *streams_output(struct streams *streams)
{
	return output_buffer(streams->outputs[0].output);
}

void streams_flush(struct streams *streams)
{
	serve_reader(&streams->outputs[0]);
}

void streams_finish(struct streams *streams)
{
	close_writer(&streams->input);
	if (take_ptr(&streams->server))
		cut_outputs(streams);
	else
		timer_start(streams->linger, STREAMS_LINGER_MS);
}

void streams_rebase(struct streams *streams)
{
	for (size_t i = 0; i < ARRAY_SIZE(streams->outputs); i++)
		output_rebase(streams->outputs[i].output);
}

int streams_resize(struct streams *streams, uint32_t rows, uint32_t columns, struct error *err)
{
	if (streams->terminal < 0)
		return error_msg(err, EBUSY, "the process has no terminal");
	if (ioctl(streams->terminal, TIOCSWINSZ, &(struct winsize){ rows, columns, 0, 0 }) < 0)
		return error_set(err, errno, "resize the terminal");
	return 0;
}
