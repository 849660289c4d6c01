#include "agent/session/worker.h"

#include "agent/container.h"
#include "agent/session/heap.h"
#include "agent/session/splitter.h"
#include "agent/session/watch.h"
#include "lib/clock.h"
#include "lib/loop.h"
#include "lib/text.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/pidfd.h>
#include <sys/random.h>
#include <utlist.h>

#define MAX_WATCHERS 32
/* A watcher that has not been asked for this long gives way, if there is no room for another. */
#define ABANDONED_MS (10 * 60 * 1000)
#define NAME_BYTES 8

struct worker {
	const struct container *container;
	struct client *client; /* only a watcher can be without */
	int pidfd, input_fd, output_fd;
	struct watch *input, *output;
	size_t written; /* of the frame that is being offered */
	struct splitter frames;
	bool readable;

	char name[2 * NAME_BYTES + 1];
	bool stays; /* it is a watcher, whose name a client has been told */
	bool answering;
	int64_t asked_ms;
	struct worker *prev, *next;
};

static struct worker *workers;

static void stop(const struct worker *worker)
{
	pidfd_send_signal(worker->pidfd, SIGTERM, NULL, 0);
}

static void close_input(struct worker *worker)
{
	watch_free(take_ptr(&worker->input));
	close_fd(&worker->input_fd);
}

static void worker_free(struct worker *worker)
{
	/* First, so that it cannot take the pipe's end for that of the client's data. */
	stop(worker);
	close_input(worker);
	watch_free(worker->output);
	close_fd(&worker->output_fd);
	close_fd(&worker->pidfd);
	splitter_done(&worker->frames);
	DL_DELETE(workers, worker);
	free(worker);
}
DEFINE_CLEANUP(struct worker *, worker_free)

void workers_stop(const struct container *container)
{
	const struct worker *worker;

	DL_FOREACH(workers, worker)
		if (worker->container == container)
			stop(worker);
}

void workers_forget(const struct container *container)
{
	struct worker *worker, *next;

	DL_FOREACH_SAFE(workers, worker, next)
		if (worker->container == container)
			worker_free(worker);
}

/* ---- The relay ---- */

static void on_writable(void *ctx, UNUSED unsigned events)
{
	struct worker *worker = ctx;

	watch_set(worker->input, 0);
	client_wake(worker->client);
}

static int take(void *ctx, const struct session_frame *frame, UNUSED struct error *err)
{
	struct worker *worker = ctx;
	struct span rest = frame->bytes;
	ssize_t n;

	if (frame->kind != SESSION_DATA || !worker->input || *worker->name)
		return 1;
	span_take(&rest, worker->written, NULL);
	n = rest.len > 0 ? write(worker->input_fd, rest.ptr, rest.len) : 0;
	if (rest.len == 0 || (n < 0 && errno != EAGAIN)) {
		close_input(worker);
	} else if (n < (ssize_t)rest.len) {
		worker->written += MAX(n, 0);
		watch_set(worker->input, WATCH_WRITE);
		return 0;
	}
	worker->written = 0;
	return 1;
}

static void on_readable(void *ctx, UNUSED unsigned events)
{
	struct worker *worker = ctx;

	worker->readable = true;
	client_wake(worker->client);
}

/* The client gets only whole frames, so that `failed` can follow if the worker is killed. */
static int relay(struct worker *worker, struct span chunk, struct error *err)
{
	struct piece piece;
	int r;

	while ((r = splitter_peek(&worker->frames, &chunk, &piece, err)) > 0) {
		if (piece.kind == SESSION_MESSAGE) {
			client_relay(worker->client, piece.bytes);
		} else if (piece.kind == SESSION_DATA) {
			client_send(worker->client, SESSION_DATA, piece.bytes);
		} else {
			worker->answering = false;
			worker->stays =
				piece.bytes.len == 1 && piece.bytes.ptr[0] == TASK_MORE_ANSWERS;
			client_end(worker->client);
		}
		splitter_drop(&worker->frames, &chunk);
	}
	return r == 0 && worker->frames.gathered.len > heap_allow(SIZE_MAX) ? heap_check(err) : r;
}

static int advance(void *ctx, struct error *err)
{
	static uint8_t chunk[SESSION_MAX_DATA];
	struct worker *worker = ctx;
	size_t room = client_room(worker->client);
	ssize_t n;
	int r;

	watch_set(worker->output, room > 0 ? WATCH_READ : 0);
	if (room == 0 || !worker->readable)
		return 0;
	worker->readable = false;
	n = read(worker->output_fd, chunk, MIN(room, sizeof(chunk)));
	if (n < 0 && errno == EAGAIN)
		return 0;
	if (n > 0)
		r = relay(worker, SPAN(chunk, n), err);
	else
		r = error_msg(
			err, ECANCELED,
			"the operation was killed: the container stopped, or ran out of memory");
	worker->stays &= r == 0;
	return r;
}

static void release(void *ctx)
{
	struct worker *worker = ctx;

	if (!worker->stays) {
		worker_free(worker);
		return;
	}
	worker->client = NULL;
	worker->asked_ms = clock_monotonic_ms();
	watch_set(worker->output, 0);
}

static void lend(struct worker *worker, struct client *client)
{
	static const struct operation operation = { take, advance, release };

	worker->client = client;
	worker->answering = true;
	client_continue(client, &operation, worker);
}

/* ---- Starting ---- */

struct job {
	const struct request *request;
	task_fn *task;
	bool all_devices;
};

static void work(void *ctx, const struct error *failure)
{
	const struct job *job = ctx;

	task_run(job->request, job->all_devices, job->task, failure);
}

static int open_pipe(int *ret_reader, int *ret_writer, struct error *err)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_set(err, errno, "create a pipe");
	*ret_reader = ends[0];
	*ret_writer = ends[1];
	return 0;
}

static int start(struct client *client, const struct request *request, task_fn *task,
		 const char *name, struct error *err)
{
	auto_with(worker_free) struct worker *worker = malloc(sizeof(*worker));
	auto_close int cgroup = -1, its_input = -1, its_output = -1;
	struct job job = { .request = request, .task = task };
	struct launch launch;
	int r;

	if (!worker)
		return error_oom(err);
	*worker =
		(struct worker){ request->container, .pidfd = -1, .input_fd = -1, .output_fd = -1 };
	text_print(worker->name, sizeof(worker->name), "%s", name);
	DL_APPEND(workers, worker);
	if ((r = heap_check(err)) < 0 || (r = open_pipe(&its_input, &worker->input_fd, err)) < 0 ||
	    (r = open_pipe(&worker->output_fd, &its_output, err)) < 0 ||
	    (r = container_prepare_launch(request->container, &launch, &cgroup, err)) < 0)
		return r;
	worker->input = watch_new(worker->input_fd, on_writable, worker);
	worker->output = watch_new(worker->output_fd, on_readable, worker);
	if (!worker->input || !worker->output)
		return error_oom(err);
	job.all_devices = launch.all_devices;
	launch.process = request->exec;
	launch.ctx = &job;
	r = launch_worker(&launch, (int[]){ its_input, its_output }, work, &worker->pidfd, err);
	if (r == 0)
		lend(take_ptr(&worker), client);
	return r;
}

int worker_run(struct client *client, const struct request *request, task_fn *task,
	       struct error *err)
{
	return start(client, request, task, "", err);
}

/* ---- Watchers ---- */

static int make_room_for_watcher(struct error *err)
{
	struct worker *worker, *stalest = NULL;
	size_t n = 0;

	DL_FOREACH(workers, worker) {
		n += *worker->name != '\0';
		if (!worker->client && (!stalest || worker->asked_ms < stalest->asked_ms))
			stalest = worker;
	}
	if (n < MAX_WATCHERS)
		return 0;
	if (!stalest || clock_monotonic_ms() - stalest->asked_ms < ABANDONED_MS)
		return error_msg(err, EAGAIN, "the sandbox has %d watchers already", MAX_WATCHERS);
	worker_free(stalest);
	return 0;
}

int watcher_start(struct client *client, const struct request *request, struct error *err)
{
	char name[2 * NAME_BYTES + 1];
	uint8_t random[NAME_BYTES];

	if (getrandom(random, sizeof(random), GRND_INSECURE) < 0)
		return error_set(err, errno, "name the watcher");
	text_hex(name, SPAN(random, sizeof(random)));
	if (json_object_set_new(request->fields, "watcher", json_string(name)) < 0)
		return error_oom(err);
	return make_room_for_watcher(err) ?: start(client, request, watch_collect, name, err);
}

static int find_watcher(const struct request *request, struct worker **ret, struct error *err)
{
	const char *name = json_text(request->fields, "watcher") ?: "";
	struct worker *worker;

	DL_FOREACH(workers, worker)
		if (worker->stays && worker->container == request->container &&
		    text_equal(worker->name, name)) {
			*ret = worker;
			return 0;
		}
	return error_msg(err, ENOENT, "there is no watcher \"%.64s\"", name);
}

int watcher_events(struct client *client, const struct request *request, struct error *err)
{
	struct worker *worker;
	int r = find_watcher(request, &worker, err);

	if (r != 0)
		return r;
	if (worker->client)
		return error_msg(err, EBUSY, "another session is reading the watcher's events");
	/* A client that went early has left the rest of its answer for this one. */
	if (!worker->answering && write(worker->input_fd, "", 1) < 0)
		stop(worker);
	lend(worker, client);
	return 0;
}

int watcher_stop(struct client *client, const struct request *request, struct error *err)
{
	static const struct error stopped = { ENOENT, "the watcher was stopped" };
	struct worker *worker;
	int r = find_watcher(request, &worker, err);

	if (r != 0)
		return r;
	worker->stays = false;
	if (worker->client)
		client_fail(worker->client, &stopped);
	else
		worker_free(worker);
	client_done(client, json_object());
	return 0;
}
