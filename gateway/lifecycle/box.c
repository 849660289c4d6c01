#include "gateway/lifecycle/box.h"

#include "lib/clock.h"
#include "lib/fork.h"
#include "lib/json_guard.h"
#include "lib/kube/value.h"
#include "lib/names.h"
#include "lib/sandbox.h"
#include "lib/text.h"
#include "lib/vm_size.h"

#define RECORD_VERSION 1

json_t *box_holder(const struct box *box)
{
	return box->claim ?: box->sandbox;
}

static int64_t time_of(const char *text)
{
	int64_t ms;

	return text && kube_time_parse(text, &ms) == 0 ? ms : 0;
}

static int64_t shutdown_ms(const struct box *box)
{
	return time_of(box->claim ? json_text(box->claim, "spec", "lifecycle", "shutdownTime")
				  : json_text(box->sandbox, "spec", "shutdownTime"));
}

static const char *ready_reason(const json_t *object)
{
	return json_text(kube_condition(object, "Ready"), "reason");
}

enum box_state box_state(const struct box *box, int64_t now_ms)
{
	const char *owner = kube_controller(box->sandbox).kind;
	int64_t end_ms = shutdown_ms(box);

	if (!box->sandbox || kube_is_deleting(box->sandbox) || kube_is_deleting(box->claim) ||
	    text_equal(owner, "SandboxWarmPool") ||
	    (text_equal(owner, "SandboxClaim") && !box->claim))
		return BOX_GONE;
	if ((end_ms && end_ms <= now_ms) ||
	    text_equal(ready_reason(box->sandbox), "SandboxExpired"))
		return BOX_GONE;
	return suspension_is_wanted(box->sandbox, now_ms) ? BOX_PAUSED : BOX_RUNNING;
}

json_t *record_read(const json_t *object)
{
	const char *text = kube_annotation(object, ANNOTATION_SDK_RECORD);
	unsigned n_failures = json_failures();
	auto_json json_t *record = text ? json_loads(text, 0, NULL) : NULL;

	if (json_failures() != n_failures)
		return NULL;
	return json_int(record, "version") == RECORD_VERSION ? take_ptr(&record) : json_object();
}

json_t *box_record(const struct box *box)
{
	return record_read(box_holder(box));
}

int record_write(json_t *manifest, json_t *record)
{
	auto_json json_t *taken = record, *addition = NULL;
	auto_free char *text = NULL;

	if (json_object_set_new(record, "version", json_integer(RECORD_VERSION)) < 0)
		return -ENOMEM;
	text = json_dumps(taken, JSON_COMPACT | JSON_SORT_KEYS);
	addition = json_pack("{s{s{ss}}}", "metadata", "annotations", ANNOTATION_SDK_RECORD, text);
	return json_object_update_recursive(manifest, addition) < 0 ? -ENOMEM : 0;
}

bool box_pauses_at_deadline(const struct box *box)
{
	auto_json json_t *record = box_record(box);

	return json_flag(record, "autoPause") ||
	       kube_annotation(box->sandbox, ANNOTATION_SUSPEND_AT);
}

int64_t box_deadline_ms(const struct box *box)
{
	return time_of(kube_annotation(box->sandbox, ANNOTATION_SUSPEND_AT)) ?: shutdown_ms(box);
}

json_t *box_time(int64_t deadline_ms)
{
	return kube_time(deadline_ms + 999);
}

json_t *box_shutdown_patch(const struct box *box, int64_t deadline_ms)
{
	json_t *fields = json_pack("{so}", "shutdownTime",
				   deadline_ms ? box_time(deadline_ms) : json_null());

	return json_pack("{s{ss} so}", "metadata", "uid", kube_uid(box_holder(box)), "spec",
			 box->claim ? json_pack("{so}", "lifecycle", fields) : fields);
}

json_t *box_auto_pause_patch(const struct box *box, int64_t deadline_ms)
{
	return json_pack("{s{ss s{ss so}}}", "metadata", "uid", kube_uid(box->sandbox),
			 "annotations", ANNOTATION_SAVE_ON_SUSPEND, "true", ANNOTATION_SUSPEND_AT,
			 deadline_ms ? box_time(deadline_ms) : json_null());
}

/* Whoever may annotate the holder can write a record, and must not spoil others' lists with it. */
int64_t box_started_ms(const struct box *box, const json_t *record)
{
	json_int_t ms = json_int(record, "startedMs");

	if (ms > 0 && ms < BOX_NEVER_MS)
		return ms;
	return time_of(json_text(box_holder(box), "metadata", "creationTimestamp"));
}

const char *box_template(const struct box *box, const json_t *record)
{
	return json_text(record, "template") ?: json_text(box->claim, "spec", "warmPoolRef", "name") ?: "";
}

static json_t *metadata_of(const json_t *record)
{
	auto_json json_t *metadata = json_object();
	const char *key;
	json_t *value;

	json_object_foreach(json_at(record, "metadata"), key, value)
		if (json_is_string(value) && json_object_set(metadata, key, value) < 0)
			return NULL;
	return take_ptr(&metadata);
}

static json_t *time_text(int64_t ms)
{
	char text[CLOCK_TEXT_SIZE];

	clock_format(text, ms);
	return json_string(text);
}

/* The directory keeps the size in place of the pod's spec. */
static json_t *size_of(const json_t *sandbox)
{
	return json_incref(json_at(sandbox, "size"))
		       ?: vm_size_of(json_at(sandbox, "spec", "podTemplate", "spec"));
}

json_t *box_describe(const struct box *box, int64_t now_ms)
{
	auto_json json_t *size = size_of(box->sandbox);
	auto_json json_t *record = box_record(box);
	const char *template = box_template(box, record);
	bool paused = box_state(box, now_ms) == BOX_PAUSED;
	int64_t end_ms = box_deadline_ms(box);
	char id[SANDBOX_ID_SIZE];

	if (!record || sandbox_id(box->sandbox, id) < 0)
		return NULL;
	if (end_ms <= 0 || end_ms > BOX_NEVER_MS)
		end_ms = BOX_NEVER_MS;
	return json_pack(
		"{ss ss ss ss* ss ss ss sb so so so sI sI sI ss sn sn s[]}", "sandboxID", id,
		"clientID", "sunaba", "templateID", template, "alias", *template ? template : NULL,
		"name", kube_name(box->sandbox), "namespace", kube_namespace(box->sandbox), "state",
		paused ? "paused" : "running", "ready",
		!paused && kube_condition_is_true(box->sandbox, "Ready"), "metadata",
		metadata_of(record), "startedAt", time_text(box_started_ms(box, record)), "endAt",
		time_text(end_ms), "cpuCount", json_int(size, "cpus"), "memoryMB",
		json_int(size, "memoryMiB"), "diskSizeMB", json_int(size, "diskMiB"), "envdVersion",
		ENVD_VERSION, "pausedRetentionSeconds", "expiresAt", "volumeMounts");
}
