/* A bridge between two connections on the loopback, and the pacer that drives it. */
#include "lib/bridge.h"

#include "lib/inet.h"
#include "test/unit/peer.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <time.h>

static struct pacer *pacer;
static struct bridge *bridge;
static int left, right, towards_right;
static uint8_t bytes[1 << 16];

static void connect_pair(int *ret_near, int *ret_far)
{
	auto_close int listener = socket(AF_INET, SOCK_STREAM, 0);
	struct endpoint peer;

	*ret_far = socket(AF_INET, SOCK_STREAM, 0);
	assert_int_equal(inet_option(*ret_far, SOL_SOCKET, SO_RCVBUF, 8192), 0);
	assert_int_equal(inet_option(listener, SOL_SOCKET, SO_SNDBUF, 8192), 0);
	assert_int_equal(inet_bind(listener, (struct endpoint){ INADDR_LOOPBACK, 0 }), 0);
	assert_int_equal(listen(listener, 1), 0);
	assert_int_equal(inet_connect(*ret_far, inet_local(listener)), 0);
	assert_int_equal(fcntl(*ret_far, F_SETFL, O_NONBLOCK), 0);
	*ret_near = inet_accept(listener, &peer);
}

static void on_done(UNUSED void *ctx)
{
	bridge_free(take_ptr(&bridge));
}

static int set_up(UNUSED void **state)
{
	int towards_left;

	connect_pair(&towards_left, &left);
	connect_pair(&towards_right, &right);
	pacer = pacer_new(100);
	bridge = bridge_new(pacer, towards_left, towards_right, on_done, NULL);
	return bridge ? 0 : -1;
}

static int tear_down(void **state)
{
	on_done(NULL);
	close_fd(&left);
	close_fd(&right);
	pacer_free(pacer);
	return settle(state);
}

/* Reads to the end of the stream. Returns its errno, or 0 for a proper end. */
static int read_all(int fd, struct buf *out)
{
	int64_t deadline = clock_monotonic_ms() + 20000;

	while (clock_monotonic_ms() < deadline) {
		ssize_t n = read(fd, buf_reserve(out, sizeof(bytes)), sizeof(bytes));

		if (n > 0)
			buf_commit(out, n);
		else if (n == 0 || errno != EAGAIN)
			return n == 0 ? 0 : errno;
		loop_settle();
	}
	return ETIMEDOUT;
}

static int unacknowledged(int fd)
{
	int n = 0;

	ioctl(fd, SIOCOUTQ, &n);
	return n;
}

static int64_t cpu_ms(void)
{
	return clock() / (CLOCKS_PER_SEC / 1000);
}

static void set_flag(void *flag)
{
	*(bool *)flag = true;
}

/* Returns the CPU time that the loop used. */
static int64_t run_for(unsigned ms)
{
	bool done = false;
	auto_with(timer_free) struct timer *timer = timer_new(set_flag, &done);
	int64_t began = cpu_ms();

	loop_settle();
	timer_start(timer, ms);
	loop_run_until(&done);
	return cpu_ms() - began;
}

static void bytes_arrive_in_order_and_each_half_closes_alone(UNUSED void **state)
{
	auto_buf struct buf sent = { 0 }, heard = { 0 }, answer = { 0 };
	unsigned seed = 1;

	while (sent.len < 1 << 20) {
		size_t len = 1 + rand_r(&seed) % sizeof(bytes);
		ssize_t n;

		for (size_t i = 0; i < len; i++)
			bytes[i] = rand_r(&seed);
		n = send(left, bytes, len, rand_r(&seed) % 4 ? 0 : MSG_OOB);
		assert_int_equal(buf_append(&sent, SPAN(bytes, n > 0 ? n : 0)), 0);
		loop_settle();
		if (rand_r(&seed) % 2)
			receive_bytes(right, &heard);
	}
	shutdown(left, SHUT_WR);
	assert_int_equal(read_all(right, &heard), 0);
	assert_true(span_equal(buf_span(&sent), buf_span(&heard)));

	send_bytes(right, span_from("answer"));
	close_fd(&right);
	assert_int_equal(read_all(left, &answer), 0);
	assert_int_equal(answer.len, strlen("answer"));
	run_until(!bridge);
}

static void it_lasts_until_the_last_bytes_are_taken(UNUSED void **state)
{
	auto_buf struct buf heard = { 0 };

	/* Room for all of it in the bridge's socket, but not in the reader's. */
	assert_int_equal(inet_option(towards_right, SOL_SOCKET, SO_SNDBUF, 2 * sizeof(bytes)), 0);
	send_bytes(left, SPAN(bytes, sizeof(bytes)));
	shutdown(left, SHUT_WR);
	shutdown(right, SHUT_WR);
	run_for(200);
	assert_non_null(bridge);
	assert_int_equal(read_all(right, &heard), 0);
	assert_int_equal(heard.len, sizeof(bytes));
	run_until(!bridge);
}

static void a_reset_comes_after_the_bytes_before_it(UNUSED void **state)
{
	auto_buf struct buf heard = { 0 };

	send_bytes(left, SPAN(bytes, sizeof(bytes)));
	run_until(unacknowledged(left) == 0);
	inet_reset(take_fd(&left));
	run_a_while();
	assert_int_equal(read_all(right, &heard), ECONNRESET);
	assert_int_equal(heard.len, sizeof(bytes));
	assert_null(bridge);
}

static void a_reset_that_a_write_finds_is_no_proper_end(UNUSED void **state)
{
	auto_buf struct buf heard = { 0 };

	assert_int_equal(send(right, "?", 1, 0), 1);
	inet_reset(take_fd(&left));
	assert_int_equal(read_all(right, &heard), ECONNRESET);
}

static void a_reset_after_a_half_close_is_noticed(UNUSED void **state)
{
	auto_buf struct buf heard = { 0 };

	shutdown(left, SHUT_WR);
	assert_int_equal(read_all(right, &heard), 0);
	inet_reset(take_fd(&left));
	run_until(!bridge);
	assert_int_equal(send(right, "?", 1, MSG_NOSIGNAL), -1);
}

static void a_unix_peer_that_closes_ends_it(UNUSED void **state)
{
	auto_buf struct buf heard = { 0 };
	int pair[2];

	on_done(NULL);
	close_fd(&right);
	make_pair(pair);
	connect_pair(&towards_right, &right);
	bridge = bridge_new(pacer, pair[0], towards_right, on_done, NULL);
	send_bytes(pair[1], span_from("last"));
	close(pair[1]);
	run_until(!bridge);
	assert_int_equal(read_all(right, &heard), 0);
	assert_int_equal(heard.len, 4);
}

static void freeing_it_resets_both(UNUSED void **state)
{
	auto_buf struct buf heard = { 0 };

	on_done(NULL);
	assert_int_equal(read_all(left, &heard), ECONNRESET);
	assert_int_equal(read_all(right, &heard), ECONNRESET);
}

static void a_reader_that_stalls_costs_no_cpu(UNUSED void **state)
{
	send_bytes(left, SPAN(bytes, sizeof(bytes)));
	shutdown(left, SHUT_WR);
	shutdown(right, SHUT_WR);
	run_a_while();
	/* The left socket has hung up, and still has bytes that the right will not take. */
	assert_in_range(run_for(300), 0, 30);
	assert_non_null(bridge);
}

static void count(void *counter, UNUSED uint32_t events)
{
	++*(int *)counter;
}

static void sockets_that_are_always_ready_share_the_allowance(UNUSED void **state)
{
	struct pacer *slow = pacer_new(5);
	struct paced sockets[40];
	int turns[ARRAY_SIZE(sockets)] = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(sockets); i++)
		assert_int_equal(paced_open(&sockets[i], slow, socket(AF_INET, SOCK_DGRAM, 0),
					    EPOLLOUT, count, &turns[i]),
				 0);
	assert_in_range(run_for(500), 0, 125);
	for (size_t i = 0; i < ARRAY_SIZE(sockets); i++) {
		assert_true(turns[i] > 0 && abs(turns[i] - turns[0]) <= 1);
		paced_close(&sockets[i]);
	}
	pacer_free(slow);
}

#define bridge_test(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		bridge_test(bytes_arrive_in_order_and_each_half_closes_alone),
		bridge_test(it_lasts_until_the_last_bytes_are_taken),
		bridge_test(a_reset_comes_after_the_bytes_before_it),
		bridge_test(a_reset_that_a_write_finds_is_no_proper_end),
		bridge_test(a_reset_after_a_half_close_is_noticed),
		bridge_test(a_unix_peer_that_closes_ends_it),
		bridge_test(freeing_it_resets_both),
		bridge_test(a_reader_that_stalls_costs_no_cpu),
		cmocka_unit_test_teardown(sockets_that_are_always_ready_share_the_allowance,
					  settle),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
