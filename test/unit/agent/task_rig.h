/* Runs a task as a worker does, in a child, with the test as the agent. */
#pragma once

#include "agent/session/task.h"
#include "lib/text.h"
#include "test/unit/agent/scratch.h"

#include <signal.h>
#include <sys/wait.h>

#define NOBODY 65534

struct rig {
	pid_t pid;
	int input, output;
	struct buf unread, data;
	json_t *messages; /* of the latest answer */
};

static struct rig rig;
/* The container's user, which has these capabilities whoever it is, as under containerd. */
static uid_t rig_uid;

static inline _Noreturn void rig_work(task_fn *task, json_t *fields)
{
	static char *names[] = { "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER" };
	Grpc__LinuxCapabilities sets = GRPC__LINUX_CAPABILITIES__INIT;
	Grpc__Process exec = GRPC__PROCESS__INIT;
	Grpc__User user = GRPC__USER__INIT;

	sets.bounding = sets.permitted = sets.effective = names;
	sets.n_bounding = sets.n_permitted = sets.n_effective = ARRAY_SIZE(names);
	user.uid = user.gid = rig_uid;
	exec.user = &user;
	exec.capabilities = &sets;
	exec.cwd = scratch_path;
	task_run(&(struct request){ .exec = &exec, .fields = fields }, false, task, NULL);
	_exit(0);
}

static inline void rig_stop(void)
{
	if (rig.pid) {
		kill(rig.pid, SIGTERM);
		close_fd(&rig.input);
		waitpid(rig.pid, NULL, 0);
		close_fd(&rig.output);
	}
	buf_done(&rig.unread);
	buf_done(&rig.data);
	json_decref(rig.messages);
	rig = (struct rig){ 0 };
}

/* The fields are JSON with single quotes. */
static inline void rig_start(task_fn *task, const char *fields)
{
	auto_free char *text = strdup(fields);
	auto_json json_t *request = NULL;
	int in[2], out[2];

	for (char *c = text; (c = strchr(c, '\'')); c++)
		*c = '"';
	request = json_loads(text, 0, NULL);
	assert_non_null(request);
	rig_stop();
	assert_int_equal(pipe(in) | pipe(out), 0);
	rig = (struct rig){ .pid = fork(), .input = in[1], .output = out[0] };
	if (rig.pid == 0) {
		dup2(in[0], STDIN_FILENO);
		dup2(out[1], STDOUT_FILENO);
		close_range(STDERR_FILENO + 1, ~0U, 0);
		rig_work(task, request);
	}
	close(in[0]);
	close(out[1]);
}

/* Reads one answer, and returns the code of its failure, or 0. */
static inline int rig_await(void)
{
	json_t *last;

	json_decref(rig.messages);
	rig.messages = json_array();
	for (;;) {
		auto_frame struct session_frame frame = { 0 };
		ssize_t len = session_decode(buf_span(&rig.unread), &frame, NULL), n;

		assert_true(len >= 0);
		buf_consume(&rig.unread, len);
		if (len == 0) {
			n = read(rig.output, buf_reserve(&rig.unread, 1 << 16), 1 << 16);
			assert_true(n > 0);
			buf_commit(&rig.unread, n);
		} else if (frame.kind == SESSION_ERRORS) {
			break;
		} else if (frame.message) {
			json_array_append(rig.messages, frame.message);
		} else {
			buf_append(&rig.data, frame.bytes);
		}
	}
	last = json_array_get(rig.messages, json_array_size(rig.messages) - 1);
	return text_equal(json_text(last, "type"), "done") ? 0 : -session_failure(last, NULL);
}

static inline int rig_feed(task_fn *task, const char *fields, struct span input)
{
	rig_start(task, fields);
	fs_write_all(rig.input, input);
	close_fd(&rig.input);
	return rig_await();
}

static inline int rig_run(task_fn *task, const char *fields)
{
	return rig_feed(task, fields, SPAN(NULL, 0));
}

static inline json_t *rig_message(size_t index)
{
	return json_array_get(rig.messages, index);
}

static inline int rig_enter(void **state)
{
	signal(SIGPIPE, SIG_IGN);
	rig_uid = 0;
	return scratch_enter(state) ?: chmod(".", 0755);
}

static inline int rig_leave(void **state)
{
	rig_stop();
	return scratch_leave(state);
}

#define rig_test(test) cmocka_unit_test_setup_teardown(test, rig_enter, rig_leave)

static inline size_t count_names(const char *path)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, path);
	size_t n = 0;

	while (fs_next(dir))
		n++;
	return n;
}
