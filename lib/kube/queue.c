#include "lib/kube/queue.h"

#include "lib/clock.h"
#include "lib/kube/turns.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/shortage.h"

#include <uthash.h>

#define MAX_OPEN_WRITES 8
#define RUNS_PER_WAKEUP 128
#define MS_PER_WAKEUP 10
/* More in a row means that something undoes our writes, such as an admission webhook. */
#define MAX_WRITES_IN_A_ROW 32
#define FIRST_RETRY_MS 20
/* In case the cache has nothing to catch up with: a webhook, too, can answer 409. */
#define FIRST_CONFLICT_RETRY_MS 1000
#define LAST_RETRY_MS 60000
#define OUTAGE_POLL_MS 200

/* Exists while its key is waiting, running, writing or delayed. */
struct entry {
	struct kube_work work; /* first, so that one converts to the other */
	struct kube_queue *queue;
	struct turn turn;
	bool running, added_again;
	bool stranded; /* its write failed while the API server was away */
	unsigned failures, writes;
	struct error *failure;

	struct kube_request *request;
	struct kube_cache *cache;
	enum kube_verb verb;
	bool was_held; /* the cache had the object when the write began */
	/* For the version that is being written to, or that a write has shown to be outdated. */
	struct kube_wait outdated;

	struct timer *retry, *delay;
	int64_t due_ms; /* of the delay */

	UT_hash_handle hh;
	char key[]; /* the namespace and the name, each ended by a NUL */
};

struct kube_queue {
	struct kube_client *client;
	const char *name;
	kube_reconcile_fn *fn;
	void *ctx;
	struct entry *entries;
	struct turns turns;
	struct timer *wakeup, *outage;
	bool started;
	uint64_t runs, errors;
};

static void entry_free(struct entry *entry)
{
	HASH_DEL(entry->queue->entries, entry);
	turn_done(&entry->turn);
	kube_cancel(entry->request);
	kube_wait_stop(&entry->outdated);
	timer_free(entry->retry);
	timer_free(entry->delay);
	free(entry->failure);
	free(entry);
}

static struct entry *entry_for(struct kube_queue *queue, const char *namespace, const char *name)
{
	char key[KUBE_PATH_SIZE];
	size_t split = strlen(namespace) + 1, len = split + strlen(name) + 1;
	struct entry *entry;

	if (len > sizeof(key))
		return NULL;
	memcpy(key, namespace, split);
	memcpy(key + split, name, len - split);
	HASH_FIND(hh, queue->entries, key, len, entry);
	if (entry)
		return entry;

	entry = calloc(1, sizeof(*entry) + len);
	if (entry && turn_init(&entry->turn, &queue->turns, namespace) == 0) {
		memcpy(entry->key, key, len);
		entry->work =
			(struct kube_work){ .namespace = entry->key, .name = entry->key + split };
		entry->queue = queue;
		HASH_ADD(hh, queue->entries, key, len, entry);
		if (entry->hh.tbl)
			return entry;
		turn_done(&entry->turn);
	}
	free(entry);
	shortage_unless(false);
	return NULL;
}

static bool is_set(const struct timer *timer)
{
	return timer && timer_running(timer);
}

static void wake(struct kube_queue *queue)
{
	if (queue->started && turns_are_due(&queue->turns) && !timer_running(queue->wakeup))
		timer_start(queue->wakeup, 0);
}

static void enqueue(void *ctx)
{
	struct entry *entry = ctx;

	if (entry->running || entry->request) {
		entry->added_again = true;
	} else {
		turn_wait(&entry->turn);
		wake(entry->queue);
	}
}

static void enqueue_after(struct entry *entry, struct timer **timer, uint64_t delay_ms)
{
	*timer = *timer ?: timer_new(enqueue, entry);
	if (*timer)
		timer_start(*timer, delay_ms);
	else
		enqueue(entry);
}

static void back_off(struct entry *entry, uint64_t first_ms)
{
	enqueue_after(entry, &entry->retry,
		      kube_backoff_ms(++entry->failures, first_ms, LAST_RETRY_MS));
}

/* Ends a round of runs and writes. */
static void settle(struct entry *entry)
{
	free(take_ptr(&entry->failure));
	entry->writes = 0;
	if (entry->added_again)
		enqueue(entry);
	entry->added_again = false;
	if (!entry->turn.waiting && !is_set(entry->retry) && !is_set(entry->delay))
		entry_free(entry);
}

static void complain(const struct entry *entry, const char *cause)
{
	entry->queue->errors++;
	log_warning("%s %s%s%s: %s", entry->queue->name, entry->work.namespace,
		    *entry->work.namespace ? "/" : "", entry->work.name, cause);
}

static void run(struct entry *entry)
{
	struct kube_queue *queue = entry->queue;
	int r;

	if (!queue->started) {
		entry->added_again = true;
		settle(entry);
		return;
	}
	/* A run that only reports does not deal with what was added meanwhile. */
	if (!entry->failure)
		entry->added_again = false;
	if (!is_set(entry->retry))
		kube_wait_stop(&entry->outdated);
	entry->work.failure = entry->failure;
	entry->work.wrote = entry->writes > 0;
	entry->running = true;
	queue->runs++;
	r = queue->fn(queue->ctx, &entry->work);
	entry->running = false;
	if (r < 0 && queue->started)
		complain(entry, errno_text(r));
	if (entry->request)
		return;
	entry->added_again |= !queue->started;
	if (r < 0 || entry->failure) {
		back_off(entry, FIRST_RETRY_MS);
	} else if (!entry->outdated.object) {
		entry->failures = 0;
		timer_free(take_ptr(&entry->retry));
	}
	settle(entry);
}

static void on_wakeup(void *ctx)
{
	struct kube_queue *queue = ctx;
	int64_t end_ms = clock_monotonic_ms() + MS_PER_WAKEUP;

	for (unsigned runs = 0; queue->started && turns_are_due(&queue->turns); runs++) {
		if (runs == RUNS_PER_WAKEUP || (runs > 0 && clock_monotonic_ms() >= end_ms)) {
			/* With no delay, libuv would call again before it looks for input. */
			timer_start(queue->wakeup, 1);
			return;
		}
		run((struct entry *)((char *)turns_take(&queue->turns) -
				     offsetof(struct entry, turn)));
	}
}

/* Backoff that grew while the server was away says nothing about the keys themselves. */
static void on_outage(void *ctx)
{
	struct kube_queue *queue = ctx;

	if (kube_client_is_cut_off(queue->client)) {
		timer_start(queue->outage, OUTAGE_POLL_MS);
		return;
	}
	for (struct entry *entry = queue->entries; entry; entry = entry->hh.next) {
		if (entry->stranded) {
			entry->stranded = false;
			entry->failures = 0;
			enqueue(entry);
		}
	}
}

static void on_failed(struct entry *entry, const struct error *failure)
{
	struct kube_queue *queue = entry->queue;

	entry->stranded = kube_client_is_cut_off(queue->client);
	if (!entry->stranded)
		complain(entry, failure->message);
	else if (!timer_running(queue->outage))
		timer_start(queue->outage, OUTAGE_POLL_MS);

	if (!entry->failure && (entry->failure = malloc(sizeof(*failure)))) {
		*entry->failure = *failure;
		run(entry);
	} else {
		back_off(entry, FIRST_RETRY_MS);
		settle(entry);
	}
}

static void on_moved(void *ctx)
{
	struct entry *entry = ctx;

	/* While the write is open, its end sees that the wait is over. */
	if (!entry->request)
		enqueue(entry);
}

/* The server's object is no longer the one in the cache, so go on when the cache has caught up. */
static void await_cache(struct entry *entry, bool deleted)
{
	if (!entry->was_held) {
		back_off(entry, FIRST_RETRY_MS);
	} else if (entry->outdated.object) {
		back_off(entry, deleted ? LAST_RETRY_MS : FIRST_CONFLICT_RETRY_MS);
	} else {
		entry->added_again = true;
	}
	settle(entry);
}

static void on_written(void *ctx, json_t *body, const struct error *failure)
{
	struct entry *entry = ctx;
	bool conflict = failure && (failure->code == EEXIST || failure->code == ENOENT);
	bool deleted = !failure && entry->verb == KUBE_DELETE;

	/* Whoever hears of the change may add this key, or stop the queue. */
	entry->request = NULL;
	entry->running = true;
	if (!failure && !deleted)
		kube_cache_offer(entry->cache, body);
	entry->running = false;
	turn_set_open(&entry->turn, false);
	wake(entry->queue);

	if (conflict || deleted) {
		await_cache(entry, deleted);
		return;
	}
	kube_wait_stop(&entry->outdated);
	if (failure) {
		on_failed(entry, failure);
	} else if (++entry->writes == MAX_WRITES_IN_A_ROW) {
		complain(entry, "the writes have no lasting effect");
		entry->added_again = false;
		back_off(entry, FIRST_RETRY_MS);
		settle(entry);
	} else {
		run(entry);
	}
}

int kube_work_write(struct kube_work *work, struct kube_cache *cache, enum kube_verb verb,
		    const json_t *object, const char *suffix, json_t *body)
{
	struct entry *entry = (struct entry *)work;
	const json_t *held = verb == KUBE_CREATE ? NULL
						 : kube_cache_get(cache, kube_namespace(object),
								  kube_name(object));
	char path[KUBE_PATH_SIZE];
	int r = kube_path(path, kube_cache_resource(cache), kube_namespace(object),
			  verb == KUBE_CREATE ? NULL : kube_name(object), suffix);

	if (r < 0)
		return r;
	if (!entry->queue->started)
		return -ECANCELED;
	if (held && held == entry->outdated.object)
		return 1;
	entry->cache = cache;
	entry->verb = verb;
	entry->was_held = held;
	entry->request =
		kube_send(entry->queue->client, verb, path, json_incref(body), on_written, entry);
	if (!entry->request)
		return -ENOMEM;
	turn_set_open(&entry->turn, true);
	if (held)
		kube_wait_start(&entry->outdated, cache, held, on_moved, entry);
	else
		kube_wait_stop(&entry->outdated);
	return 1;
}

bool kube_work_yield(struct kube_work *work)
{
	struct entry *entry = (struct entry *)work;
	bool awaited = turn_is_awaited(&entry->turn);

	entry->added_again |= awaited;
	return awaited;
}

struct kube_queue_figures kube_queue_figures(const struct kube_queue *queue)
{
	struct kube_queue_figures figures = { queue->name, 0, queue->runs, queue->errors };

	for (const struct entry *entry = queue->entries; entry; entry = entry->hh.next)
		figures.waiting += queue->started && entry->turn.waiting;
	return figures;
}

void kube_queue_add(struct kube_queue *queue, const char *namespace, const char *name)
{
	struct entry *entry = entry_for(queue, namespace, name);

	if (entry)
		enqueue(entry);
}

void kube_queue_add_after(struct kube_queue *queue, const char *namespace, const char *name,
			  uint64_t delay_ms)
{
	struct entry *entry = entry_for(queue, namespace, name);
	int64_t due_ms = clock_monotonic_ms() + (int64_t)delay_ms;

	if (entry && (!is_set(entry->delay) || due_ms < entry->due_ms)) {
		entry->due_ms = due_ms;
		enqueue_after(entry, &entry->delay, delay_ms);
	}
}

void kube_queue_start(struct kube_queue *queue)
{
	queue->started = true;
	wake(queue);
}

void kube_queue_stop(struct kube_queue *queue)
{
	queue->started = false;
	timer_stop(queue->wakeup);
	for (struct entry *entry = queue->entries; entry; entry = entry->hh.next)
		if (entry->request)
			kube_stop_retrying(entry->request);
}

bool kube_queue_is_writing(const struct kube_queue *queue)
{
	return queue->turns.n_open > 0;
}

void kube_queue_prune(struct kube_queue *queue, const struct kube_cache *cache)
{
	struct entry *entry, *next;

	HASH_ITER(hh, queue->entries, entry, next)
		if (!entry->request &&
		    !kube_cache_get(cache, entry->work.namespace, entry->work.name))
			entry_free(entry);
}

void kube_queue_limit(struct kube_queue *queue, unsigned max_open)
{
	queue->turns.max_open = max_open;
}

struct kube_queue *kube_queue_new(struct kube_client *client, const char *name,
				  kube_reconcile_fn *fn, void *ctx)
{
	struct kube_queue *queue = malloc(sizeof(*queue));

	if (!queue)
		return NULL;
	*queue = (struct kube_queue){ .client = client,
				      .name = name,
				      .fn = fn,
				      .ctx = ctx,
				      .turns.max_open = MAX_OPEN_WRITES,
				      .wakeup = timer_new(on_wakeup, queue),
				      .outage = timer_new(on_outage, queue) };
	if (!queue->wakeup || !queue->outage) {
		kube_queue_free(queue);
		return NULL;
	}
	return queue;
}

void kube_queue_free(struct kube_queue *queue)
{
	struct entry *entry, *next;

	if (!queue)
		return;
	HASH_ITER(hh, queue->entries, entry, next)
		entry_free(entry);
	timer_free(queue->wakeup);
	timer_free(queue->outage);
	free(queue);
}
