#include "node/store.h"

#include "lib/clock.h"
#include "lib/fs.h"
#include "lib/hold.h"
#include "lib/log.h"
#include "lib/metrics.h"
#include "lib/text.h"
#include "node/job.h"

#include <openssl/sha.h>
#include <stdio.h>
#include <utlist.h>

#define MAX_RUNNING 2
#define KEY_BYTES 16

METRIC_COUNTER(failures, "sunaba_cache_build_failures_total",
	       "Templates and images that could not be built.", "kind");
METRIC_HISTOGRAM(durations, "sunaba_cache_build_seconds", "How long the others took.", "kind");

struct waiter {
	store_fn *fn;
	void *ctx;
	struct waiter *prev, *next;
};

struct build {
	struct store *store;
	char *path, *draft;
	json_t *input;
	int fd, hold;
	struct job *job;
	int64_t started_ms;
	struct waiter *waiters;
	struct build *prev, *next;
};

static void run_next(struct store *store);

static void build_free(struct build *build)
{
	free(build->path);
	free(build->draft);
	json_decref(build->input);
	close_fd(&build->fd);
	close_fd(&build->hold);
	free(build);
}
DEFINE_CLEANUP(struct build *, build_free)

static void conclude(struct build *build, const struct error *failure)
{
	int64_t took_ms = clock_monotonic_ms() - build->started_ms;

	metric_add(&failures, failure != NULL, build->store->job_kind);
	if (failure) {
		log_warning("build %s: %s", build->path, failure->message);
	} else {
		log_info("built %s in %lld ms", build->path, (long long)took_ms);
		metric_observe_ms(&durations, took_ms, build->store->job_kind);
	}
	DL_DELETE(build->store->builds, build);
	while (build->waiters) {
		auto_free struct waiter *waiter = build->waiters;

		DL_DELETE(build->waiters, waiter);
		waiter->fn(waiter->ctx, build->path, build->hold, failure);
	}
	build_free(build);
}

static bool is_whole(const struct store *store, int entry)
{
	return !store->is_whole || store->is_whole(entry);
}

static int publish(struct build *build, struct error *err)
{
	auto_close int earlier = -1;
	int r;

	if (rename(build->draft, build->path) == 0)
		return 0;
	if (errno != ENOTEMPTY)
		return error_set(err, errno, "publish %s", build->path);
	r = hold_directory(build->path, &earlier, err);
	if (r < 0)
		return r;
	/* It was there all along: the collector had it locked for a moment when we looked. */
	if (is_whole(build->store, earlier)) {
		close_fd(&build->hold);
		build->hold = take_fd(&earlier);
		return 0;
	}
	/* The spoilt one becomes a draft, and so the collector's. */
	if (renameat2(AT_FDCWD, build->draft, AT_FDCWD, build->path, RENAME_EXCHANGE) < 0)
		return error_set(err, errno, "replace %s", build->path);
	return 0;
}

/* A draft that failed is left to the collector, since removing it could block. */
static void on_job_done(void *ctx, const struct error *failure)
{
	struct build *build = ctx;
	struct store *store = build->store;
	struct error err;

	if (!failure && publish(build, &err) < 0)
		failure = &err;
	store->running--;
	conclude(build, failure);
	run_next(store);
}

static int start(struct build *build, struct error *err)
{
	int r;

	build->started_ms = clock_monotonic_ms();
	build->draft =
		text_format("%s.%lld" STORE_DRAFT_SUFFIX, build->path, (long long)clock_wall_ms());
	if (!build->draft)
		return error_oom(err);
	if (mkdir(build->draft, 0700) < 0)
		return error_set(err, errno, "create %s", build->draft);
	r = hold_directory(build->draft, &build->hold, err);
	if (r < 0)
		return r;
	if (json_object_set_new(build->input, "output", json_string(build->draft)) < 0)
		return error_oom(err);
	return job_start(build->store->job_kind, build->input, build->fd, on_job_done, build,
			 &build->job, err);
}

static void run_next(struct store *store)
{
	while (store->running < MAX_RUNNING) {
		struct build *build;
		struct error err;

		DL_SEARCH_SCALAR(store->builds, build, job, NULL);
		if (!build)
			return;
		if (start(build, &err) < 0)
			conclude(build, &err);
		else
			store->running++;
	}
}

static char *entry_path(const struct store *store, const json_t *description)
{
	auto_free char *text = json_dumps(description, JSON_COMPACT | JSON_SORT_KEYS);
	uint8_t digest[SHA256_DIGEST_LENGTH];
	char key[2 * KEY_BYTES + 1];

	if (!text || !SHA256((const uint8_t *)text, strlen(text), digest))
		return NULL;
	text_hex(key, SPAN(digest, KEY_BYTES));
	return text_format("%s/%s", store->directory, key);
}

static struct build *find_or_queue(struct store *store, const char *path, json_t *description,
				   json_t *settings, int fd)
{
	auto_with(build_free) struct build *build = NULL;
	struct build *queued;

	DL_FOREACH(store->builds, queued) {
		if (text_equal(queued->path, path))
			return queued;
	}
	build = malloc(sizeof(*build));
	if (!build)
		return NULL;
	*build = (struct build){ .store = store,
				 .path = strdup(path),
				 .input = json_copy(settings),
				 .fd = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0),
				 .hold = -1 };
	if (!build->path || (fd >= 0 && build->fd < 0) ||
	    json_object_set(build->input, "description", description) < 0)
		return NULL;
	DL_APPEND(store->builds, build);
	return take_ptr(&build);
}

void store_get(struct store *store, json_t *description, json_t *settings, int fd, store_fn *fn,
	       void *ctx)
{
	auto_free char *path = entry_path(store, description);
	auto_free struct waiter *waiter = malloc(sizeof(*waiter));
	struct build *build = NULL;
	auto_close int hold = -1;
	struct error err;

	if (path && hold_directory(path, &hold, NULL) == 0 && is_whole(store, hold)) {
		if (fn)
			fn(ctx, path, hold, NULL);
		return;
	}
	/* Work that nobody waits for never queues, and leaves a place for the other kind. */
	if (!fn && store->builds)
		return;
	if (path && waiter)
		build = find_or_queue(store, path, description, settings, fd);
	if (!build) {
		error_oom(&err);
		if (fn)
			fn(ctx, NULL, -1, &err);
		return;
	}
	if (fn) {
		*waiter = (struct waiter){ .fn = fn, .ctx = ctx };
		DL_APPEND(build->waiters, waiter);
		take_ptr(&waiter);
	}
	run_next(store);
}

void store_cancel(struct store *store, const void *ctx)
{
	struct build *build, *next_build;
	struct waiter *waiter, *next;

	DL_FOREACH_SAFE(store->builds, build, next_build) {
		DL_FOREACH_SAFE(build->waiters, waiter, next) {
			if (waiter->ctx == ctx) {
				DL_DELETE(build->waiters, waiter);
				free(waiter);
			}
		}
		if (!build->waiters && !build->job) {
			DL_DELETE(store->builds, build);
			build_free(build);
		}
	}
}
