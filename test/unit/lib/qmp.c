#include "lib/qmp.h"

#include "lib/loop.h"
#include "lib/text.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>

#include <cmocka.h>

static struct seen {
	char log[256];
	bool done;
} seen;

static void note(const char *text)
{
	size_t len = strlen(seen.log);

	text_print(seen.log + len, sizeof(seen.log) - len, "%s;", text);
}

static void on_event(UNUSED void *ctx, const char *name, UNUSED const json_t *data)
{
	note(name);
}

static void on_closed(UNUSED void *ctx, const struct error *why)
{
	note(why->code == EPROTO ? why->message : "closed");
	seen.done = true;
}

static void on_reply(void *command, const struct error *failure)
{
	note(failure ? failure->message : command);
}

/* What comes of two commands, to which QEMU says this and hangs up. */
static const char *outcome(const char *said)
{
	static const struct qmp_handler handler = { .event = on_event, .closed = on_closed };
	static const char greeting[] =
		"{\"QMP\": {}}\r\n{\"return\": {}, \"id\": \"qmp_capabilities\"}\r\n";
	struct qmp *qmp;
	int pair[2];

	seen = (struct seen){ 0 };
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
	qmp = qmp_new(pair[0], &handler, NULL);
	qmp_call(qmp, "stop", json_object(), -1, on_reply, "stop");
	qmp_call(qmp, "cont", json_object(), -1, on_reply, "cont");
	assert_true(dprintf(pair[1], "%s%s", greeting, said) > 0);
	shutdown(pair[1], SHUT_WR);
	loop_run_until(&seen.done);
	qmp_free(qmp);
	close(pair[1]);
	loop_settle();
	return seen.log;
}

static void answers_come_in_order_with_events_between(UNUSED void **state)
{
	assert_string_equal(outcome("{\"event\": \"STOP\"}\r\n"
				    "{\"return\": {}, \"id\": \"stop\"}\r\n"
				    "{\"error\": {\"desc\": \"no\"}, \"id\": \"cont\"}\r\n"),
			    "STOP;stop;QEMU refused cont: no;closed;");
}

static void an_error_without_an_id_does_not_shift_the_answers(UNUSED void **state)
{
	assert_string_equal(outcome("{\"error\": {\"desc\": \"JSON parse error\"}}\r\n"
				    "{\"return\": {}, \"id\": \"cont\"}\r\n"),
			    "QEMU could not read a command: JSON parse error;");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(answers_come_in_order_with_events_between),
		cmocka_unit_test(an_error_without_an_id_does_not_shift_the_answers),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
