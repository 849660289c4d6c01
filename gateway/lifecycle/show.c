/* The calls that change nothing: the lists of sandboxes, info and metrics. */
#include "gateway/directory.h"
#include "gateway/lifecycle/lifecycle.h"
#include "gateway/lifecycle/query.h"
#include "gateway/lifecycle/rules.h"
#include "gateway/lifecycle/stages.h"
#include "lib/clock.h"
#include "lib/json_guard.h"

struct entry {
	struct cursor cursor;
	struct box box;
};

static int by_cursor(const void *a, const void *b)
{
	return cursor_compare(&((const struct entry *)a)->cursor,
			      &((const struct entry *)b)->cursor);
}

static int answer_page(struct request *request, const struct filter *filter, struct error *err)
{
	const struct directory *directory = request->gateway->directory;
	json_t *all = directory_sandboxes(directory, request->namespace), *sandbox;
	auto_free struct entry *entries = calloc(json_object_size(all) + 1, sizeof(*entries));
	auto_json json_t *page = json_array();
	int64_t now_ms = clock_wall_ms();
	unsigned n_failures = json_failures();
	char next[CURSOR_SIZE];
	const char *name;
	size_t n = 0;

	if (!entries)
		return error_oom(err);
	json_object_foreach(all, name, sandbox) {
		entries[n].box = (struct box){ sandbox, directory_claim_of(directory, sandbox) };
		n += filter_admits(filter, &entries[n].box, now_ms, &entries[n].cursor);
	}
	/* The filter may have passed over one whose record it could not read. */
	if (json_failures() != n_failures)
		return error_oom(err);
	qsort(entries, n, sizeof(*entries), by_cursor);
	for (size_t i = 0; i < n && i < filter->limit; i++) {
		const struct entry *entry = &entries[filter->ascending ? i : n - 1 - i];

		if (json_array_append_new(page, box_describe(&entry->box, now_ms)) < 0)
			return error_oom(err);
		cursor_format(&entry->cursor, next);
	}
	if (n > filter->limit)
		request_add_text(request, "X-Next-Token", next);
	request_reply(request, 200, take_ptr(&page));
	return 0;
}

int serve_list(struct request *request, struct error *err)
{
	__attribute__((cleanup(filter_done))) struct filter filter = { 0 };

	return filter_parse(request->query, &filter, err) ?: answer_page(request, &filter, err);
}

int serve_old_list(struct request *request, struct error *err)
{
	__attribute__((cleanup(filter_done))) struct filter filter = { 0 };
	int r = filter_parse(request->query, &filter, err);

	/* Its clients know of no pages. */
	filter.paused = false;
	filter.limit = SIZE_MAX;
	return r ?: answer_page(request, &filter, err);
}

/* A caller who may not read the rules is told all the rest. */
static void end_info(struct job *job, const struct error *failure)
{
	const struct subject *subject = job->subject;
	bool exclusive = json_flag(subject->former_policy, "spec", "exclusive");
	unsigned n_failures = json_failures();
	json_t *info;

	if (failure && failure->code != EACCES) {
		request_fail(job->request, failure);
		return;
	}
	info = job_describe(job);
	if (json_object_update_new(
		    info, json_pack("{s{ss sb} sO}", "lifecycle", "onTimeout",
				    box_pauses_at_deadline(&subject->box) ? "pause" : "kill",
				    "autoResume", false, "allowInternetAccess",
				    exclusive ? json_false() : json_null())) < 0 ||
	    (!failure &&
	     json_object_set_new(info, "network", rules_describe(subject->former_policy)) < 0) ||
	    json_failures() != n_failures)
		json_decref(take_ptr(&info));
	request_reply(job->request, 200, info);
}

int serve_info(struct request *request, struct error *err)
{
	static stage_fn *const stages[] = { network_read_policy, NULL };
	struct job *job;

	return job_new(request, &job, err) ?: job_run(job, stages, end_info);
}

static int read_usage(struct job *job, struct error *err)
{
	int64_t now_ms = clock_wall_ms();
	int r = metrics_query(job->request->query, now_ms, err);

	if (r <= 0 || box_state(&job->subject->box, now_ms) != BOX_RUNNING)
		return r < 0 ? r : 0;
	return job_session(job, "usage", json_object(), err);
}

static void end_metrics(struct job *job, const struct error *failure)
{
	if (failure && failure->code != EHOSTDOWN)
		request_fail(job->request, failure);
	else
		request_reply(
			job->request, 200,
			job->answer ? json_pack("[o]", metrics_sample(job->answer, clock_wall_ms()))
				    : json_array());
}

int serve_metrics(struct request *request, struct error *err)
{
	static stage_fn *const stages[] = { read_usage, NULL };
	struct job *job;

	return job_new(request, &job, err) ?: job_run(job, stages, end_metrics);
}
