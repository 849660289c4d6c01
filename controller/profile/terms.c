#include "controller/profile/terms.h"

#include "lib/kube/object.h"

#include <sys/param.h>

#define DEFAULT_WARNING_S 300

/* A profile can ask for something, forbid it, or leave it to the others. */
struct vote {
	bool asked, forbidden;
};

bool terms_select(const json_t *profile, struct subject subject)
{
	const json_t *selector = json_at(profile, "compiled", "podSelector");

	if (!profile)
		return false;
	return (subject.pod &&
		kube_selector_matches(selector, json_at(subject.pod, "metadata", "labels"))) ||
	       (subject.sandbox &&
		kube_selector_matches(selector, terms_pod_labels(subject.sandbox)));
}

static void count_vote(struct vote *vote, const json_t *value)
{
	vote->asked |= json_is_true(value);
	vote->forbidden |= json_is_false(value);
}

static bool carries(struct vote vote)
{
	return vote.asked && !vote.forbidden;
}

static const json_t *first_by_name(const json_t *so_far, const json_t *profile)
{
	return so_far && strcmp(json_text(so_far, "id"), json_text(profile, "id")) < 0 ? so_far
										       : profile;
}

/* Names break ties, so that every replica compiles the same plan. */
static void tighten(struct terms *terms, const json_t *profile)
{
	const char *id = json_text(profile, "id");
	int64_t sleep_s = json_int(profile, "compiled", "sleep");

	for (enum limit limit = 0; limit < N_LIMITS; limit++) {
		int64_t value = json_int(profile, "compiled", limit_field(limit));
		int64_t lowest = terms->limits[limit].value;

		if (value && (!lowest || value < lowest ||
			      (value == lowest && strcmp(id, terms->limits[limit].source) < 0))) {
			terms->limits[limit].value = value;
			terms->limits[limit].source = id;
		}
	}
	if (sleep_s && (!terms->sleep_s || sleep_s < terms->sleep_s))
		terms->sleep_s = sleep_s;
	if (json_at(profile, "compiled", "afterRestore"))
		terms->hook_giver = first_by_name(terms->hook_giver, profile);
	if (!json_at(profile, "accepted"))
		terms->unreadable = first_by_name(terms->unreadable, profile);
}

struct terms terms_merge(const struct ceilings *ceilings, const json_t *profiles,
			 struct subject subject)
{
	struct vote failed = { 0 }, outdated = { 0 }, suspend = { 0 }, eviction = { 0 },
		    expiry = { 0 };
	struct terms terms = { 0 };
	const json_t *profile;
	const char *name;
	int64_t lifetime;

	for (enum limit limit = 0; limit < N_LIMITS; limit++) {
		terms.limits[limit].value = ceilings->limits[limit];
		terms.limits[limit].source = CEILINGS_SOURCE;
	}
	json_object_foreach((json_t *)profiles, name, profile) {
		const json_t *compiled = json_at(profile, "compiled");

		if (!terms_select(profile, subject))
			continue;
		tighten(&terms, profile);
		terms.warning_s = MAX(terms.warning_s, json_int(compiled, "warning"));
		terms.opens_ports |= json_at(compiled, "tcp") || json_at(compiled, "udp");
		terms.has_disk_images |= json_array_size(json_at(compiled, "diskImages")) > 0;
		count_vote(&suspend, json_at(compiled, "onSuspend"));
		count_vote(&eviction, json_at(compiled, "onEviction"));
		count_vote(&expiry, json_at(compiled, "beforeExpiry"));
		count_vote(&failed, json_at(compiled, "onFailure"));
		count_vote(&outdated, json_at(compiled, "onTemplateChange"));
	}
	lifetime = terms.limits[LIMIT_LIFETIME].value;
	terms.warning_s = terms.warning_s ? MIN(terms.warning_s, lifetime)
					  : MIN(DEFAULT_WARNING_S, (lifetime + 1) / 2);
	/* A pod's successor would be refused. */
	terms.replaces_failed = carries(failed) && !terms.unreadable;
	terms.replaces_outdated = carries(outdated) && !terms.unreadable;
	terms.saves_on_suspend = carries(suspend);
	terms.saves_on_eviction = carries(eviction);
	terms.saves_before_expiry = carries(expiry);
	return terms;
}
