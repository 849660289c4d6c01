#include "lib/channel.h"

#include "lib/text.h"
#include "test/unit/peer.h"

#include <sys/eventfd.h>

struct end {
	struct channel *channel;
	int messages, replies;
	struct error failure, closed;
};

/* Each descriptor is an eventfd that holds the number in its message. */
static int on_message(void *ctx, struct message *message, UNUSED struct error *err)
{
	struct end *end = ctx;

	assert_int_equal(json_int(message->body, "number"), ++end->messages);
	assert_int_equal(json_int(message->body, "fds"), message->n_fds);
	for (size_t i = 0; i < message->n_fds; i++) {
		eventfd_t value;

		assert_int_equal(eventfd_read(message->fds[i], &value), 0);
		assert_int_equal(value, end->messages);
	}
	if (text_equal(message->type, "refuse"))
		channel_reply_error(end->channel, message->id, "no\nway");
	else if (text_equal(message->type, "answer"))
		channel_reply(end->channel, message->id, json_object(), NULL, 0);
	else if (text_equal(message->type, "leave"))
		channel_free(take_ptr(&end->channel));
	return 0;
}

static void on_closed(void *ctx, const struct error *why)
{
	struct end *end = ctx;

	end->closed = *why;
	channel_free(take_ptr(&end->channel));
}

static void on_reply(void *ctx, UNUSED struct message *reply, const struct error *failure)
{
	struct end *end = ctx;

	end->replies++;
	if (failure)
		end->failure = *failure;
}

static const struct channel_handler handler = { on_message, on_closed };

static void join(struct end *a, struct end *b)
{
	int pair[2];

	make_pair(pair);
	*a = (struct end){ channel_new(pair[0], &handler, a), .messages = 0 };
	*b = (struct end){ channel_new(pair[1], &handler, b), .messages = 0 };
}

static void descriptors_stay_with_their_messages(UNUSED void **state)
{
	static char padding[300000];
	unsigned seed = 1;
	struct end a, b;

	memset(padding, 'x', sizeof(padding));
	join(&a, &b);
	for (int number = 1; number <= 100; number++) {
		int fds[3], n_fds = rand_r(&seed) % 4;
		size_t len = rand_r(&seed) % (number % 10 ? 100 : sizeof(padding));

		for (int i = 0; i < n_fds; i++)
			fds[i] = eventfd(number, EFD_NONBLOCK);
		channel_send(a.channel, "note",
			     json_pack("{si si ss%}", "number", number, "fds", n_fds, "pad",
				       padding, len),
			     fds, n_fds);
		for (int i = 0; i < n_fds; i++)
			close(fds[i]);
	}
	run_until(b.messages == 100);
	channel_free(a.channel);
	run_until(b.closed.code == ECONNRESET);
}

static void each_call_ends_once(UNUSED void **state)
{
	struct end a, b, cancelled = { 0 };

	join(&a, &b);
	channel_call(a.channel, "answer", json_pack("{si}", "number", 1), NULL, 0, on_reply,
		     &cancelled);
	channel_cancel(a.channel, &cancelled);
	channel_call(a.channel, "refuse", json_pack("{si}", "number", 2), NULL, 0, on_reply, &a);
	run_until(a.replies == 1);
	assert_int_equal(a.failure.code, EREMOTEIO);
	assert_string_equal(a.failure.message, "no\\x0away");

	channel_call(a.channel, "leave", json_pack("{si}", "number", 3), NULL, 0, on_reply, &a);
	run_until(a.closed.code);
	assert_int_equal(a.replies, 2);
	assert_int_equal(a.failure.code, ECONNRESET);
	assert_int_equal(cancelled.replies, 0);
}

static void bad_frames_close_the_channel(UNUSED void **state)
{
#define BYTES(text) SPAN(text, sizeof(text) - 1)
	const struct {
		struct span bytes;
		const char *cause;
	} cases[] = {
		{ BYTES("\0\0\0\2\0\2\0\0{}"), "version 2" },
		{ BYTES("\0\0\1\1\0\1\0\0"), "257 bytes" },
		{ BYTES("\0\0\0\2\0\1\0\0{}"), "with a type" },
		{ BYTES("\0\0\0\6\0\1\0\0secret"), "with a type" },
		{ BYTES("\0\0\0\14\0\1\0\1{\"type\":\"a\"}"), "without its descriptors" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct end end = { 0 };
		int pair[2];

		make_pair(pair);
		end.channel = channel_new(pair[0], &handler, &end);
		channel_set_limit(end.channel, 256);
		send_bytes(pair[1], cases[i].bytes);
		run_until(end.closed.code);
		assert_non_null(strstr(end.closed.message, cases[i].cause));
		assert_null(strstr(end.closed.message, "secret"));
		close(pair[1]);
	}
}

static void a_peer_that_never_reads_is_dropped(UNUSED void **state)
{
	static char padding[1 << 20];
	struct end end = { 0 };
	int pair[2];

	memset(padding, 'x', sizeof(padding));
	make_pair(pair);
	end.channel = channel_new(pair[0], &handler, &end);
	for (int i = 0; i < 70; i++)
		stream_write(channel_stream(end.channel), SPAN(padding, sizeof(padding)));
	run_until(end.closed.code == ENOBUFS);
	close(pair[1]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(descriptors_stay_with_their_messages),
		cmocka_unit_test(each_call_ends_once),
		cmocka_unit_test(bad_frames_close_the_channel),
		cmocka_unit_test(a_peer_that_never_reads_is_dropped),
	};

	return cmocka_run_group_tests(tests, NULL, settle);
}
