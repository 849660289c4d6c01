#include "gateway/lifecycle/query.h"

#include "gateway/lifecycle/options.h"
#include "gateway/url.h"
#include "lib/clock.h"
#include "lib/kube/value.h"
#include "lib/names.h"
#include "lib/text.h"

#include <inttypes.h>
#include <sys/param.h>

#define MAX_PAGE 100
#define BASE64_URL "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
/* A client's "until now" is past by the time that it arrives. */
#define PRESENT_S 5
/* What a double holds exactly, for clients in JavaScript */
#define MAX_FIGURE ((json_int_t)1 << 53)

static int check_names(json_t *query, const char *const *known, struct error *err)
{
	const json_t *value;
	const char *name;

	json_object_foreach(query, name, value) {
		const char *const *each = known;

		while (*each && !text_equal(*each, name))
			each++;
		if (!*each)
			return option_refuse("", name, NULL, err);
	}
	return 0;
}

static int take_number(const json_t *query, const char *name, uint64_t least, uint64_t most,
		       uint64_t *number, struct error *err)
{
	const char *text = json_text(query, name);

	if (text && (text_to_uint(span_from(text), most, number) < 0 || *number < least))
		return error_msg(err, EINVAL, "%s: must be a whole number from %ju to %ju", name,
				 (uintmax_t)least, (uintmax_t)most);
	return 0;
}

static int take_limit(const json_t *query, size_t *ret, struct error *err)
{
	uint64_t limit = MAX_PAGE;
	int r = take_number(query, "limit", 1, INT32_MAX, &limit, err);

	*ret = MIN(limit, MAX_PAGE);
	return r;
}

static int refuse_token(struct error *err)
{
	return error_msg(err, EINVAL, "nextToken: must be the X-Next-Token of the last page");
}

/* ---- Sandboxes ---- */

int cursor_compare(const struct cursor *a, const struct cursor *b)
{
	if (a->started_ms != b->started_ms)
		return a->started_ms < b->started_ms ? -1 : 1;
	return strcmp(a->id, b->id);
}

void cursor_format(const struct cursor *cursor, char out[CURSOR_SIZE])
{
	text_print(out, CURSOR_SIZE, "%" PRId64 "-%s", cursor->started_ms, cursor->id);
}

static int take_cursor(const char *text, struct cursor *cursor, struct error *err)
{
	struct span id = span_from(text ?: ""), number;
	uint64_t ms;

	if (id.len == 0)
		return 0;
	if (!span_take_until(&id, '-', &number) || text_to_uint(number, INT64_MAX, &ms) < 0 ||
	    !sandbox_id_is_valid((const char *)id.ptr))
		return refuse_token(err);
	cursor->started_ms = (int64_t)ms;
	memcpy(cursor->id, id.ptr, SANDBOX_ID_SIZE);
	return 0;
}

static int take_states(const char *list, struct filter *filter, struct error *err)
{
	filter->running = filter->paused = text_empty(list);
	while (!text_empty(list)) {
		struct span state = SPAN(list, strcspn(list, ","));

		if (span_equal(state, span_from("running")))
			filter->running = true;
		else if (span_equal(state, span_from("paused")))
			filter->paused = true;
		else
			return error_msg(err, EINVAL, "state: must be running or paused");
		list += state.len + (list[state.len] == ',');
	}
	return 0;
}

/* It is a query of its own, and the SDKs escape its keys and values once more beforehand. */
static int take_metadata(const char *text, struct filter *filter, struct error *err)
{
	auto_json json_t *pairs = url_parse_query(span_from(text ?: ""));
	const json_t *value;
	const char *key;
	bool valid = pairs && (filter->metadata = json_object());

	json_object_foreach(pairs, key, value) {
		auto_json json_t *name = url_decode(span_from(key), false);

		valid = valid && name &&
			json_object_set_new(
				filter->metadata, json_string_value(name),
				url_decode(span_from(json_string_value(value)), false)) == 0;
	}
	return valid ? 0 : error_msg(err, EINVAL, "metadata: write it as in user=ada&app=web");
}

int filter_parse(json_t *query, struct filter *filter, struct error *err)
{
	const char *order = json_text(query, "order") ?: "desc";
	const char *after = json_text(query, "startedAfter");

	*filter = (struct filter){ .template = json_text(query, "template"),
				   .ascending = text_equal(order, "asc") };
	if (!filter->ascending && !text_equal(order, "desc"))
		return error_msg(err, EINVAL, "order: must be asc or desc");
	if (after && kube_time_parse(after, &filter->started_after_ms) < 0)
		return error_msg(err, EINVAL, "startedAfter: write it as in 2030-01-31T18:00:00Z");
	return check_names(query,
			   JSON_KEYS("metadata", "state", "template", "startedAfter", "order",
				     "limit", "nextToken"),
			   err)
	       ?: take_states(json_text(query, "state"), filter, err)
	       ?: take_limit(query, &filter->limit, err)
	       ?: take_cursor(json_text(query, "nextToken"), &filter->after, err)
	       ?: take_metadata(json_text(query, "metadata"), filter, err);
}

void filter_done(struct filter *filter)
{
	json_decref(take_ptr(&filter->metadata));
}

bool filter_admits(const struct filter *filter, const struct box *box, int64_t now_ms,
		   struct cursor *ret)
{
	enum box_state state = box_state(box, now_ms);
	auto_json json_t *record = NULL;
	const json_t *value;
	const char *key;
	int side;

	if (!(state == BOX_RUNNING && filter->running) && !(state == BOX_PAUSED && filter->paused))
		return false;
	record = box_record(box);
	json_object_foreach(filter->metadata, key, value)
		if (!json_equal(value, json_at(record, "metadata", key)))
			return false;
	ret->started_ms = box_started_ms(box, record);
	if ((!text_empty(filter->template) &&
	     !text_equal(filter->template, box_template(box, record))) ||
	    ret->started_ms < filter->started_after_ms || sandbox_id(box->sandbox, ret->id) < 0)
		return false;
	side = cursor_compare(ret, &filter->after);
	return !*filter->after.id || (filter->ascending ? side > 0 : side < 0);
}

/* ---- Snapshots ---- */

int snapshot_query(json_t *query, char out[SNAPSHOT_QUERY_SIZE], struct error *err)
{
	const char *id = json_text(query, "sandboxID"), *named = json_text(query, "name");
	const char *token = json_text(query, "nextToken") ?: "";
	char uid[SANDBOX_ID_SIZE + 8] = "", name[OBJECT_NAME_SIZE] = "";
	size_t limit = 0;
	int r = check_names(query, JSON_KEYS("sandboxID", "name", "limit", "nextToken"), err)
			?: take_limit(query, &limit, err);

	if (r < 0)
		return r;
	if (named && (r = template_id_parse(named, name, err)) < 0)
		return error_wrap(err, r, "name");
	if (id && !sandbox_id_is_valid(id))
		return error_msg(err, EINVAL, "sandboxID: is not the id of a sandbox");
	if (id)
		text_print(uid, sizeof(uid), "%%3D%.8s-%.4s-%.4s-%.4s-%.12s", id + 8, id + 16,
			   id + 20, id + 24, id + 28);
	if (token[strspn(token, BASE64_URL)] ||
	    text_print(out, SNAPSHOT_QUERY_SIZE,
		       "?labelSelector=" LABEL_SNAPSHOT_OF
		       "%s&fieldSelector=%s%s&limit=%zu&continue=%s",
		       uid, *name ? "metadata.name%3D" : "", name, limit, token) < 0)
		return refuse_token(err);
	return 0;
}

/* ---- Metrics ---- */

int metrics_query(json_t *query, int64_t now_ms, struct error *err)
{
	uint64_t now_s = now_ms / 1000, start_s = 0, end_s = now_s;

	return check_names(query, JSON_KEYS("start", "end"), err)
	       ?: take_number(query, "start", 0, INT64_MAX, &start_s, err)
	       ?: take_number(query, "end", 0, INT64_MAX, &end_s, err)
	       ?: start_s <= now_s + PRESENT_S && end_s + PRESENT_S >= now_s;
}

static json_int_t figure(const json_t *usage, const char *key, json_int_t most)
{
	return MIN(MAX(json_int(usage, key), 0), most);
}

json_t *metrics_sample(const json_t *usage, int64_t now_ms)
{
	double percent = json_number_value(json_at(usage, "cpuPercent"));
	char time[CLOCK_TEXT_SIZE];

	clock_format(time, now_ms);
	return json_pack("{ss sI sI sf sI sI sI sI sI}", "timestamp", time, "timestampUnix",
			 (json_int_t)(now_ms / 1000), "cpuCount", figure(usage, "cpus", INT32_MAX),
			 "cpuUsedPct", MIN(MAX(percent, 0.0), 100.0), "memTotal",
			 figure(usage, "memoryBytes", MAX_FIGURE), "memUsed",
			 figure(usage, "memoryUsedBytes", MAX_FIGURE), "memCache",
			 figure(usage, "memoryCachedBytes", MAX_FIGURE), "diskTotal",
			 figure(usage, "diskBytes", MAX_FIGURE), "diskUsed",
			 figure(usage, "diskUsedBytes", MAX_FIGURE));
}
