/*
 * The controller repeats all that it knows on each connection. So each pod has a small file in the
 * node's memory with what was last recorded of each topic, and only a difference is news.
 */
#include "node/audit/milestones.h"

#include "lib/audit/fields.h"
#include "lib/fs.h"
#include "lib/text.h"
#include "node/audit.h"
#include "node/plans.h"

#define MAX_FILE 4096
#define RULES_ROOM 4096

static int directory = -1;

static bool is_usable(const char *uid)
{
	return directory >= 0 && !text_empty(uid) && *uid != '.' && !strchr(uid, '/');
}

/* Notes the topic's state, which is empty at first, and returns whether it has changed. */
static bool is_news(const json_t *plan, const char *topic, const char *state)
{
	const char *uid = json_text(plan, "uid");
	auto_buf struct buf before = { 0 }, after = { 0 };
	auto_json json_t *states = NULL;

	if (!is_usable(uid))
		return false;
	if (fs_read(directory, uid, MAX_FILE, &before, NULL) == 0)
		states = json_loadb((const char *)before.data, before.len, 0, NULL);
	if (text_equal(json_text(states, topic) ?: "", state))
		return false;
	states = states ?: json_object();
	if (json_object_set_new(states, topic, json_string(state)) == 0 &&
	    json_append_to(&after, states) == 0)
		fs_replace(directory, uid, buf_span(&after), 0600, NULL);
	return true;
}

static json_t *record_new(const char *event)
{
	return json_pack("{ss ss}", "kind", "lifecycle", "event", event);
}

static void write_record(const json_t *plan, json_t *record)
{
	auto_json json_t *subject = audit_subject(plan);

	audit_write(subject, subject ? record : NULL);
	audit_flush();
}

/* A credential stands for its name alone: no secret goes into a digest, and no renewal is news. */
static int digest_egress(json_t *egress, char out[DIGEST_TEXT_SIZE])
{
	auto_json json_t *copy = json_copy(egress) ?: json_object(), *rules = json_array();
	auto_free char *text = NULL;
	json_t *rule;
	size_t i;

	json_array_foreach(json_at(egress, "rules"), i, rule) {
		auto_json json_t *bare = json_copy(rule);

		json_object_del(bare, "credential");
		json_object_set(bare, "credential", json_at(rule, "credential", "name"));
		if (json_array_append(rules, bare) < 0)
			return -ENOMEM;
	}
	if (json_object_set(copy, "rules", rules) == 0)
		text = json_dumps(copy, JSON_COMPACT | JSON_SORT_KEYS);
	if (!text)
		return -ENOMEM;
	digest_text(out, span_from(text));
	return 0;
}

/* One rule of a policy can be several in a plan. */
static void add_ids(json_t *record, const char *key, const json_t *rules)
{
	auto_json json_t *ids = json_array();
	const json_t *rule;
	size_t i;

	json_array_foreach(rules, i, rule)
		if (i == 0 ||
		    !json_equal(json_at(rule, "id"), json_at(json_array_get(rules, i - 1), "id")))
			json_array_append(ids, json_at(rule, "id"));
	field_set_list(record, key, ids, RULES_ROOM);
}

static void follow_egress(const json_t *plan)
{
	json_t *egress = json_at(plan, "egress");
	auto_json json_t *record = NULL;
	char digest[DIGEST_TEXT_SIZE];

	if (digest_egress(egress, digest) < 0 || !is_news(plan, "egress", digest))
		return;
	record = record_new("egress");
	add_ids(record, "rules", json_at(egress, "rules"));
	if (json_at(egress, "deny"))
		add_ids(record, "denies", json_at(egress, "deny"));
	field_set_text(record, "digest", digest, FIELD_NAME);
	write_record(plan, record);
}

static void follow_quarantine(const json_t *plan)
{
	const json_t *terms = json_at(plan, "quarantine");
	auto_json json_t *record = NULL;

	if (!is_news(plan, "quarantine", terms ? "yes" : ""))
		return;
	record = record_new(terms ? "quarantined" : "released");
	field_set_text(record, "reason", json_text(terms, "reason"), FIELD_PATH);
	field_set_text(record, "by", json_text(terms, "by"), FIELD_NAME);
	write_record(plan, record);
}

void milestones_follow_plan(const char *uid)
{
	const json_t *plan = plans_get(uid);

	if (!is_usable(uid))
		return;
	if (!plan) {
		unlinkat(directory, uid, 0);
		return;
	}
	follow_quarantine(plan);
	follow_egress(plan);
}

void milestones_note_claim(const json_t *body)
{
	const json_t *plan = plans_get(json_text(body, "uid") ?: "");
	const char *claim = json_text(body, "claim");
	auto_json json_t *record = record_new("claimed");

	if (claim && is_news(plan, "claim", claim)) {
		field_set_text(record, "claim", claim, FIELD_NAME);
		write_record(plan, record);
	}
}

void milestones_note_silent_shim(const json_t *plan)
{
	auto_json json_t *record = record_new("partial");

	if (!is_news(plan, "partial", "yes"))
		return;
	field_set_text(record, "reason",
		       "the pod's shim is from an earlier release: only egress, its rules and the "
		       "gateway's requests are recorded",
		       FIELD_PATH);
	write_record(plan, record);
}

void milestones_sweep(void)
{
	auto_with(closedir) DIR *dir = directory < 0 ? NULL : fs_open_dir(directory, ".");
	struct dirent *entry;

	while (dir && (entry = fs_next(dir)))
		if (!plans_get(entry->d_name))
			unlinkat(directory, entry->d_name, 0);
}

int milestones_start(const char *path, struct error *err)
{
	int r = fs_make_dirs(AT_FDCWD, path, 0700, err);

	if (r < 0)
		return r;
	close_fd(&directory);
	directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return directory < 0 ? error_set(err, errno, "open %s", path) : 0;
}
