/*
 * A name's trail also has the records of strangers: earlier Sandboxes of that name, perhaps of an
 * earlier namespace of that name. So a record counts only if it has the pod's UID or its Sandbox's.
 *
 * The trail is read from its end, and only for as long as the answer has room and time.
 */
#include "node/audit/history.h"

#include "lib/audit/trail.h"
#include "lib/clock.h"
#include "lib/fs.h"
#include "lib/paths.h"
#include "lib/text.h"
#include "node/audit/suggestion.h"
#include "node/questions.h"

#define DEFAULT_LIMIT 100
#define MAX_LIMIT 2000
#define MAX_SECONDS (3650LL * 24 * 3600)
#define MAX_RECORD_BYTES (QUESTION_MAX_ANSWER - 1024)
#define PATIENCE_MS 5000
#define ENOUGH 1

struct search {
	const json_t *input;
	int64_t give_up_ms;
	struct suggestion *suggestion; /* or else the records are wanted */
	json_t *records;	       /* the newest first */
	size_t bytes;
	bool more;
};

/* ---- The question ---- */

static int read_count(const json_t *asked, const char *key, json_int_t max, json_int_t *ret,
		      struct error *err)
{
	const json_t *value = json_at(asked, key);

	if (value && (json_integer_value(value) < 1 || json_integer_value(value) > max))
		return error_msg(err, EINVAL, "%s must be a whole number from 1 to %lld", key, max);
	if (value)
		*ret = json_integer_value(value);
	return 0;
}

static bool are_verdicts(json_t *list)
{
	size_t known = 0;

	for (const char *const *verdict = JSON_KEYS("allow", "deny", "audit", "skip"); *verdict;
	     verdict++)
		known += json_has_text(list, *verdict);
	return known > 0 && known == json_array_size(list);
}

/* Times in this one form compare as text. */
static bool is_time(const char *text)
{
	static const char form[] = "0000-00-00T00:00:00.000Z";

	for (size_t i = 0; text && i < sizeof(form); i++)
		if (form[i] == '0' ? text[i] < '0' || text[i] > '9' : text[i] != form[i])
			return false;
	return text;
}

int history_prepare(const json_t *plan, const json_t *asked, json_t **ret, struct error *err)
{
	bool rules = text_equal(json_text(asked, "about"), "egress-rules");
	json_t *verdict = json_at(asked, "verdict"), *input;
	auto_json json_t *verdicts =
		json_is_string(verdict) ? json_pack("[O]", verdict) : json_incref(verdict);
	const char *from = json_text(asked, "from") ?: "";
	json_int_t seconds = 0, limit = DEFAULT_LIMIT;
	char since[CLOCK_TEXT_SIZE] = "";
	int r = read_count(asked, "seconds", MAX_SECONDS, &seconds, err)
			?: read_count(asked, "limit", MAX_LIMIT, &limit, err);

	if (r < 0)
		return r;
	if (verdict && !are_verdicts(verdicts))
		return error_msg(err, EINVAL, "verdict takes allow, deny, audit or skip");
	if (json_at(asked, "from") && !is_time(from))
		return error_msg(err, EINVAL, "from must be the time of a record");
	if (seconds)
		clock_format(since, clock_wall_ms() - seconds * 1000);
	if (rules) {
		json_decref(verdicts);
		verdicts = json_pack("[ss]", "deny", "audit");
	}
	input = json_pack("{sO sO sO sO* sO* ss sI sb}", "namespace", json_at(plan, "namespace"),
			  "pod", json_at(plan, "name"), "uid", json_at(plan, "uid"), "sandbox",
			  json_at(plan, "sandbox"), "verdicts", verdicts, "from",
			  strcmp(from, since) > 0 ? from : since, "limit", limit, "rules", rules);
	if (!input)
		return error_msg(err, ENODATA, "the pod has no namespace to keep records under");
	*ret = input;
	return 0;
}

/* ---- The records ---- */

static bool has_same(const json_t *record, const json_t *input, const char *key)
{
	return text_equal(json_text(record, key), json_text(input, key));
}

static bool is_wanted(const json_t *input, const json_t *record)
{
	const json_t *verdicts = json_at(input, "verdicts");

	return (has_same(record, input, "uid") || has_same(record, input, "sandbox")) &&
	       (!verdicts || json_has_text(verdicts, json_text(record, "verdict")) ||
		text_equal(json_text(record, "kind"), "dropped") ||
		(json_flag(input, "rules") && suggestion_is_answer(record)));
}

/* Most of a long trail is allowed traffic, which is not worth parsing to find a refusal. */
static bool is_surely_unwanted(const json_t *input, struct span line)
{
	static const char allowed[] = ",\"verdict\":\"allow\",", lookup[] = "\"kind\":\"dns\"";
	const json_t *verdicts = json_at(input, "verdicts");

	return verdicts && !json_has_text(verdicts, "allow") &&
	       memmem(line.ptr, line.len, allowed, sizeof(allowed) - 1) &&
	       !(json_flag(input, "rules") &&
		 memmem(line.ptr, line.len, lookup, sizeof(lookup) - 1));
}

static int take_line(struct search *search, struct span line)
{
	auto_json json_t *record = NULL;

	if (is_surely_unwanted(search->input, line))
		return 0;
	record = json_loadb((const char *)line.ptr, line.len, 0, NULL);
	if (!json_text(record, "time"))
		return 0;
	if (strcmp(json_text(record, "time"), json_text(search->input, "from")) < 0)
		return ENOUGH;
	if (!is_wanted(search->input, record))
		return 0;
	if (search->suggestion)
		return suggestion_add(search->suggestion, record);

	json_object_del(record, "seq");
	json_object_del(record, "hash");
	search->bytes += json_dumpb(record, NULL, 0, JSON_COMPACT | JSON_ENSURE_ASCII) + 1;
	search->more =
		search->bytes > MAX_RECORD_BYTES ||
		(json_int_t)json_array_size(search->records) == json_int(search->input, "limit");
	if (search->more)
		return ENOUGH;
	return json_array_append(search->records, record) < 0 ? -ENOMEM : 0;
}

static int on_line(void *ctx, struct span line, struct error *err)
{
	int r = take_line(ctx, line);

	return r < 0 ? error_oom(err) : r;
}

static int on_segment(void *paths, const struct segment *segment, struct error *err)
{
	if (segment->class != CLASS_EGRESS)
		return 0;
	return strv_add(paths, "%s", segment->path) < 0 ? error_oom(err) : 0;
}

static int search_trail(struct search *search, int root, struct error *err)
{
	const char *namespace = json_text(search->input, "namespace") ?: "";
	const char *pod = json_text(search->input, "pod") ?: "";
	auto_strv struct strv paths = { 0 };
	int r;

	if (!trail_name_is_valid(span_from(namespace)) || !trail_name_is_valid(span_from(pod)))
		return error_msg(err, EINVAL, "the pod has no name to keep records under");
	r = trail_walk(root, namespace, pod, on_segment, &paths, err);
	for (size_t i = paths.len; r == 0 && !search->more && i-- > 0;) {
		r = trail_read_back(root, paths.items[i], on_line, search, err);
		search->more |= r == 0 && i > 0 && clock_monotonic_ms() > search->give_up_ms;
	}
	return r < 0 ? r : 0;
}

static json_t *reversed(const json_t *array)
{
	auto_json json_t *copy = json_array();

	for (size_t i = json_array_size(array); i-- > 0;)
		if (json_array_append(copy, json_array_get(array, i)) < 0)
			return NULL;
	return take_ptr(&copy);
}

int history_read(const char *store, const json_t *input, json_t *result, struct error *err)
{
	bool rules = json_flag(input, "rules"), incomplete = false;
	auto_with(suggestion_free) struct suggestion *suggestion = rules ? suggestion_new() : NULL;
	auto_json json_t *records = json_array();
	auto_close int root = open(store, O_DIRECTORY | O_CLOEXEC);
	struct search search = { .input = input,
				 .give_up_ms = clock_monotonic_ms() + PATIENCE_MS,
				 .suggestion = suggestion,
				 .records = records };
	int r;

	if (root < 0)
		return error_set(err, errno, "open the audit store");
	if (!records || (rules && !suggestion))
		return error_oom(err);
	r = search_trail(&search, root, err);
	if (r < 0)
		return r;
	r = rules ? json_object_set_new(result, "allow", suggestion_rules(suggestion, &incomplete))
		  : json_object_set_new(result, "records", reversed(records));
	if (r < 0 ||
	    json_object_set_new(result, "more", json_boolean(search.more || incomplete)) < 0)
		return error_oom(err);
	return 0;
}

int history_job(const json_t *input, json_t *result, struct error *err)
{
	return task_enter_cgroup(err) ?: history_read(AUDIT_DIRECTORY, input, result, err);
}
