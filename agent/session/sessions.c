#include "agent/session/sessions.h"

#include "agent/session/command.h"
#include "agent/session/environment.h"
#include "agent/session/files.h"
#include "agent/session/follow.h"
#include "agent/session/heap.h"
#include "agent/session/unpack.h"
#include "agent/session/usage.h"
#include "agent/session/watch.h"
#include "agent/session/worker.h"
#include "lib/text.h"

static const struct {
	const char *type;
	request_fn *begin; /* in the agent */
	task_fn *task;	   /* or in a worker */
} operations[] = {
	{ "start", .begin = follow_start },
	{ "attach", .begin = follow_attach },
	{ "commands", .begin = follow_list },
	{ "input", .begin = follow_input },
	{ "signal", .begin = follow_signal },
	{ "resize", .begin = follow_resize },
	{ "environment", .begin = environment_set },
	{ "stat", .task = files_stat },
	{ "list", .task = files_list },
	{ "read", .task = files_read },
	{ "write", .task = files_write },
	{ "mkdir", .task = files_mkdir },
	{ "move", .task = files_move },
	{ "remove", .task = files_remove },
	{ "pack", .task = files_pack },
	{ "unpack", .task = unpack_archive },
	{ "watch", .task = watch_stream },
	{ "watcher-start", .begin = watcher_start },
	{ "watcher-events", .begin = watcher_events },
	{ "watcher-stop", .begin = watcher_stop },
	{ "usage", .begin = usage_measure },
};

static int dispatch(struct client *client, const struct request *request, struct error *err)
{
	const char *type = json_text(request->fields, "type");

	if (json_int(request->fields, "version") != SESSION_VERSION)
		return error_msg(err, ENOSYS, "this sandbox speaks only version %d of sessions",
				 SESSION_VERSION);
	for (size_t i = 0; i < ARRAY_SIZE(operations); i++) {
		if (!text_equal(operations[i].type, type))
			continue;
		if (operations[i].task)
			return worker_run(client, request, operations[i].task, err);
		return operations[i].begin(client, request, err);
	}
	return error_msg(err, ENOSYS, "this sandbox does not know the operation \"%.64s\"", type);
}

void sessions_setup(void)
{
	heap_setup();
}

bool sessions_serve(const Grpc__Process *exec)
{
	return exec && exec->user && exec->n_args > 0 && text_equal(exec->args[0], SESSION_COMMAND);
}

int sessions_open(struct container *container, const char *exec_id, const Grpc__Process *exec,
		  struct ttrpc_call *call, struct error *err)
{
	int r;

	if (exec->terminal)
		return error_msg(err, ENOEXEC, "a terminal would garble a session: leave out -t");
	if (exec->nullstdin)
		return error_msg(err, ENOEXEC, "a session needs standard input: add -i");
	r = client_open(container, exec_id, exec, dispatch, err);
	if (r == 0)
		ttrpc_reply(call, NULL);
	return r;
}

void sessions_note_exit(pid_t pid, int wait_status)
{
	commands_note_exit(pid, wait_status);
}

/* Commands end with the container's other processes. Workers are outside its pid namespace. */
void sessions_note_stop(const struct container *container)
{
	workers_stop(container);
}

void sessions_forget(const struct container *container)
{
	commands_forget(container);
	workers_forget(container);
	environment_forget(container);
}
