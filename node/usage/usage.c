/*
 * The daemon writes its book only to /run, which is memory and never blocks. That covers a crash
 * of the daemon. Once a minute a job takes it to the disk, which covers a crash of the node.
 */
#include "node/usage/usage.h"

#include "lib/clock.h"
#include "lib/fs.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/metrics.h"
#include "lib/paths.h"
#include "lib/text.h"
#include "node/export/export.h"
#include "node/export/spool.h"
#include "node/plans.h"
#include "node/snapshot/task.h"
#include "node/usage/archive.h"
#include "node/usage/fold.h"
#include "node/usage/holdings.h"
#include "node/usage/pods.h"
#include "node/usage/sums.h"

#define TICK_MS 1000
#define SAVE_MS 10000
#define COMMIT_MS 60000
/* A large book is saved less often, so that saving takes at most this part of the time. */
#define SAVE_SHARE 100
/* Shims dial four times a second. */
#define ATTACH_WAIT_MS 15000

METRIC_COUNTER(failures, "sunaba_usage_write_failures_total", "Failed writes of the usage store.");
METRIC_GAUGE(bookkeeper, "sunaba_usage_bookkeeper",
	     "1 while this node counts the cluster's snapshots, volumes and suspensions.");

static const struct archive archive = { STATE_ROOT "/usage/v1", RUN_ROOT "/usage-v1.json" };

static struct {
	struct usage_config config;
	struct book book;
	struct metered_pods pods;
	struct holdings holdings;
	struct timer *tick, *patience;
	struct task *commit;
	int64_t started_ms;			      /* by the wall clock */
	int64_t saved_ms, save_cost_ms, committed_ms; /* by the monotonic one */
	bool uncommitted;
} meter;

static struct moment now(void)
{
	return (struct moment){ clock_wall_ms(), clock_monotonic_ms() };
}

static void complain(const struct error *why)
{
	metric_count(&failures);
	log_error("keep the usage: %s", why->message);
}

static bool save(void)
{
	struct moment began = now();
	auto_buf struct buf text = { 0 };
	auto_json json_t *document = NULL;
	struct error err;
	int r;

	holdings_advance(&meter.holdings, began.wall_ms);
	document = book_to_json(&meter.book);
	r = document && json_append_to(&text, document) == 0
		    ? fs_replace(AT_FDCWD, archive.live, buf_span(&text), 0600, &err)
		    : error_oom(&err);
	if (r < 0)
		complain(&err);
	meter.book.changed = false;
	meter.uncommitted = true;
	meter.saved_ms = clock_monotonic_ms();
	meter.save_cost_ms = meter.saved_ms - began.monotonic_ms;
	return r == 0;
}

static json_t *job_input(void)
{
	return json_pack("{sI sI so*}", "days", (json_int_t)meter.config.days, "maxBytes",
			 (json_int_t)meter.config.max_mib << 20, "export",
			 export_spool_settings("usage"));
}

static void on_committed(UNUSED void *ctx, json_t *result, const struct error *failure)
{
	struct error why;

	meter.commit = NULL;
	meter.uncommitted |= failure != NULL;
	if (failure) {
		complain(failure);
		return;
	}
	book_forget(&meter.book, json_int(result, "rows"));
	book_count_lost(json_int(result, "lost"));
	if (json_text(result, "unfolded")) {
		error_msg(&why, EIO, "%s", json_text(result, "unfolded"));
		complain(&why);
	}
}

/* The job counts rows from the start of the saved book, so that must be this one's start. */
static void commit(void)
{
	struct error err;

	meter.committed_ms = clock_monotonic_ms();
	if (!save())
		return;
	meter.uncommitted = false;
	if (task_start("usage", job_input(), on_committed, NULL, &meter.commit, &err) < 0)
		on_committed(NULL, NULL, &err);
}

static void on_tick(UNUSED void *ctx)
{
	struct moment moment = now();
	int64_t unsaved_ms = moment.monotonic_ms - meter.saved_ms;

	pods_sample(&meter.pods, false, moment);
	/* With nothing to commit, old days must still go. */
	if (!meter.commit &&
	    moment.monotonic_ms - meter.committed_ms >= (meter.uncommitted ? COMMIT_MS : HOUR_MS))
		commit();
	else if ((meter.book.changed || (meter.book.tallies && unsaved_ms >= SAVE_MS)) &&
		 unsaved_ms >= meter.save_cost_ms * SAVE_SHARE)
		save();
	timer_start(meter.tick, TICK_MS - clock_wall_ms() % TICK_MS);
}

static void on_patience_over(UNUSED void *ctx)
{
	pods_abandon_stale(&meter.pods, meter.started_ms);
}

/* Sandboxes matter more than their bill, so the daemon starts whatever is wrong with the book. */
static void load(void)
{
	auto_json json_t *document = NULL;
	struct error err;

	if (archive_read_book(&archive, &document, &err) == 0 &&
	    (!document || book_load(&meter.book, document, &err) == 0))
		return;
	error_prefix(&err, "the rows that were open are lost");
	complain(&err);
}

int usage_start(const struct usage_config *config, struct error *err)
{
	if (config->days == 0 || config->max_mib == 0)
		return error_msg(err, EINVAL, "--usage-days and --usage-mib must be at least 1");
	meter.config = *config;
	meter.pods = (struct metered_pods){ &meter.book,
					    { config->cgroup_mount, PODS_DIRECTORY },
					    NULL };
	meter.holdings.book = &meter.book;
	meter.tick = timer_new(on_tick, NULL);
	meter.patience = timer_new(on_patience_over, NULL);
	if (!meter.tick || !meter.patience)
		return error_oom(err);
	load();
	meter.started_ms = clock_wall_ms();
	meter.committed_ms = clock_monotonic_ms();
	meter.uncommitted = true;
	timer_start(meter.tick, TICK_MS);
	timer_start(meter.patience, ATTACH_WAIT_MS);
	return 0;
}

static bool commit_here(void)
{
	auto_json json_t *input = job_input(), *result = json_object();
	struct error err;

	/* Folding could take longer than the daemon has left. */
	json_object_del(input, "maxBytes");
	if (!save())
		return false;
	if (usage_job(input, result, &err) < 0) {
		complain(&err);
		return false;
	}
	book_forget(&meter.book, json_int(result, "rows"));
	return true;
}

void usage_stop(void)
{
	if (!meter.tick)
		return;
	pods_sample(&meter.pods, true, now());
	/* The second commit stores the book without the rows that the first has filed. */
	if (commit_here() && (!meter.book.changed || commit_here()))
		unlink(archive.live);
	pods_done(&meter.pods);
	book_done(&meter.book);
	timer_free(take_ptr(&meter.tick));
	timer_free(take_ptr(&meter.patience));
}

void usage_publish(void)
{
	if (!meter.tick)
		return;
	pods_sample(&meter.pods, true, now());
	save();
}

int usage_attach(const char *uid, unsigned tap, const int fds[ATTACHMENT_FDS])
{
	return meter.tick ? pods_attach(&meter.pods, uid, tap, fds[ATTACHMENT_TAP_NETNS], now())
			  : 0;
}

void usage_detach(const char *uid, unsigned tap)
{
	if (uid)
		pods_detach(&meter.pods, uid, tap, now());
}

void usage_take_plan(const json_t *plan)
{
	pods_take_plan(&meter.pods, plan, now());
}

void usage_take_message(const char *type, const json_t *body)
{
	json_t *plan = plans_get(json_text(body, "uid") ?: "");

	if (text_equal(type, "usage") &&
	    json_object_set(plan, "usage", json_at(body, "usage")) == 0)
		usage_take_plan(plan);
	if (text_equal(type, "holdings") && meter.tick) {
		holdings_take(&meter.holdings, body, clock_wall_ms());
		metric_set(&bookkeeper, meter.holdings.current);
	}
}

void usage_unlinked(void)
{
	if (meter.tick)
		holdings_freeze(&meter.holdings, clock_wall_ms());
	metric_set(&bookkeeper, 0);
}

/* ---- In jobs ---- */

int usage_job(const json_t *input, json_t *result, struct error *err)
{
	auto_with(spool_free) struct spool *spool = NULL;
	auto_buf struct buf filed = { 0 };
	json_int_t max_bytes = json_int(input, "maxBytes");
	bool unfolded;
	size_t lost = 0;
	int n_rows;

	/* First, since it may make the room that the rest needs. */
	archive_expire(&archive, clock_wall_ms() - json_int(input, "days") * DAY_MS);
	n_rows = archive_commit(&archive, &filed, err);
	if (n_rows < 0)
		return n_rows;
	spool = n_rows ? spool_new(json_at(input, "export")) : NULL;
	spool_add(spool, "", buf_span(&filed));
	/* The rows are filed, whatever comes of this. */
	unfolded = max_bytes > 0 && fold_to_size(&archive, max_bytes, &lost, err) < 0;
	if (json_object_update_new(
		    result,
		    json_pack("{si sI so*}", "rows", n_rows, "lost", (json_int_t)lost, "unfolded",
			      unfolded ? json_escaped(span_from(err->message)) : NULL)) < 0)
		return error_oom(err);
	return 0;
}

struct report {
	struct sums sums;
	struct desk_answer *out;
};

static int add_row(void *ctx, const struct row *row, struct error *err)
{
	struct report *report = ctx;

	return desk_keep_alive(report->out, err) ?: sums_add(&report->sums, row, err);
}

int usage_answer(const json_t *question, UNUSED const json_t *context, struct desk_answer *out,
		 struct error *err)
{
	struct report report = { .out = out };
	struct archive_visitor visitor = { .row = add_row, .ctx = &report };
	int r = sums_init(&report.sums, question, err)
			?: archive_read(&archive, report.sums.since_ms, &visitor, err);
	const char *key;
	json_t *group;

	json_object_foreach(report.sums.groups, key, group)
		r = r ?: desk_write_json(out, json_incref(group), err);
	sums_done(&report.sums);
	if (r == 0 && visitor.unreadable)
		return error_msg(err, EBADMSG, "%zu lines in %s are damaged, and are left out",
				 visitor.unreadable, archive.directory);
	return r;
}
