#include "node/snapshot/task.h"

#include "lib/fs.h"
#include "node/job.h"
#include "node/snapshot/settings.h"

#include <sys/mman.h>

struct task {
	struct job *job;
	int fd;
	task_done_fn *fn;
	void *ctx;
};

static int put(int fd, const json_t *value, struct error *err)
{
	auto_free char *text = json_dumps(value, JSON_COMPACT);
	int r;

	if (!text)
		return error_oom(err);
	r = ftruncate(fd, 0) < 0 || lseek(fd, 0, SEEK_SET) < 0 ? negative_errno(errno)
							       : fs_write_all(fd, span_from(text));
	return r < 0 ? error_set(err, r, "write a job's message") : 0;
}

static json_t *get(int fd)
{
	struct stat st;
	json_t *value;
	void *text;

	if (fstat(fd, &st) < 0)
		return NULL;
	text = mmap(NULL, st.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (text == MAP_FAILED)
		return NULL;
	value = json_loadb(text, st.st_size, 0, NULL);
	munmap(text, st.st_size);
	return value;
}

static void on_done(void *ctx, const struct error *failure)
{
	auto_free struct task *task = ctx;
	auto_json json_t *outcome = get(task->fd);
	json_t *result = json_at(outcome, "result");
	struct error why;

	close_fd(&task->fd);
	if (json_text(outcome, "error"))
		error_msg(&why, (int)json_int(outcome, "code"), "%s", json_text(outcome, "error"));
	else if (!result)
		error_msg(&why, failure && failure->code == ETIMEDOUT ? TASK_UNFINISHED : TASK_DIED,
			  "the node's job was cut short: %s",
			  failure ? failure->message : "it left no result");
	task->fn(task->ctx, result, result ? NULL : &why);
}

static void task_free(struct task *task)
{
	close_fd(&task->fd);
	free(task);
}
DEFINE_CLEANUP(struct task *, task_free)

static struct task *task_new(task_done_fn *fn, void *ctx)
{
	struct task *task = malloc(sizeof(*task));

	if (task)
		*task = (struct task){ .fd = -1, .fn = fn, .ctx = ctx };
	return task;
}

static int put_input(struct task *task, json_t *input, struct error *err)
{
	auto_json json_t *message =
		json_pack("{sO so}", "input", input, "settings", settings_pack());

	task->fd = memfd_create("task", MFD_CLOEXEC);
	if (task->fd < 0)
		return error_set(err, errno, "create a job's message");
	return put(task->fd, message, err);
}

int task_start(const char *kind, json_t *input, task_done_fn *fn, void *ctx, struct task **ret,
	       struct error *err)
{
	auto_json json_t *owned = input, *label = json_pack("{ss*}", "id", json_text(input, "id"));
	auto_with(task_free) struct task *task = task_new(fn, ctx);
	int r;

	if (!task)
		return error_oom(err);
	if ((r = put_input(task, owned, err)) < 0 ||
	    (r = job_start(kind, label, task->fd, on_done, task, &task->job, err)) < 0)
		return r;
	*ret = take_ptr(&task);
	return 0;
}

static int run_forked(void *run, struct error *err)
{
	return task_main(*(task_fn **)run, err);
}

int task_fork(task_fn *run, json_t *input, task_done_fn *fn, void *ctx, struct task **ret,
	      struct error *err)
{
	auto_with(task_free) struct task *task = task_new(fn, ctx);
	auto_json json_t *owned = input;
	int r;

	if (!task)
		return error_oom(err);
	if ((r = put_input(task, owned, err)) < 0 ||
	    (r = job_fork(run_forked, &run, task->fd, on_done, task, &task->job, err)) < 0)
		return r;
	*ret = take_ptr(&task);
	return 0;
}

void task_kill(struct task *task)
{
	job_kill(task->job);
}

int task_main(task_fn *fn, struct error *err)
{
	auto_json json_t *message = NULL, *result = NULL, *outcome = NULL;
	struct error why;
	int r;

	job_end_without_memory();
	message = get(JOB_FD);
	result = json_object();
	r = settings_unpack(json_at(message, "settings"), err);
	if (r < 0)
		return r;
	r = fn(json_at(message, "input"), result, &why);
	if (r < 0)
		outcome = json_pack("{si so}", "code", -r, "error",
				    json_escaped(span_from(why.message)));
	else
		outcome = json_pack("{sO}", "result", result);
	return put(JOB_FD, outcome, err);
}

int task_enter_cgroup(struct error *err)
{
	auto_json json_t *settings = settings_pack();

	return snapshot_settings.cgroup_mount ? job_enter_cgroup(settings, err) : 0;
}
