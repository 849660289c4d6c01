#include "controller/api/sandbox_life.h"

#include "controller/api/sandbox_objects.h"
#include "controller/pod.h"
#include "lib/clock.h"
#include "lib/kube/value.h"
#include "lib/names.h"
#include "lib/text.h"

#include <sys/param.h>

#define FIRST_BACKOFF_MS 5000
#define LAST_BACKOFF_MS 300000
/* A pod that lives this long ends a run of failures. */
#define HEALTHY_MS 600000

/* Whether the time has come. If not, it is noted as one to wake at. */
static bool is_due(struct sandbox_life *life, int64_t due_ms, int64_t now_ms)
{
	if (due_ms > now_ms && (!life->next_ms || due_ms < life->next_ms))
		life->next_ms = due_ms;
	return due_ms <= now_ms;
}

static int64_t time_or(const char *text, int64_t fallback_ms)
{
	int64_t ms;

	return text && kube_time_parse(text, &ms) == 0 ? ms : fallback_ms;
}

static void check_lifetime(struct sandbox_life *life, const struct life_terms *terms,
			   int64_t now_ms)
{
	char when[CLOCK_TEXT_SIZE];

	life->expired = is_due(life, terms->expires_ms, now_ms);
	if (!life->expired && !(terms->warns_ms && is_due(life, terms->warns_ms, now_ms)))
		return;
	clock_format(when, terms->expires_ms);
	life->expiring.reason = life->expired ? "MaxLifetimeReached" : "MaxLifetimeNear";
	text_print(life->expiring.message, sizeof(life->expiring.message),
		   "The maximum lifetime, which %s sets, %s at %.19sZ", terms->source,
		   life->expired ? "ended" : "ends", when);
}

/*
 * The backoff needs no counter, and so survives a change of leader: each pod must be as old as the
 * run of failures was when it was made, which doubles the wait every time.
 */
static void check_failure(struct sandbox_life *life, const json_t *sandbox, const json_t *pod,
			  int64_t now_ms)
{
	const json_t *run = kube_condition(sandbox, CONDITION_FAILED);
	int64_t born_ms = time_or(json_text(pod, "metadata", "creationTimestamp"), now_ms);
	int64_t began_ms = time_or(json_text(run, "lastTransitionTime"), now_ms);
	int64_t due_ms = born_ms + MIN(MAX(born_ms - began_ms, FIRST_BACKOFF_MS), LAST_BACKOFF_MS);
	struct life_notice *notice = &life->failed;

	/* kubelet gives a terminal phase also to a pod that was merely deleted. */
	life->retrying =
		text_equal(json_text(pod, "status", "phase"), "Failed") &&
		(!kube_is_deleting(pod) || text_equal(json_text(run, "reason"), REASON_REPLACING));
	if (life->retrying) {
		life->replacing = is_due(life, due_ms, now_ms);
		notice->reason = REASON_REPLACING;
		text_print(notice->message, sizeof(notice->message),
			   "The pod with the UID %s failed, and another will take its place",
			   kube_uid(pod));
	} else if (run && !(pod && is_due(life, born_ms + HEALTHY_MS, now_ms))) {
		notice->reason = "PodReplaced";
		text_print(notice->message, sizeof(notice->message),
			   "An earlier pod failed, so replacements are spaced out");
	}
}

static void check_drift(struct sandbox_life *life, const json_t *sandbox, const json_t *pod,
			const struct life_terms *terms, const struct settings *settings)
{
	const char *made_from = kube_annotation(pod, ANNOTATION_SPEC_HASH);
	const char *cause = "spec.podTemplate.spec has changed since the pod was made";
	const char *outcome = "Delete the pod to get a new one";
	auto_json json_t *next = NULL;
	struct error err = { 0 };

	if (made_from ? text_equal(made_from, json_text(sandbox, "spec", "podSpecHash"))
		      : json_text(pod, "spec", "runtimeClassName") != NULL)
		return;
	life->outdated.reason = made_from ? "TemplateChanged" : "NotSandboxed";
	if (!made_from)
		cause = "The pod has no runtime class, so it is no microVM and no EgressPolicy "
			"confines it";
	if (sandbox_pod(sandbox, settings, &next, &err) < 0) {
		outcome = "A new one would be refused: ";
	} else if (terms->replaces_outdated) {
		outcome = "It is being replaced";
		life->replacing = true;
	}
	text_print(life->outdated.message, sizeof(life->outdated.message), "%s. %s%s", cause,
		   outcome, err.message);
}

int sandbox_life(const json_t *sandbox, const json_t *pod, const struct life_terms *terms,
		 const struct settings *settings, int64_t now_ms, struct sandbox_life *life,
		 struct error *err)
{
	const char *shutdown = json_text(sandbox, "spec", "shutdownTime");
	const char *suspend = kube_annotation(sandbox, ANNOTATION_SUSPEND_AT);
	int64_t shutdown_ms = time_or(shutdown, INT64_MAX);
	int64_t suspend_ms = time_or(suspend, INT64_MAX);

	*life = (struct sandbox_life){
		.suspended = text_equal(json_text(sandbox, "spec", "operatingMode"), "Suspended"),
	};
	if (suspend_ms != INT64_MAX)
		life->suspended |= is_due(life, suspend_ms, now_ms);
	if (terms->expires_ms && terms->expires_ms < shutdown_ms)
		check_lifetime(life, terms, now_ms);
	else if (shutdown_ms != INT64_MAX)
		life->expired = is_due(life, shutdown_ms, now_ms);

	if (!life->expired && !life->suspended) {
		if (terms->replaces_failed)
			check_failure(life, sandbox, pod, now_ms);
		if (pod)
			check_drift(life, sandbox, pod, terms, settings);
	}
	if (shutdown && shutdown_ms == INT64_MAX)
		return error_msg(err, EINVAL,
				 "spec.shutdownTime: write it as in 2030-01-31T18:00:00Z");
	if (suspend && suspend_ms == INT64_MAX)
		return error_msg(err, EINVAL,
				 "the annotation " ANNOTATION_SUSPEND_AT
				 ": write it as in 2030-01-31T18:00:00Z");
	return 0;
}
