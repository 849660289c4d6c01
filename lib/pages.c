/*
 * A page of a private mapping becomes anonymous when it is first written, which /proc/PID/pagemap
 * shows. So the memory is the mapped file with those pages on top. The first pass makes that copy.
 * Its result is torn, but it leaves every page of the target allocated and mapped, so that the last
 * pass is one plain copy from memory to memory.
 */
#include "lib/pages.h"

#include "lib/child.h"
#include "lib/fs.h"
#include "lib/loop.h"
#include "lib/text.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/sysinfo.h>
#include <sys/uio.h>

#define PAGE ((size_t)4096)
#define SLICE_PAGES ((size_t)2 * IOV_MAX)
#define MAX_WORKERS 4
#define BOUNCE_SIZE (64 * 1024)

/* Documentation/admin-guide/mm/pagemap.rst */
#define PRESENT (1ULL << 63)
#define SWAPPED (1ULL << 62)
#define OF_FILE (1ULL << 61)

/* ---- In the child ---- */

enum {
	SOURCE,
	TARGET,
	PARENT,
	CHILD_FDS
};

struct copy {
	pid_t pid;
	bool shared;
	size_t size;
	uintptr_t from; /* in the other process */
	uint8_t *to;
	int pagemap;
	atomic_size_t next; /* the first slice that no worker has taken */
};

struct worker {
	struct copy *copy;
	pthread_t thread;
	int result;

	/* The runs of pages in one slice */
	struct iovec ours[SLICE_PAGES / 2], theirs[SLICE_PAGES / 2];
	size_t n_runs, n_bytes;
};

DEFINE_CLEANUP(FILE *, fclose)

static int find_mapping(struct copy *copy, ino_t inode, struct error *err)
{
	auto_with(fclose) FILE *maps = NULL;
	auto_free char *line = NULL;
	char path[64];
	size_t room;

	text_print(path, sizeof(path), "/proc/%d/maps", copy->pid);
	maps = fopen(path, "re");
	/* "START-END PERMISSIONS OFFSET DEVICE INODE PATH" */
	while (maps && getline(&line, &room, maps) > 0) {
		char *fields[6], *rest = line;

		for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
			fields[i] = strtok_r(NULL, " \n", &rest) ?: "";
		if (strtoull(fields[4], NULL, 10) == inode && fields[1][0] == 'r' &&
		    strtoull(fields[2], NULL, 16) == 0 && !text_after(fields[5], "/usr/")) {
			copy->from = strtoull(fields[0], NULL, 16);
			return 0;
		}
	}
	return error_msg(err, ESRCH, "the VMM has not mapped it");
}

/* A store to a mapping can only fault. This way is slower, and gives the cause. */
static int copy_with_care(const struct copy *copy, size_t at, size_t len)
{
	uint8_t bounce[BOUNCE_SIZE];

	while (len > 0) {
		struct iovec ours = { bounce, MIN(len, sizeof(bounce)) };
		struct iovec theirs = { (void *)(copy->from + at), ours.iov_len };
		ssize_t n = process_vm_readv(copy->pid, &ours, 1, &theirs, 1, 0);

		if (n > 0)
			n = pwrite(TARGET, bounce, n, (off_t)at);
		if (n <= 0)
			return negative_errno(errno);
		at += n;
		len -= n;
	}
	return 0;
}

static int copy_runs(struct worker *worker)
{
	const struct copy *copy = worker->copy;
	ssize_t n = process_vm_readv(copy->pid, worker->ours, worker->n_runs, worker->theirs,
				     worker->n_runs, 0);
	int r = 0;

	for (size_t i = 0; r == 0 && n != (ssize_t)worker->n_bytes && i < worker->n_runs; i++)
		r = copy_with_care(copy, (uint8_t *)worker->ours[i].iov_base - copy->to,
				   worker->ours[i].iov_len);
	worker->n_runs = worker->n_bytes = 0;
	return r;
}

/* Runs have gaps between them, so a slice has no more than fit. */
static void add_run(struct worker *worker, size_t at, size_t len)
{
	worker->ours[worker->n_runs] = (struct iovec){ worker->copy->to + at, len };
	worker->theirs[worker->n_runs++] = (struct iovec){ (void *)(worker->copy->from + at), len };
	worker->n_bytes += len;
}

static bool is_written(uint64_t entry)
{
	return entry & (PRESENT | SWAPPED) && !(entry & OF_FILE);
}

static int find_written(struct worker *worker, size_t at, size_t n_pages)
{
	uint64_t entries[SLICE_PAGES];
	size_t len = n_pages * sizeof(*entries), end;
	off_t offset = (off_t)((worker->copy->from + at) / PAGE * sizeof(*entries));

	if (pread(worker->copy->pagemap, entries, len, offset) != (ssize_t)len)
		return -ESRCH;
	for (size_t first = 0; first < n_pages; first = end + 1) {
		for (end = first; end < n_pages && is_written(entries[end]);)
			end++;
		if (end > first)
			add_run(worker, at + first * PAGE, (end - first) * PAGE);
	}
	return 0;
}

/* A shared mapping has no pages of its own. All that the guest ever touched is in the file. */
static int find_data(struct worker *worker, size_t start, size_t n_pages)
{
	off_t at, end = (off_t)start, limit = (off_t)(start + n_pages * PAGE);

	while ((at = lseek(SOURCE, end, SEEK_DATA)) >= 0 && at < limit) {
		end = lseek(SOURCE, at, SEEK_HOLE);
		if (end <= at)
			return -EIO;
		/* A running guest may fill a gap just after it was seen. */
		if (worker->n_runs == ARRAY_SIZE(worker->ours) - 1)
			end = limit;
		add_run(worker, at, MIN(end, limit) - at);
	}
	return at >= 0 || errno == ENXIO ? 0 : negative_errno(errno);
}

static void *work(void *arg)
{
	struct worker *worker = arg;
	struct copy *copy = worker->copy;
	size_t at;

	while (worker->result == 0 &&
	       (at = atomic_fetch_add(&copy->next, 1) * SLICE_PAGES * PAGE) < copy->size)
		worker->result = (copy->shared ? find_data : find_written)(
					 worker, at, MIN(SLICE_PAGES, (copy->size - at) / PAGE))
					 ?: copy_runs(worker);
	return NULL;
}

/* One core cannot use the memory's bandwidth, and a stopped VM leaves its own idle. */
static int run_pass(struct copy *copy)
{
	static struct worker workers[MAX_WORKERS];
	size_t n = 1, wanted = MIN(get_nprocs(), MAX_WORKERS);
	int r;

	copy->next = 0;
	for (size_t i = 0; i < MAX_WORKERS; i++)
		workers[i].copy = copy;
	while (n < wanted && pthread_create(&workers[n].thread, NULL, work, &workers[n]) == 0)
		n++;
	work(&workers[0]);
	for (r = workers[0].result; --n > 0; r = r ?: workers[n].result)
		pthread_join(workers[n].thread, NULL);
	return r;
}

static int prepare(struct copy *copy, struct error *err)
{
	char path[64];
	struct stat st;
	int r;

	if (fstat(SOURCE, &st) < 0 || ftruncate(TARGET, st.st_size) < 0)
		return error_set(err, errno, "size the copy");
	copy->size = st.st_size;
	r = find_mapping(copy, st.st_ino, err);
	if (r < 0)
		return r;
	text_print(path, sizeof(path), "/proc/%d/pagemap", copy->pid);
	copy->pagemap = open(path, O_RDONLY | O_CLOEXEC);
	copy->to = mmap(NULL, copy->size, PROT_READ | PROT_WRITE, MAP_SHARED, TARGET, 0);
	if (copy->pagemap < 0 || copy->to == MAP_FAILED)
		return error_set(err, errno, "map the copy");
	/* Reading ahead would fill the holes around each page with zeros. */
	madvise(copy->to, copy->size, MADV_RANDOM);
	r = copy->shared ? 0 : fs_copy_data(SOURCE, TARGET);
	return r < 0 ? error_set(err, r, "write the copy") : 0;
}

/* After each pass it sends a struct error, whose code is 0 if all went well. */
static int run_copier(void *arg, UNUSED struct error *err)
{
	const struct pages_config *config = arg;
	static struct copy copy;
	struct error outcome = { 0 };
	char go;
	int r;

	/* As an exec would, which is what child_spawn() waits for. */
	close_range(CHILD_FDS, ~0U, 0);
	prctl(PR_SET_NAME, "sunaba-pages");
	copy.pid = config->pid;
	copy.shared = config->shared;
	r = prepare(&copy, &outcome);
	do {
		if (r == 0 && (r = run_pass(&copy)) < 0)
			error_set(&outcome, r, "write the copy");
	} while (send(PARENT, &outcome, sizeof(outcome), MSG_NOSIGNAL) > 0 && r == 0 &&
		 recv(PARENT, &go, 1, 0) == 1);
	_exit(0);
}

/* ---- In the parent ---- */

struct pages {
	struct child *child;
	struct watch *watch;
	int socket;
	void (*done)(void *ctx, const struct error *failure);
	void *ctx;
};

DEFINE_CLEANUP(struct pages *, pages_free)

static void on_report(void *ctx, UNUSED unsigned events)
{
	struct pages *pages = ctx;
	struct error outcome;

	if (recv(pages->socket, &outcome, sizeof(outcome), 0) != sizeof(outcome))
		error_msg(&outcome, EIO, "the copier was killed");
	if (outcome.code) {
		watch_set(pages->watch, 0);
		error_prefix(&outcome, "copy the guest's memory");
	}
	pages->done(pages->ctx, outcome.code ? &outcome : NULL);
}

/* The socket tells all. */
static void on_exited(UNUSED void *ctx, UNUSED int status)
{
}

int pages_start(const struct pages_config *config, struct pages **ret, struct error *err)
{
	auto_with(pages_free) struct pages *pages = malloc(sizeof(*pages));
	auto_close int theirs = -1;
	int pair[2], r;

	if (!pages)
		return error_oom(err);
	*pages = (struct pages){ .socket = -1, .done = config->done, .ctx = config->ctx };
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return error_set(err, errno, "create a socket pair");
	pages->socket = pair[0];
	theirs = pair[1];
	pages->watch = watch_new(pages->socket, on_report, pages);
	if (!pages->watch)
		return error_oom(err);
	r = child_spawn(&(struct child_spec){ .exec = run_copier,
					      .arg = (void *)config,
					      .fds = (int[]){ [SOURCE] = config->source,
							      [TARGET] = config->target,
							      [PARENT] = theirs },
					      .n_fds = CHILD_FDS,
					      .exited = on_exited },
			&pages->child, err);
	if (r < 0)
		return r;
	watch_set(pages->watch, WATCH_READ);
	*ret = take_ptr(&pages);
	return 0;
}

void pages_finish(struct pages *pages)
{
	send(pages->socket, "", 1, MSG_NOSIGNAL);
}

void pages_free(struct pages *pages)
{
	if (!pages)
		return;
	child_free(pages->child);
	watch_free(pages->watch);
	close_fd(&pages->socket);
	free(pages);
}
