#include "controller/snapshot/status.h"

#include "controller/snapshot/fingerprint.h"
#include "controller/snapshot/record.h"
#include "lib/kube/object.h"
#include "lib/kube/value.h"
#include "lib/text.h"

#define ALPHANUMERIC "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define MAX_WORD 128
#define MAX_LABEL 63
/* Sums of sizes cannot overflow, and a time has four digits in its year. */
#define MAX_NUMBER ((json_int_t)1 << 47)
#define REASON_UNFORKABLE "SharedVolumes"

struct verdict {
	bool holds;
	const char *reason;
	char message[1024];
};

struct draft {
	const json_t *snapshot;
	const struct snapshot_news *news;
	int64_t now_ms;
	json_t *status;
	const char *node;
	const json_t *stored; /* the report, if it says that the node has this very snapshot */
	struct verdict ready, durable, forkable;
};

#define SAY(verdict, truth, why, ...)                           \
	((verdict)->holds = (truth), (verdict)->reason = (why), \
	 (void)text_print((verdict)->message, sizeof((verdict)->message), __VA_ARGS__))

int snapshot_wait(struct snapshot_news *news, const char *reason, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(news->message, sizeof(news->message), format, arguments);
	va_end(arguments);
	news->reason = reason;
	return 0;
}

static bool is_word(const char *text)
{
	return !text_empty(text) && strlen(text) <= MAX_WORD &&
	       !text[strspn(text, ALPHANUMERIC "-_.:+")];
}

bool snapshot_is_cpu(const char *text)
{
	return !text_empty(text) && strlen(text) <= MAX_LABEL &&
	       !text[strspn(text, ALPHANUMERIC "-_.")] && strchr(ALPHANUMERIC, text[0]) &&
	       strchr(ALPHANUMERIC, text[strlen(text) - 1]);
}

static bool is_number(const json_t *value)
{
	return json_is_integer(value) && json_integer_value(value) >= 0 &&
	       json_integer_value(value) <= MAX_NUMBER;
}

static bool says(const json_t *report, const char *state)
{
	return text_equal(json_text(report, "state"), state);
}

static const char *cause_in(const json_t *report, const char *field)
{
	const char *text = json_text(report, field);

	return text_empty(text) ? "it gave no cause" : text;
}

static int copy_if(bool valid, json_t *to, const json_t *from, const char *field)
{
	return valid && json_object_set(to, field, json_at(from, field)) < 0 ? -ENOMEM : 0;
}

static json_t *vm_of(const json_t *given)
{
	static const char *const fields[] = { "cpus", "memoryMiB", "diskMiB" };
	auto_json json_t *vm = json_object();

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		if (copy_if(is_number(json_at(given, fields[i])), vm, given, fields[i]) < 0)
			return NULL;
	return copy_if(json_flag(given, "shares"), vm, given, "shares") < 0 ? NULL : take_ptr(&vm);
}

/* These never change, so a node cannot later pass off another snapshot as this one. */
static int record_facts(struct draft *draft, const json_t *report)
{
	static const char *const words[] = { "digest", "runtime" };
	static const char *const numbers[] = { "sizeBytes", "pauseMs", "captureMs" };
	const char *accelerator = json_text(report, "accelerator");
	json_t *status = draft->status, *about = json_at(report, "about");
	int r = 0;

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		r = r ?: copy_if(is_word(json_text(report, words[i])), status, report, words[i]);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		r = r
			    ?: copy_if(is_number(json_at(report, numbers[i])), status, report,
				       numbers[i]);
	if (r < 0 ||
	    copy_if(snapshot_is_cpu(json_text(report, "cpu")), status, report, "cpu") < 0 ||
	    copy_if(text_equal(accelerator, "kvm") || text_equal(accelerator, "emulated"), status,
		    report, "accelerator") < 0 ||
	    json_object_set_new(status, "vm", vm_of(json_at(report, "vm"))) < 0)
		return -ENOMEM;
	if (is_number(json_at(report, "takenAt")) &&
	    json_object_set_new(status, "takenAt", kube_time(json_int(report, "takenAt"))) < 0)
		return -ENOMEM;
	if (snapshot_is_import(draft->snapshot) && json_is_object(about) &&
	    json_dumpb(about, NULL, 0, JSON_COMPACT) <= FINGERPRINT_MAX_BYTES &&
	    json_object_set(status, "fingerprint", about) < 0)
		return -ENOMEM;
	json_object_del(status, "reservedBytes");
	return 0;
}

static void repeat(const struct draft *draft, const char *type, struct verdict *verdict)
{
	SAY(verdict, kube_condition_is_true(draft->snapshot, type),
	    json_text(kube_condition(draft->snapshot, type), "reason"), "%s",
	    snapshot_message(draft->snapshot, type));
}

/* ---- Until it is stored ---- */

static int follow_order(struct draft *draft)
{
	const struct snapshot_news *news = draft->news;
	const json_t *report = news->report;
	bool failed = true;

	if (says(report, "Stored") && is_word(json_text(report, "digest")) &&
	    is_number(json_at(report, "sizeBytes")))
		return record_facts(draft, report);
	if (says(report, "Stored")) {
		SAY(&draft->ready, false, REASON_SNAPSHOT_FAILED,
		    "The node %s reported no valid digest and size", draft->node);
	} else if (says(report, "Failed")) {
		SAY(&draft->ready, false, REASON_SNAPSHOT_FAILED, "It failed on the node %s: %s",
		    draft->node, cause_in(report, "message"));
	} else if (news->reason) {
		SAY(&draft->ready, false, news->reason, "%s", news->message);
		failed = news->fatal;
	} else {
		bool import = snapshot_is_import(draft->snapshot);
		const char *delay = json_text(report, "message");

		SAY(&draft->ready, false, import ? "Importing" : "Capturing",
		    "The node %s is %s%s%s", draft->node,
		    import ? "reading it from the bucket" : "taking it",
		    delay ? ", and will try again after: " : "", delay ?: "");
		failed = false;
	}
	if (!failed)
		return 0;
	json_object_del(draft->status, "reservedBytes");
	return json_object_set_new(draft->status, "failedAt", kube_time(draft->now_ms));
}

/* ---- From then on ---- */

static void judge_durable(struct draft *draft)
{
	struct verdict *verdict = &draft->durable;

	repeat(draft, "Durable", verdict);
	if (verdict->holds || json_flag(draft->stored, "durable"))
		SAY(verdict, true, "Uploaded", "It is in the bucket");
	else if (json_text(draft->stored, "uploadError"))
		SAY(verdict, false, "UploadFailed", "The node %s will try again: %s", draft->node,
		    cause_in(draft->stored, "uploadError"));
	else if (draft->stored && draft->news->node_has_bucket)
		SAY(verdict, false, "Uploading", "The node %s is uploading it", draft->node);
	else if (draft->stored)
		SAY(verdict, false, REASON_NO_BUCKET,
		    "It is only on the node %s, which has no bucket", draft->node);
}

static int judge_presence(struct draft *draft)
{
	const json_t *report = draft->news->report;
	bool local = json_flag(draft->status, "local");

	repeat(draft, "Ready", &draft->ready);
	if (draft->stored)
		local = json_flag(draft->stored, "local");
	else if (draft->news->node_is_gone || says(report, "Failed") || says(report, "Stored"))
		local = false;

	if (local || draft->durable.holds)
		SAY(&draft->ready, true, "Stored", "It can be restored");
	else if (draft->news->node_is_gone)
		SAY(&draft->ready, false, REASON_SNAPSHOT_LOST,
		    "It was only on the node %s, which is gone", draft->node);
	else if (says(report, "Failed") || says(report, "Stored"))
		SAY(&draft->ready, false, REASON_SNAPSHOT_LOST,
		    "It was only on the node %s, which has lost it: %s", draft->node,
		    cause_in(report, "message"));
	if (!draft->ready.holds)
		SAY(&draft->durable, false, REASON_SNAPSHOT_LOST, "It never reached a bucket");
	return json_object_set(draft->status, "local", json_boolean(local));
}

static void judge_forkable(struct draft *draft)
{
	struct verdict *verdict = &draft->forkable;

	repeat(draft, "Forkable", verdict);
	if (text_equal(verdict->reason, REASON_UNFORKABLE) ||
	    (draft->stored && !json_flag(draft->stored, "forkable")))
		SAY(verdict, false, REASON_UNFORKABLE,
		    "Its pod had a volume that is shared with the node, whose files it lacks");
	else if (snapshot_is_reserved(draft->snapshot))
		SAY(verdict, false, "Reserved", "It is a save, which only the Sandbox %s resumes",
		    json_text(draft->snapshot, "spec", "sandboxName") ?: "");
	else if (!draft->ready.holds)
		SAY(verdict, false, "NotReady", "It is not Ready");
	else
		SAY(verdict, true, "Forkable", "Any number of pods can continue it");
}

static int follow_stored(struct draft *draft)
{
	const json_t *report = draft->news->report;

	if (says(report, "Stored") &&
	    json_equal(json_at(report, "digest"), json_at(draft->status, "digest")))
		draft->stored = report;
	judge_durable(draft);
	if (judge_presence(draft) < 0)
		return -ENOMEM;
	judge_forkable(draft);
	return copy_if(is_number(json_at(draft->stored, "uploadMs")) &&
			       !json_at(draft->status, "uploadMs"),
		       draft->status, draft->stored, "uploadMs");
}

static int add_condition(const struct draft *draft, const char *type, const struct verdict *verdict)
{
	struct kube_condition condition = { type, verdict->holds ? "True" : "False",
					    verdict->reason, verdict->message,
					    json_int(draft->snapshot, "metadata", "generation") };

	if (!verdict->reason)
		return 0;
	return json_array_append_new(
		json_at(draft->status, "conditions"),
		kube_condition_new(draft->snapshot, &condition, draft->now_ms));
}

static int judge(struct draft *draft)
{
	enum snapshot_stage stage = snapshot_stage(draft->snapshot);

	if (kube_is_deleting(draft->snapshot) || stage == SNAPSHOT_FAILED) {
		repeat(draft, "Ready", &draft->ready);
		repeat(draft, "Durable", &draft->durable);
		if (draft->news->reason)
			SAY(&draft->ready, false, draft->news->reason, "%s", draft->news->message);
		return 0;
	}
	if (stage != SNAPSHOT_STORED && follow_order(draft) < 0)
		return -ENOMEM;
	return json_at(draft->status, "digest") ? follow_stored(draft) : 0;
}

json_t *snapshot_status(const json_t *snapshot, const struct snapshot_news *news, int64_t now_ms)
{
	auto_json json_t *status = json_pack("{ss}", "id", snapshot_id(snapshot));
	struct draft draft = { snapshot, news, now_ms, .status = status };

	if ((json_at(snapshot, "status") &&
	     json_object_update_missing(status, json_at(snapshot, "status")) < 0) ||
	    (news->binding && json_object_update(status, news->binding) < 0) ||
	    json_object_set_new(status, "conditions", json_array()) < 0)
		return NULL;
	draft.node = json_text(status, "node") ?: "";
	if (judge(&draft) < 0 || add_condition(&draft, "Ready", &draft.ready) < 0 ||
	    add_condition(&draft, "Durable", &draft.durable) < 0 ||
	    add_condition(&draft, "Forkable", &draft.forkable) < 0)
		return NULL;
	return take_ptr(&status);
}
