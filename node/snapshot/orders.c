/*
 * Each snapshot has an entry, which does one step at a time: next_step() picks it from the order
 * and from what is known. All that is known can be learnt again from the disk, so a restart only
 * repeats a step.
 *
 * After a final capture the VM is stopped until its verdict. It is saved once the snapshot has its
 * plain name on the shelf, and it runs on only once nothing is left there that could get that name.
 */
#include "node/snapshot/orders.h"

#include "lib/json_guard.h"
#include "lib/log.h"
#include "lib/metrics.h"
#include "node/snapshot/report.h"
#include "node/snapshot/settings.h"
#include "node/snapshot/task.h"
#include "node/snapshot/verified.h"

#include <sys/param.h>
#include <utlist.h>

#define MIN_RETRY_MS 250
#define MAX_RETRY_MS (30 * 1000)

static struct lane disk = { .width = 4 }, requests = { .width = 4 }, uploads = { .width = 2 };

static const struct {
	const char *kind;
	struct lane *lane;
} jobs[] = {
	[INSPECT] = { "inspect", &disk },  [DESCRIBE] = { "describe", &requests },
	[UPLOAD] = { "upload", &uploads }, [DISCARD] = { "discard", &disk },
	[ERASE] = { "erase", &requests },
};

static struct entry *entries;
static json_t *latest; /* the orders, once they have come */

static int follow(const char *id, json_t *order);

static enum step next_step(const struct entry *entry)
{
	if (told_to(entry, "delete") && entry->discarded)
		return entry->erased ? REST : ERASE;
	if (told_to(entry, "delete") || (entry->unclean && entry->failure.code))
		return DISCARD;
	if (!entry->order)
		return FORGET;
	if (entry->failure.code)
		return REST;
	if (!entry->inspected)
		return INSPECT;
	if (!entry->summary)
		return told_to(entry, "capture") ? CAPTURE : DESCRIBE;
	if (entry->unsent || (entry->local && !entry->durable && settings_have_bucket()))
		return UPLOAD;
	return REST;
}

/* ---- What steps find ---- */

static void fail(struct entry *entry, const struct error *why)
{
	if (!entry->failure.code) {
		entry->failure = *why;
		log_warning("snapshot %s has failed: %s", entry->id, why->message);
	}
}

static void take_summary(struct entry *entry, const json_t *result)
{
	json_decref(entry->summary);
	entry->summary = json_incref(json_at(result, "summary"));
	entry->local = json_flag(result, "local");
	entry->unsent = json_flag(result, "unsent");
	entry->durable |= entry->summary && json_flag(result, "durable");
	entry->upload_ms = json_int(result, "uploadMs");
	entry->unclean = entry->unsent;
}

static void succeed(struct entry *entry, const json_t *result)
{
	if (entry->step == DISCARD) {
		entry->discarded = true;
		entry->unclean = entry->local = entry->unsent = false;
	} else if (entry->step == ERASE) {
		entry->erased = true;
	} else if (entry->step == UPLOAD) {
		entry->durable = true;
		entry->unclean = entry->unsent = false;
		entry->upload_ms = json_int(result, "uploadMs");
	} else {
		entry->inspected = true;
		take_summary(entry, result);
	}
	if (json_text(result, "failure")) {
		error_msg(&entry->failure, EIO, "%s", json_text(result, "failure"));
		entry->unclean = told_to(entry, "capture");
	}
	if (entry->step == CAPTURE)
		log_info("took snapshot %s of %lld bytes", entry->id,
			 json_int(entry->summary, "sizeBytes"));
}

static bool is_hopeless(const struct entry *entry, int code)
{
	switch (entry->step) {
	case CAPTURE:
		return true;
	case DESCRIBE:
		/* The operator can put a key or a bucket's settings back, and nothing is lost. */
		if (told_to(entry, "keep") && json_flag(entry->order, "durable"))
			return code == ENOENT;
		return code == ENOENT || code == ENODEV || code == ENOKEY || code == EBADMSG ||
		       code == EPROTONOSUPPORT;
	case UPLOAD:
		return entry->unsent && code != TASK_UNFINISHED && entry->first_failure_ms &&
		       clock_monotonic_ms() - entry->first_failure_ms >=
			       snapshot_settings.patience_ms;
	default:
		return false;
	}
}

static void retry_later(struct entry *entry, const struct error *why)
{
	bool vm_waits = entry->unsent || entry->step == DISCARD;

	if (!text_equal(why->message, entry->setback.message))
		log_warning("%s snapshot %s: %s", jobs[entry->step].kind, entry->id, why->message);
	entry->setback = *why;
	if (!entry->first_failure_ms && why->code != TASK_UNFINISHED)
		entry->first_failure_ms = clock_monotonic_ms();
	entry->retry_ms = MIN(MAX(2 * entry->retry_ms, MIN_RETRY_MS),
			      vm_waits ? MAX_RETRY_MS / 10 : MAX_RETRY_MS);
	entry->next_try_ms = clock_monotonic_ms() + entry->retry_ms;
}

METRIC_COUNTER(steps, "sunaba_snapshot_steps_total",
	       "Captures, uploads and other work on snapshots.", "step", "result");

static void on_step_done(void *ctx, json_t *result, const struct error *failure)
{
	struct entry *entry = ctx;

	metric_count(&steps, entry->step == CAPTURE ? "capture" : jobs[entry->step].kind,
		     failure ? "failed" : "done");
	entry->busy = false;
	entry->task = NULL;
	lane_leave(&entry->turn);
	if (!failure) {
		entry->setback = (struct error){ 0 };
		succeed(entry, result);
	} else if (is_hopeless(entry, failure->code)) {
		fail(entry, failure);
	} else {
		retry_later(entry, failure);
	}
	if (json_at(result, "stamp"))
		verified_remember(entry->id, result);
	if (!entry->unsent || entry->failure.code)
		capture_free(take_ptr(&entry->capture));
	timer_start(entry->wake, 0);
}

/* ---- Taking steps ---- */

static void forget(struct entry *entry)
{
	json_t *successor = json_object_get(latest, entry->id);

	HASH_DEL(entries, entry);
	capture_free(entry->capture);
	lane_leave(&entry->turn);
	timer_free(entry->wake);
	json_decref(entry->order);
	json_decref(entry->summary);
	json_decref(entry->reported);
	if (successor)
		follow(entry->id, successor);
	free(entry);
}

static int begin_step(struct entry *entry, struct error *err)
{
	bool notes_failure = entry->step == DISCARD && !told_to(entry, "delete");

	if (entry->step == CAPTURE) {
		entry->unclean = true;
		entry->capture = capture_start(entry->id, entry->order, on_step_done, entry);
		return entry->capture ? 0 : error_oom(err);
	}
	return task_start(jobs[entry->step].kind,
			  json_pack("{ss ss sb sb so*}", "id", entry->id, "namespace",
				    entry->namespace, "capture", told_to(entry, "capture"),
				    "unsent", entry->unsent, "failure",
				    notes_failure ? text_of(&entry->failure) : NULL),
			  on_step_done, entry, &entry->task, err);
}

static void take_step(struct entry *entry)
{
	int64_t now = clock_monotonic_ms();
	struct lane *lane = jobs[entry->step].lane;
	struct error err;

	if (now < entry->next_try_ms) {
		timer_start(entry->wake, entry->next_try_ms - now);
		return;
	}
	/* A stopped VM does not queue behind other uploads. Its capture had a turn. */
	if (lane && !(entry->step == UPLOAD && entry->unsent) &&
	    !lane_enter(lane, &entry->turn, entry->namespace, entry->wake))
		return;
	entry->busy = true;
	if (begin_step(entry, &err) < 0)
		on_step_done(entry, NULL, &err);
}

static void on_wake(void *ctx)
{
	struct entry *entry = ctx;
	enum step step = entry->busy ? entry->step : next_step(entry);
	unsigned failures = json_failures();

	if (step != entry->step) {
		lane_leave(&entry->turn);
		entry->step = step;
		entry->setback = (struct error){ 0 };
		entry->first_failure_ms = entry->next_try_ms = entry->retry_ms = 0;
	}
	/* In this order, so that no other pod runs a snapshot whose VM could yet be let go. */
	report_verdicts(entry);
	report_state(entry);
	if (json_failures() != failures)
		timer_start(entry->wake, MIN_RETRY_MS);
	if (step == FORGET)
		forget(entry);
	else if (step != REST && !entry->busy)
		take_step(entry);
}

/* ---- Orders ---- */

static struct entry *find(const char *id)
{
	struct entry *entry;

	HASH_FIND_STR(entries, id, entry);
	return entry;
}

static struct entry *find_or_add(const char *id)
{
	struct entry *entry = find(id);

	if (entry || !(entry = calloc(1, sizeof(*entry))))
		return entry;
	text_print(entry->id, sizeof(entry->id), "%s", id);
	entry->wake = timer_new(on_wake, entry);
	if (entry->wake)
		HASH_ADD_STR(entries, id, entry);
	if (entry->hh.tbl)
		return entry;
	timer_free(entry->wake);
	free(entry);
	return NULL;
}

static bool is_owed_a_verdict(const struct entry *entry)
{
	const struct peer *peer;

	DL_FOREACH(peers, peer) {
		if (text_equal(peer->held, entry->id))
			return true;
	}
	return false;
}

/* What was stored becomes a cached copy, unless a VM would run on from the same point. */
static void give_up(struct entry *entry)
{
	entry->unclean |= !entry->discarded && is_owed_a_verdict(entry);
	if (entry->unclean && !entry->failure.code)
		error_msg(&entry->failure, ECANCELED, "its order was withdrawn");
	if (entry->busy && entry->step == CAPTURE)
		capture_abandon(entry->capture);
	else if (entry->task && (entry->step == UPLOAD || entry->step == DESCRIBE))
		task_kill(entry->task);
	timer_start(entry->wake, 0);
}

static bool is_valid(const char *id, const json_t *order)
{
	const char *action = json_text(order, "action");

	return shelf_is_id(id) && shelf_is_namespace(json_text(order, "namespace")) &&
	       (text_equal(action, "capture") || text_equal(action, "keep") ||
		text_equal(action, "import") || text_equal(action, "delete"));
}

/* An id may come again, imported: after its deletion, or by another tenant. */
static bool continues(const struct entry *entry, const json_t *order)
{
	const char *action = json_text(order, "action");

	if (*entry->namespace && !text_equal(entry->namespace, json_text(order, "namespace")))
		return false;
	if (text_equal(action, "delete"))
		return true;
	if (!entry->order || told_to(entry, "delete"))
		return !*entry->namespace && !entry->failure.code;
	return told_to(entry, action) || !text_equal(action, "import") || !entry->failure.code;
}

static int follow(const char *id, json_t *order)
{
	struct entry *entry;

	if (!is_valid(id, order)) {
		log_error("the order for snapshot %s is malformed", id);
		return 0;
	}
	entry = find_or_add(id);
	if (!entry)
		return -ENOMEM;
	if (!continues(entry, order)) /* it is followed once the entry has been forgotten */
		return 0;
	if (!told_to(entry, "delete") && text_equal(json_text(order, "action"), "delete"))
		entry->discarded = false; /* the note of a failure is still there */
	json_decref(entry->order);
	entry->order = json_incref(order);
	text_print(entry->namespace, sizeof(entry->namespace), "%s", json_text(order, "namespace"));
	entry->durable |= told_to(entry, "keep") && json_flag(order, "durable");
	if (!is_wanted(entry))
		give_up(entry);
	timer_start(entry->wake, 0);
	return 0;
}

int orders_set(json_t *orders)
{
	struct entry *entry, *next;
	struct peer *peer;
	const char *id;
	json_t *order;
	int r = 0;

	if (!json_is_object(orders))
		return 0;
	json_decref(latest);
	latest = json_incref(orders);
	HASH_ITER(hh, entries, entry, next) {
		order = json_object_get(orders, entry->id);
		if (entry->order && (!order || !continues(entry, order))) {
			json_decref(take_ptr(&entry->order));
			give_up(entry);
		}
	}
	json_object_foreach(orders, id, order)
		r = follow(id, order) ?: r;
	DL_FOREACH(peers, peer)
		orders_judge(peer);
	return r;
}

void orders_judge(struct peer *peer)
{
	struct entry *entry = latest && *peer->held ? find_or_add(peer->held) : NULL;

	if (entry && !is_wanted(entry))
		give_up(entry);
	else if (entry)
		timer_start(entry->wake, 0);
}

void orders_linked(void)
{
	for (struct entry *entry = entries; entry; entry = entry->hh.next)
		json_decref(take_ptr(&entry->reported));
}

void orders_recheck(void)
{
	for (struct entry *entry = entries; entry; entry = entry->hh.next) {
		if (is_wanted(entry) && is_stored(entry) && !entry->busy) {
			entry->local = shelf_has(entry->id);
			if (!entry->local && !entry->durable) {
				error_msg(&entry->failure, ENOENT,
					  "it is missing from its node, and was in no bucket");
				entry->unclean = told_to(entry, "capture");
			}
		}
		timer_start(entry->wake, 0);
	}
}

bool orders_is_deleting(const char *id, const char *namespace)
{
	const struct entry *entry = find(id);

	return entry && told_to(entry, "delete") && text_equal(entry->namespace, namespace);
}

json_t *orders_for_collector(void)
{
	auto_json json_t *kept = latest ? json_object() : NULL;
	const char *id;
	json_t *order;

	/* Also those that we could not follow: a later controller may have other actions. */
	json_object_foreach(latest, id, order) {
		const struct entry *entry = find(id);
		bool spare = entry && is_stored(entry) && entry->durable &&
			     !told_to(entry, "capture") && settings_have_bucket();

		if (json_object_set(kept, id, json_boolean(spare)) < 0)
			return NULL;
	}
	return take_ptr(&kept);
}
