#include "lib/stream.h"

#include "lib/loop.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/socket.h>

#include <cmocka.h>

#define TOTAL (4 << 20)

struct end {
	struct stream *stream;
	struct timer *resume;
	size_t count;
	bool paused, closed;
	int why;
};

static uint8_t byte_at(size_t position)
{
	return position % 251;
}

static void on_resume(void *ctx)
{
	struct end *end = ctx;

	end->paused = false;
	stream_pause(end->stream, false);
}

/* Takes a part of what it is offered, and pauses each time. */
static ssize_t on_input(void *ctx, struct span bytes, UNUSED struct error *err)
{
	struct end *end = ctx;
	size_t len = bytes.len < 20000 ? bytes.len : 20000;

	assert_false(end->paused);
	assert_in_range(bytes.len, 1, 64 << 10);
	for (size_t i = 0; i < len; i++)
		assert_int_equal(bytes.ptr[i], byte_at(end->count++));
	end->paused = true;
	stream_pause(end->stream, true);
	timer_start(end->resume, 0);
	return (ssize_t)len;
}

static void write_more(void *ctx)
{
	struct end *end = ctx;
	static uint8_t block[512 << 10];

	if (end->count == TOTAL)
		return;
	for (size_t i = 0; i < sizeof(block); i++)
		block[i] = byte_at(end->count++);
	stream_write(end->stream, SPAN(block, sizeof(block)));
}

static void on_drained(void *ctx)
{
	struct end *end = ctx;

	write_more(end);
	if (end->count == TOTAL && stream_queued(end->stream) == 0)
		stream_fail(end->stream, &(struct error){ .code = ESHUTDOWN });
}

static void on_closed(void *ctx, const struct error *why)
{
	struct end *end = ctx;

	end->why = why->code;
	end->closed = true;
	stream_free(take_ptr(&end->stream));
}

static void a_reader_that_pauses_holds_its_writer_back_and_loses_nothing(UNUSED void **state)
{
	static const struct stream_handler handler = { .input = on_input,
						       .closed = on_closed,
						       .drained = on_drained,
						       .max_input = 1,
						       .max_output = 512 << 10 };
	struct end reader = { 0 }, writer = { 0 };
	int pair[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
	reader.stream = stream_new(pair[0], &handler, &reader);
	reader.resume = timer_new(on_resume, &reader);
	writer.stream = stream_new(pair[1], &handler, &writer);
	write_more(&writer);
	loop_run_until(&reader.closed);

	assert_int_equal(writer.why, ESHUTDOWN);
	assert_int_equal(reader.why, ECONNRESET);
	assert_int_equal(reader.count, TOTAL);
	timer_free(reader.resume);
	loop_settle();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_reader_that_pauses_holds_its_writer_back_and_loses_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
