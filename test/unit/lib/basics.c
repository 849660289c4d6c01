/* Errors, text, buffers, the clock, the log and the loop. */
#include "lib/error.h"
#include "lib/log.h"
#include "lib/text.h"
#include "test/unit/peer.h"

#include <netinet/in.h>
#include <stdio.h>
#include <time.h>

static void errors_read_from_the_outside_in(UNUSED void **state)
{
	struct error err;

	assert_int_equal(error_set(&err, ENOENT, "open disk %s", "a"), -ENOENT);
	assert_int_equal(error_wrap(&err, -ENOENT, "start VM"), -ENOENT);
	assert_string_equal(err.message, "start VM: open disk a: No such file or directory");
	assert_int_equal(err.code, ENOENT);
	assert_int_equal(error_msg(NULL, 0, "errno was not set"), -EIO);
}

static void numbers_are_strict(UNUSED void **state)
{
	static const char *const bad[] = { "",	 "-1",	"+1",	 " 1",
					   "1 ", "0x1", "65536", "18446744073709551617" };
	uint64_t value = 0;

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_true(text_to_uint(span_from(bad[i]), UINT16_MAX, &value) < 0);
	assert_int_equal(text_to_uint(span_from("65535"), UINT16_MAX, &value), 0);
	assert_int_equal(value, 65535);
	assert_int_equal(text_to_uint(span_from("18446744073709551616"), UINT64_MAX, &value),
			 -ERANGE);
}

static void a_buffer_is_a_queue(UNUSED void **state)
{
	auto_buf struct buf buf = { .secret = true };
	uint8_t in = 0, out = 0;
	unsigned seed = 1;

	for (int round = 0; round < 5000; round++) {
		size_t n = rand_r(&seed) % (buf.len + 1);
		struct span queued = buf_span(&buf);
		uint32_t byte;

		for (size_t i = 0; i < n && span_take_be(&queued, 1, &byte); i++)
			assert_int_equal(byte, out++);
		buf_consume(&buf, n);
		for (int i = rand_r(&seed) % 600; i > 0; i--)
			assert_int_equal(buf_append_be(&buf, 1, in++), 0);
	}
	assert_in_range(buf.capacity, 1, 16384);
	assert_null(buf_reserve(&buf, SIZE_MAX - 1));
}

static void times_agree_with_the_c_library(UNUSED void **state)
{
	unsigned seed = 1;

	for (int round = 0; round < 5000; round++) {
		time_t seconds = (time_t)rand_r(&seed) * 3;
		char ours[CLOCK_TEXT_SIZE], theirs[CLOCK_TEXT_SIZE];

		clock_format(ours, seconds * 1000 + 7);
		strftime(theirs, sizeof(theirs), "%FT%T.007Z", gmtime(&seconds));
		assert_string_equal(ours, theirs);
	}
}

static void no_text_forges_a_log_line(UNUSED void **state)
{
	auto_buf struct buf line = { 0 };
	char flood[5000] = "a\nerror: forged\x1b";
	int pair[2];

	memset(flood + strlen(flood), '\n', sizeof(flood) - strlen(flood) - 1);
	make_pair(pair);
	log_open("test", pair[0], false);
	log_debug("hidden");
	log_info("%s", flood);
	receive_bytes(pair[1], &line);
	assert_ptr_equal(memchr(line.data, '\n', line.len), line.data + line.len - 1);
	assert_non_null(memmem(line.data, line.len, "info test: a\\x0aerror: forged\\x1b", 33));
	close(pair[0]);
	close(pair[1]);
}

static int wakeups;

static void read_one(void *fd, UNUSED unsigned events)
{
	char byte;

	wakeups++;
	assert_true(read(*(int *)fd, &byte, 1) < 0);
}

static void a_queued_socket_error_does_not_spin_the_loop(UNUSED void **state)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr = { htonl(INADDR_LOOPBACK) } };
	auto_close int fd = socket(AF_INET, SOCK_DGRAM, 0), deaf = socket(AF_INET, SOCK_DGRAM, 0);
	auto_with(watch_free) struct watch *watch = watch_new(fd, read_one, &fd);
	struct sockaddr *generic = (struct sockaddr *)&address;

	/* Connected to itself, it holds the port and refuses everyone else. */
	assert_int_equal(bind(deaf, generic, sizeof(address)), 0);
	assert_int_equal(getsockname(deaf, generic, &(socklen_t){ sizeof(address) }), 0);
	assert_int_equal(connect(deaf, generic, sizeof(address)), 0);
	assert_int_equal(setsockopt(fd, IPPROTO_IP, IP_RECVERR, &(int){ 1 }, sizeof(int)), 0);
	assert_int_equal(sendto(fd, "", 1, 0, generic, sizeof(address)), 1);

	watch_set(watch, WATCH_READ);
	run_until(wakeups > 0);
	run_a_while();
	assert_int_equal(wakeups, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(errors_read_from_the_outside_in),
		cmocka_unit_test(numbers_are_strict),
		cmocka_unit_test(a_buffer_is_a_queue),
		cmocka_unit_test(times_agree_with_the_c_library),
		cmocka_unit_test(no_text_forges_a_log_line),
		cmocka_unit_test(a_queued_socket_error_does_not_spin_the_loop),
	};

	return cmocka_run_group_tests(tests, NULL, settle);
}
