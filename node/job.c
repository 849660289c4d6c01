#include "node/job.h"

#include "lib/fs.h"
#include "lib/loop.h"
#include "lib/tail.h"
#include "lib/text.h"

#include <signal.h>

#include <stdio.h>

#define TOOL_MEMORY (4ULL << 30)
#define DEADLINE_MS (30 * 60 * 1000)

struct job {
	struct child *process;
	struct tail *output;
	struct timer *deadline;
	job_done_fn *fn;
	void *ctx;
};

static void job_free(struct job *job)
{
	child_free(job->process);
	tail_free(job->output);
	timer_free(job->deadline);
	free(job);
}
DEFINE_CLEANUP(struct job *, job_free)

static void on_exited(void *ctx, int status)
{
	struct job *job = ctx;
	const char *said = tail_text(job->output);
	job_done_fn *fn = job->fn;
	struct error failure;

	if (!timer_running(job->deadline))
		error_msg(&failure, ETIMEDOUT, "not done after %d minutes", DEADLINE_MS / 60000);
	else if (*said && status < 128)
		error_msg(&failure, EIO, "%s", said);
	else
		error_msg(&failure, EIO, "ended with status %d", status);
	ctx = job->ctx;
	job_free(job);
	fn(ctx, status == 0 ? NULL : &failure);
}

void job_kill(struct job *job)
{
	child_kill(job->process, SIGKILL);
}

static void on_deadline(void *ctx)
{
	job_kill(ctx);
}

/* Adds the descriptors and the callback to spec. */
static int supervise(struct child_spec spec, int fd, job_done_fn *fn, void *ctx, struct job **ret,
		     struct error *err)
{
	auto_with(job_free) struct job *job = calloc(1, sizeof(*job));
	auto_close int output = -1;
	int r;

	if (!job)
		return error_oom(err);
	job->fn = fn;
	job->ctx = ctx;
	job->deadline = timer_new(on_deadline, job);
	r = job->deadline ? tail_new(&job->output, &output, err) : error_oom(err);
	if (r < 0)
		return r;
	spec.fds = (const int[]){ -1, output, output, [JOB_FD] = fd };
	spec.n_fds = JOB_FD + (fd >= 0);
	spec.exited = on_exited;
	spec.ctx = job;
	r = child_spawn(&spec, &job->process, err);
	if (r < 0)
		return r;
	timer_start(job->deadline, DEADLINE_MS);
	*ret = take_ptr(&job);
	return 0;
}

int job_exec(void *argv, struct error *err)
{
	execv("/proc/self/exe", argv);
	return error_set(err, errno, "start a job");
}

int job_start(const char *kind, const json_t *input, int fd, job_done_fn *fn, void *ctx,
	      struct job **ret, struct error *err)
{
	auto_free char *text = json_dumps(input, JSON_COMPACT);
	const char *argv[] = { "sunaba-node", "job", kind, text, NULL };

	if (!text)
		return error_oom(err);
	return supervise((struct child_spec){ .exec = job_exec, .arg = argv }, fd, fn, ctx, ret,
			 err);
}

struct errand {
	job_fn *run;
	void *arg;
};

static int run_errand(void *arg, struct error *err)
{
	const struct errand *errand = arg;

	/* As an exec would, which is what child_spawn() waits for. */
	close_range(JOB_FD + 1, ~0U, 0);
	if (errand->run(errand->arg, err) == 0)
		_exit(EXIT_SUCCESS);
	dprintf(STDERR_FILENO, "%s\n", err->message);
	_exit(EXIT_FAILURE);
}

int job_fork(job_fn *run, void *arg, int fd, job_done_fn *fn, void *ctx, struct job **ret,
	     struct error *err)
{
	return supervise(
		(struct child_spec){ .exec = run_errand, .arg = &(struct errand){ run, arg } }, fd,
		fn, ctx, ret, err);
}

static void *allocate_or_end(size_t size)
{
	void *memory = malloc(size);

	if (!memory) {
		fputs("out of memory\n", stderr);
		_exit(EXIT_FAILURE);
	}
	return memory;
}

void job_end_without_memory(void)
{
	json_set_alloc_funcs(allocate_or_end, free);
}

int job_enter_cgroup(const json_t *input, struct error *err)
{
	struct cgroup cgroup = { json_text(input, "cgroupMount"), BUILDERS_CGROUP };

	return cgroup.mount ? cgroup_enter(&cgroup, err) : error_msg(err, EINVAL, "no cgroupMount");
}

uid_t job_uid(void)
{
	return JAIL_BUILDER_UIDS + getpid();
}

struct outcome {
	bool done;
	struct error failure;
};

static void on_tool_done(void *ctx, const struct error *failure)
{
	struct outcome *outcome = ctx;

	outcome->done = true;
	if (failure)
		outcome->failure = *failure;
}

int job_run_tool(struct jail *jail, struct error *err)
{
	struct child_spec spec = { .exec = jail_exec,
				   .arg = jail,
				   .clone_flags = JAIL_CLONE_FLAGS };
	struct outcome outcome = { 0 };
	struct job *tool;
	int r;

	jail->max_memory = TOOL_MEMORY;
	jail->oom_score = JAIL_BUILDER_OOM_SCORE;
	r = supervise(spec, -1, on_tool_done, &outcome, &tool, err);
	if (r < 0)
		return r;
	loop_run_until(&outcome.done);
	if (outcome.failure.code)
		return error_msg(err, outcome.failure.code, "%s: %s", basename(jail->argv[0]),
				 outcome.failure.message);
	return 0;
}

int job_create_file(const char *directory, const char *name, off_t size, char **ret_path,
		    struct error *err)
{
	auto_free char *path = text_format("%s/%s", directory, name);
	auto_close int fd = -1;

	if (!path)
		return error_oom(err);
	fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0 || ftruncate(fd, size) < 0)
		return error_set(err, errno, "create %s", path);
	*ret_path = take_ptr(&path);
	return 0;
}

int job_seal_file(const char *path, struct error *err)
{
	if (chown(path, 0, 0) < 0 || chmod(path, 0444) < 0)
		return error_set(err, errno, "seal %s", path);
	return 0;
}
