/* The task service, between a containerd that notes its events and an agent that agrees to all. */
#include "shim/task.h"

#include "lib/fs.h"
#include "lib/listener.h"
#include "lib/text.h"
#include "test/unit/peer.h"

#include <utlist.h>

static struct fixture {
	struct tasks tasks;
	struct ttrpc *ports[2], *server, *containerd;
	bool started, answered;
	struct error failure;
} f;

static struct {
	char directory[32], address[64];
	struct listener *listener;
	struct ttrpc *connection;
	struct buf topics;
} events = { .directory = "/tmp/sunaba-test-XXXXXX" };

static int on_forward(UNUSED void *ctx, struct ttrpc_call *call, const void *message,
		      UNUSED struct error *err)
{
	const Events__ForwardRequest *request = message;

	buf_printf(&events.topics, "%s ", request->envelope->topic);
	ttrpc_reply(call, NULL);
	return 0;
}

static void on_connection(UNUSED void *ctx, int fd)
{
	static const struct ttrpc_method methods[] = { { "Forward", on_forward }, { 0 } };
	static const struct ttrpc_service services[] = { { &events__events__descriptor, methods },
							 { 0 } };

	events.connection = ttrpc_serve(fd, services, NULL, NULL);
}

static int listen_for_events(UNUSED void **state)
{
	int fd;

	assert_non_null(mkdtemp(events.directory));
	text_print(events.address, sizeof(events.address), "%s/ttrpc", events.directory);
	assert_int_equal(unix_listen(events.address, &fd, NULL), 0);
	events.listener = listener_new(fd, on_connection, NULL);
	return events_init(events.address, "default", NULL);
}

static int stop_listening(void **state)
{
	ttrpc_free(events.connection);
	listener_free(events.listener);
	fs_remove_tree(AT_FDCWD, events.directory, NULL);
	return settle(state);
}

static void set_flag(void *flag)
{
	*(bool *)flag = true;
}

static void await_events(void)
{
	bool delivered = false;

	events_after(set_flag, &delivered);
	run_until(delivered);
}

static int start_container(UNUSED void *ctx, struct ttrpc_call *call, UNUSED const void *request,
			   UNUSED struct error *err)
{
	f.started = true;
	ttrpc_reply(call, NULL);
	return 0;
}

static int set_up(UNUSED void **state)
{
	static const struct ttrpc_method methods[] = { { "StartContainer", start_container },
						       { 0 } };
	static const struct ttrpc_service agent[] = { { &grpc__agent_service__descriptor, methods },
						      { 0 } };
	int control[2], bulk[2], task[2];

	f = (struct fixture){ .tasks.pod = { .id = "p", .name = "default@p" } };
	make_pair(control);
	make_pair(bulk);
	make_pair(task);
	f.ports[0] = ttrpc_serve(control[1], agent, NULL, NULL);
	f.ports[1] = ttrpc_serve(bulk[1], agent, NULL, NULL);
	f.server = ttrpc_serve(task[1], task_services, NULL, &f.tasks);
	f.containerd = ttrpc_connect(task[0], 4096, NULL, NULL);
	return guest_new(control[0], bulk[0], NULL, NULL, &f.tasks.pod.guest, NULL);
}

static int tear_down(void **state)
{
	if (f.tasks.containers)
		container_free(f.tasks.containers);
	await_events();
	buf_done(&events.topics);
	guest_free(f.tasks.pod.guest);
	ttrpc_free(f.ports[0]);
	ttrpc_free(f.ports[1]);
	ttrpc_free(f.server);
	ttrpc_free(f.containerd);
	return settle(state);
}

static struct process *new_process(enum process_kind kind, const char *id, char *output)
{
	struct process *process;

	assert_int_equal(process_new(&f.tasks.pod, kind, "c", id,
				     &(struct fifo_paths){ "", output, "", false }, &process, NULL),
			 0);
	return process;
}

static struct container *add_container(char *output)
{
	struct container *container = calloc(1, sizeof(*container));

	container->list = &f.tasks.containers;
	container->first = new_process(PROCESS_FIRST, "c", output);
	DL_APPEND(f.tasks.containers, container);
	return container;
}

static void on_answer(UNUSED void *ctx, UNUSED const void *response, const struct error *failure)
{
	f.failure = failure ? *failure : (struct error){ 0 };
	f.answered = true;
}

static void ask(const char *method)
{
	Task__ProcessRequest request = TASK__PROCESS_REQUEST__INIT;

	request.id = "c";
	assert_int_equal(ttrpc_call(f.containerd, &task__task__descriptor, method, &request, 0,
				    on_answer, NULL, NULL),
			 0);
}

static void no_event_follows_a_deletion(UNUSED void **state)
{
	struct container *container = add_container("");
	struct process *exec = new_process(PROCESS_EXEC, "e", "");

	exec->status = TASK__STATUS__RUNNING;
	DL_APPEND(container->execs, exec);
	process_end(container->first, 0);
	ask("Delete");
	run_until(f.answered);
	await_events();
	assert_true(span_equal(buf_span(&events.topics), span_from("/tasks/exit /tasks/delete ")));
}

static void a_start_waits_for_its_logger(UNUSED void **state)
{
	auto_free char *cue = text_format("%s/cue", events.directory);
	auto_free char *uri = text_format("binary-v2:///bin/sh?-c=read+a+<%s;echo+>%%265", cue);
	auto_close int fd = -1;

	assert_int_equal(mkfifo(cue, 0600), 0);
	fd = open(cue, O_RDWR | O_CLOEXEC);
	add_container(uri);
	ask("Start");
	run_a_while();
	assert_false(f.started);
	assert_int_equal(fs_write_all(fd, span_from("\n")), 0);
	run_until(f.answered);
	assert_true(f.started);
	assert_int_equal(f.failure.code, 0);
}

static void a_start_fails_with_its_logger(UNUSED void **state)
{
	add_container("binary-v2:///bin/true");
	ask("Start");
	run_until(f.answered);
	assert_false(f.started);
	assert_non_null(strstr(f.failure.message, "did not say that it is ready"));
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
	const struct CMUnitTest tests[] = {
		TEST(a_start_waits_for_its_logger),
		TEST(a_start_fails_with_its_logger),
		TEST(no_event_follows_a_deletion),
	};

	return cmocka_run_group_tests(tests, listen_for_events, stop_listening);
}
