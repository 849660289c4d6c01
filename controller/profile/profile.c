#include "controller/profile/profile.h"

#include "controller/api/lineage.h"
#include "controller/planner.h"
#include "controller/pod.h"
#include "controller/profile/disk_images.h"
#include "controller/profile/limits.h"
#include "controller/profile/saving.h"
#include "lib/clock.h"
#include "lib/kube/value.h"
#include "lib/names.h"
#include "lib/text.h"

/* In place of the time that a lifetime counts from */
#define NOT_BORN 0
#define NOT_KNOWN (-1)

static const json_t *profiles_of(const struct controller *controller, const json_t *object)
{
	return kube_cache_in(controller->caches[CACHE_PROFILES], kube_namespace(object));
}

static bool has_terms(const struct controller *controller, const json_t *object)
{
	for (enum limit limit = 0; limit < N_LIMITS; limit++)
		if (controller->settings->ceilings.limits[limit])
			return true;
	return profiles_of(controller, object);
}

/* ---- Lifetimes ---- */

static int64_t created_ms(const json_t *object)
{
	const char *text = json_text(object, "metadata", "creationTimestamp");
	int64_t ms;

	return text && kube_time_parse(text, &ms) == 0 ? ms : NOT_KNOWN;
}

static bool is_controlled_by(const json_t *object, const char *group, const char *kind)
{
	struct kube_owner owner = kube_controller(object);

	return text_equal(owner.kind, kind) && text_after(owner.api_version, group);
}

/* A claim that the cache has yet to show must not leave a warm member with its own age. */
static int64_t sandbox_born_ms(const struct controller *controller, const json_t *sandbox)
{
	if (is_controlled_by(sandbox, EXTENSIONS_GROUP, "SandboxWarmPool"))
		return lineage_owner(controller, CACHE_POOLS, sandbox) ? NOT_BORN : NOT_KNOWN;
	if (is_controlled_by(sandbox, EXTENSIONS_GROUP, "SandboxClaim"))
		return created_ms(lineage_owner(controller, CACHE_CLAIMS, sandbox));
	return created_ms(sandbox);
}

/* Any pod can name a Sandbox as its owner, but only one has its name. */
static bool names_its_sandbox(const json_t *pod)
{
	return text_equal(owning_sandbox(pod), kube_name(pod));
}

static struct subject subject_of(const struct controller *controller, const json_t *pod)
{
	return (struct subject){ pod, names_its_sandbox(pod)
					      ? lineage_owner(controller, CACHE_SANDBOXES, pod)
					      : NULL };
}

static int64_t pod_born_ms(const struct controller *controller, struct subject subject)
{
	return names_its_sandbox(subject.pod) ? sandbox_born_ms(controller, subject.sandbox)
					      : created_ms(subject.pod);
}

/*
 * An owner that is missing is about to be seen, or has gone and takes the pod with it. Until then
 * the pod is neither ended early nor left without an end, and no later plan moves that end away.
 */
static int plan_without_owner(const struct controller *controller, const struct terms *terms,
			      struct subject subject, json_t *plan)
{
	json_t *former =
		json_at(fleet_plan(controller->fleet, kube_uid(subject.pod)), "limits", "lifetime");
	int r = limits_plan(plan, terms, subject, clock_wall_ms());

	if (r < 0 || !former ||
	    json_int(former, "expires") > json_int(plan, "limits", "lifetime", "expires"))
		return r;
	return json_object_set(json_at(plan, "limits"), "lifetime", former) < 0 ? -ENOMEM : 0;
}

static bool asks_for_save(const json_t *sandbox)
{
	return text_equal(kube_annotation(sandbox, ANNOTATION_SAVE_ON_SUSPEND), "true");
}

/* Its pod's labels have no say: it would revive once that had gone. */
static struct terms sandbox_terms(const struct controller *controller, const json_t *sandbox)
{
	struct terms terms =
		terms_merge(&controller->settings->ceilings, profiles_of(controller, sandbox),
			    (struct subject){ .sandbox = sandbox });

	/* No profile outvotes it: whoever wrote it counts on getting their work back. */
	terms.saves_on_suspend |= asks_for_save(sandbox);
	return terms;
}

struct life_terms profile_life_terms(const struct controller *controller, const json_t *sandbox)
{
	struct terms terms = sandbox_terms(controller, sandbox);
	struct life_terms life = { .replaces_failed = terms.replaces_failed,
				   .replaces_outdated = terms.replaces_outdated,
				   .saves_on_suspend = terms.saves_on_suspend,
				   .saves_on_eviction = terms.saves_on_eviction,
				   .saves_before_expiry = terms.saves_before_expiry };
	int64_t lifetime = terms.limits[LIMIT_LIFETIME].value;
	int64_t born_ms = lifetime ? sandbox_born_ms(controller, sandbox) : NOT_BORN;

	if (born_ms == NOT_BORN || born_ms == NOT_KNOWN)
		return life;
	life.expires_ms = born_ms + lifetime * 1000;
	life.warns_ms = life.expires_ms - terms.warning_s * 1000;
	text_print(life.source, sizeof(life.source), "%s", terms.limits[LIMIT_LIFETIME].source);
	return life;
}

/* It is the Sandbox's reconciler that saves, so the plan must go by the same terms. */
static void adopt_saves(const struct controller *controller, const json_t *sandbox,
			struct terms *terms)
{
	struct terms own = { 0 };

	if (sandbox && !controller->settings->external_api)
		own = sandbox_terms(controller, sandbox);
	terms->saves_on_suspend = own.saves_on_suspend;
	terms->saves_on_eviction = own.saves_on_eviction;
	terms->saves_before_expiry = own.saves_before_expiry;
}

int profile_plan(const struct controller *controller, const json_t *pod, json_t *plan)
{
	const struct ceilings *ceilings = &controller->settings->ceilings;
	const json_t *profiles = profiles_of(controller, pod);
	const json_t *claims =
		kube_cache_in(controller->caches[CACHE_VOLUME_CLAIMS], kube_namespace(pod));
	struct subject subject = subject_of(controller, pod);
	struct terms terms = { 0 };
	int64_t born_ms;

	if (!has_terms(controller, pod) && !asks_for_save(subject.sandbox))
		return saving_plan(plan, &terms, pod);
	terms = terms_merge(ceilings, profiles, subject);
	adopt_saves(controller, subject.sandbox, &terms);
	if (saving_plan(plan, &terms, pod) < 0 ||
	    (terms.has_disk_images && disk_images_plan(plan, profiles, claims, subject) < 0) ||
	    (terms.opens_ports && limits_open_ports(plan, ceilings, profiles, subject) < 0))
		return -ENOMEM;
	born_ms = pod_born_ms(controller, subject);
	return born_ms == NOT_KNOWN ? plan_without_owner(controller, &terms, subject, plan)
				    : limits_plan(plan, &terms, subject, born_ms);
}

/* ---- What a change affects ---- */

static bool same(const json_t *a, const json_t *b)
{
	return a == b || json_equal(a, b);
}

static void wake_sandbox(struct controller *controller, const json_t *sandbox)
{
	kube_queue_add(controller->queues[QUEUE_SANDBOXES], kube_namespace(sandbox),
		       kube_name(sandbox));
}

static void refresh_selected(struct controller *controller, const json_t *old, const json_t *new)
{
	const char *namespace = kube_namespace(new ?: old), *name;
	json_t *pods = kube_cache_in(controller->caches[CACHE_PODS], namespace);
	json_t *sandboxes = kube_cache_in(controller->caches[CACHE_SANDBOXES], namespace);
	const json_t *each;

	json_object_foreach(pods, name, each) {
		struct subject subject = subject_of(controller, each);

		if (terms_select(old, subject) || terms_select(new, subject))
			planner_mark(controller->planner, each);
	}
	json_object_foreach(sandboxes, name, each) {
		struct subject subject = { .sandbox = each };

		if (terms_select(old, subject) || terms_select(new, subject))
			wake_sandbox(controller, each);
	}
}

static void on_profile(struct controller *controller, const json_t *old, const json_t *new)
{
	const json_t *ready = kube_condition(new, "Ready");

	if (new)
		kube_queue_add(controller->queues[QUEUE_PROFILES], kube_namespace(new),
			       kube_name(new));
	if (old && ready && kube_condition_changed(old, new, "Ready") &&
	    !text_equal(json_text(ready, "reason"), PROFILE_ACCEPTED))
		controller_warn_of(controller, CACHE_PROFILES, new, "Ready");
	if (controller_is_synced(controller) &&
	    !(old && new &&same(json_at(old, "compiled"), json_at(new, "compiled")) &&
	      same(json_at(old, "invalid"), json_at(new, "invalid"))))
		refresh_selected(controller, old, new);
}

static void on_new_owner(struct controller *controller, const json_t *owner)
{
	json_t *sandboxes = kube_cache_owned_by(controller->caches[CACHE_SANDBOXES],
						kube_namespace(owner), kube_uid(owner));
	const json_t *sandbox;
	const char *name;

	json_object_foreach(sandboxes, name, sandbox) {
		planner_mark(controller->planner, lineage_pod(controller, sandbox));
		wake_sandbox(controller, sandbox);
	}
}

static bool has_disk_images(const json_t *profiles)
{
	const json_t *profile;
	const char *name;

	json_object_foreach((json_t *)profiles, name, profile)
		if (json_at(profile, "compiled", "diskImages"))
			return true;
	return false;
}

static void on_new_size(struct controller *controller, const json_t *claim)
{
	json_t *pods = kube_cache_in(controller->caches[CACHE_PODS], kube_namespace(claim));
	const json_t *pod;
	const char *name;

	if (!controller_is_synced(controller) || !has_disk_images(profiles_of(controller, claim)))
		return;
	json_object_foreach(pods, name, pod)
		if (disk_images_use(fleet_plan(controller->fleet, kube_uid(pod)), pod, claim))
			planner_mark(controller->planner, pod);
}

/* When an owner goes, its pod keeps the deadline that it has. */
void profile_observe(struct controller *controller, enum cache_id cache, const json_t *old,
		     const json_t *new)
{
	if (cache == CACHE_PROFILES)
		on_profile(controller, old, new);
	if (cache == CACHE_SANDBOXES && new &&asks_for_save(old) != asks_for_save(new))
		planner_mark(controller->planner, lineage_pod(controller, new));
	if (!new || !has_terms(controller, new))
		return;
	if ((cache == CACHE_CLAIMS || cache == CACHE_POOLS) && !old)
		on_new_owner(controller, new);
	if (cache == CACHE_VOLUME_CLAIMS && json_int(old, "bytes") != json_int(new, "bytes"))
		on_new_size(controller, new);
	if (cache == CACHE_PODS && !kube_same_controller(old, new))
		planner_mark(controller->planner, new);
	if (cache == CACHE_SANDBOXES && !(old && kube_same_controller(old, new) &&
					  same(terms_pod_labels(old), terms_pod_labels(new))))
		planner_mark(controller->planner, lineage_pod(controller, new));
}

int profile_reconcile(void *ctx, struct kube_work *work)
{
	struct controller *controller = ctx;
	struct kube_cache *profiles = controller->caches[CACHE_PROFILES];
	const json_t *profile = kube_cache_get(profiles, work->namespace, work->name);

	if (!profile || work->failure)
		return 0;
	return kube_work_set_status(work, profiles, profile,
				    profile_status(&controller->settings->ceilings, profile));
}
