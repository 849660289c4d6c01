#include "agent/output.h"

#include "lib/loop.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static struct output *output;
static int writer;
static uint64_t written;

static void on_change(UNUSED void *ctx)
{
}

static void open_output(void)
{
	int ends[2];

	assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
	output = output_new(on_change, NULL);
	assert_int_equal(output_attach(output, ends[0]), 0);
	writer = ends[1];
	written = 0;
}

static void close_output(void)
{
	output_free(output);
	close_fd(&writer);
	loop_settle();
	loop_settle();
}

/* Each byte depends on its offset. Returns whether the pipe took them. */
static bool write_block(void)
{
	uint8_t block[4096];

	for (size_t i = 0; i < sizeof(block); i++)
		block[i] = (written + i) % 251;
	if (write(writer, block, sizeof(block)) < 0)
		return false;
	written += sizeof(block);
	loop_settle();
	return true;
}

static void reads_can_be_repeated(UNUSED void **state)
{
	bool end;

	open_output();
	write_block();
	assert_int_equal(output_acknowledge(output, 100), 0);
	assert_int_equal(output_acknowledge(output, 100), 0);
	assert_int_equal(output_peek(output, 10, &end).ptr[0], 100);
	assert_false(end);
	assert_int_equal(output_acknowledge(output, 99), -ERANGE);
	assert_int_equal(output_acknowledge(output, written + 1), -ERANGE);
	close_fd(&writer);
	loop_settle();
	assert_int_equal(output_peek(output, 10, &end).len, 10);
	assert_false(end);
	assert_int_equal(output_peek(output, SIZE_MAX, &end).len, written - 100);
	assert_true(end);
	close_output();
}

static void a_slow_reader_blocks_the_writer_and_loses_nothing(UNUSED void **state)
{
	struct span bytes;
	bool end;

	open_output();
	while (write_block())
		assert_true(written <= OUTPUT_WINDOW + (uint64_t)fcntl(writer, F_GETPIPE_SZ));
	assert_true(output_peek(output, SIZE_MAX, &end).len < written);

	output_cut(output);
	bytes = output_peek(output, SIZE_MAX, &end);
	assert_true(end);
	assert_int_equal(bytes.len, written);
	for (size_t i = 0; i < bytes.len; i++)
		assert_int_equal(bytes.ptr[i], i % 251);
	close_output();
}

static void a_writer_that_remains_is_never_blocked_or_broken(UNUSED void **state)
{
	bool end;

	open_output();
	output_cut(output);
	for (int i = 0; i < 200; i++)
		assert_true(write_block());
	assert_int_equal(output_peek(output, SIZE_MAX, &end).len, 0);
	output_free(take_ptr(&output));
	for (int i = 0; i < 200; i++)
		assert_true(write_block());
	close_output();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(reads_can_be_repeated),
		cmocka_unit_test(a_slow_reader_blocks_the_writer_and_loses_nothing),
		cmocka_unit_test(a_writer_that_remains_is_never_blocked_or_broken),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
