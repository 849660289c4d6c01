#include "agent/session/task.h"

#include "agent/privileges.h"
#include "lib/fs.h"

#include <signal.h>

#define BATCH_SIZE (32 << 10)

static struct buf output;

static int flush(void)
{
	int r = fs_write_all(STDOUT_FILENO, buf_span(&output));

	buf_consume(&output, output.len);
	return r;
}

static int flush_batch(void)
{
	return output.len < BATCH_SIZE ? 0 : flush();
}

int task_say(const char *type, json_t *fields, struct error *err)
{
	int r = session_append_message(&output, type, fields) ?: flush_batch();

	return r < 0 ? error_set(err, r, "send the answer") : 0;
}

int task_send(struct span bytes)
{
	return bytes.len == 0 ? 0 : session_append_data(&output, SESSION_DATA, bytes) ?: flush_batch();
}

int task_relay(struct span frames)
{
	return flush() ?: fs_write_all(STDOUT_FILENO, frames);
}

static int end_answer(uint8_t mark)
{
	return session_append_data(&output, SESSION_ERRORS, SPAN(&mark, 1)) ?: flush();
}

int task_answer(json_t *fields, struct error *err)
{
	int r = session_append_message(&output, "done", fields) ?: end_answer(TASK_MORE_ANSWERS);

	return r < 0 ? error_set(err, r, "send the answer") : 0;
}

int task_path(const struct task *task, const char *key, char **ret, struct error *err)
{
	const char *path = json_text(task->fields, key);

	if (!path)
		return error_msg(err, EINVAL, "%s must be a string", key);
	return account_resolve(&task->account, task->cwd, path, ret, err);
}

int task_make_parents(const char *path, struct error *err)
{
	auto_free char *parent = strndup(path, strrchr(path, '/') - path + 1);

	return parent ? fs_make_dirs(AT_FDCWD, parent, 0777, err) : error_oom(err);
}

/* No seccomp filter is loaded: those are for the container's programs, and none runs here. */
static int become_user(struct task *task, const Grpc__Process *exec, bool all_devices,
		       struct error *err)
{
	Grpc__Process process = *exec;
	const char *user = NULL;
	int r;

	umask(022);
	signal(SIGXFSZ, SIG_IGN);
	account_load(&task->account);
	if ((r = request_text(task->fields, "user", &user, err)) < 0 ||
	    (r = account_assume(&task->account, user, &process, err)) < 0 ||
	    (r = privileges_set_rlimits(&process, err)) < 0)
		return r;
	return privileges_drop(&process, all_devices, err);
}

void task_run(const struct request *request, bool all_devices, task_fn *fn,
	      const struct error *failure)
{
	static struct task task;
	struct error err;

	task = (struct task){ request->fields, request->exec->cwd, .result = json_object() };
	if (!failure && (become_user(&task, request->exec, all_devices, &err) < 0 ||
			 task_path(&task, "path", &task.path, &err) < 0 || fn(&task, &err) < 0 ||
			 task_say("done", take_ptr(&task.result), &err) < 0))
		failure = &err;
	if (!failure || task_say("failed", session_failure_fields(failure), NULL) == 0)
		end_answer(TASK_LAST_ANSWER);
}
