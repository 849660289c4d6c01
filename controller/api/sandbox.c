#include "controller/api/sandbox.h"

#include "controller/api/lineage.h"
#include "controller/api/sandbox_metadata.h"
#include "controller/api/sandbox_objects.h"
#include "controller/api/sandbox_status.h"
#include "controller/api/volume_claims.h"
#include "controller/nodes.h"
#include "controller/pod.h"
#include "lib/clock.h"
#include "lib/names.h"
#include "lib/text.h"

#include <sys/param.h>

/* The wall clock can be set, and the machine suspended, so a far deadline is looked at again. */
#define LONGEST_WAIT_MS 600000

/* One run of the reconciler. */
struct pass {
	struct controller *controller;
	struct kube_work *work;
	int64_t now_ms;
	struct sandbox_view view;
	const json_t *live_pod; /* one that it owns and that is not being deleted */
	bool lacks_volumes;
	struct error obstacle;
};

/* Notes what keeps the Sandbox from being Ready. The first obstacle is the one reported. */
static int blocked(struct pass *pass, const struct error *cause)
{
	if (cause->code == ENOMEM)
		return -ENOMEM;
	if (!pass->view.error) {
		pass->obstacle = *cause;
		pass->view.error = pass->obstacle.message;
	}
	return 0;
}

static void wake_in(const struct pass *pass, int64_t delay_ms)
{
	kube_queue_add_after(pass->controller->queues[QUEUE_SANDBOXES], pass->work->namespace,
			     pass->work->name, MIN(delay_ms, LONGEST_WAIT_MS));
}

static const json_t *find(const struct pass *pass, enum cache_id cache, const char *name)
{
	return kube_cache_get(pass->controller->caches[cache], pass->work->namespace, name);
}

/* Something that the Sandbox does not own has a name that it needs. `unfit` says why it won't do.
 */
static int adopt(struct pass *pass, enum cache_id id, const json_t *other, const char *unfit)
{
	struct kube_cache *cache = pass->controller->caches[id];
	const json_t *sandbox = pass->view.sandbox;
	bool offered = sandbox_may_adopt(sandbox, other);
	struct error err;

	/* It is on its way out, or an earlier Sandbox's that the garbage collector will remove. */
	if (kube_is_deleting(other) || text_equal(owning_sandbox(other), pass->work->name))
		return 0;
	if (offered && !unfit)
		return kube_work_patch(pass->work, cache, other, KUBE_STRATEGIC_MERGE, NULL,
				       sandbox_adoption_patch(sandbox));
	error_msg(&err, EEXIST, "metadata.name: a %s named %s exists, and %s",
		  kube_cache_resource(cache)->kind, kube_name(other),
		  offered ? unfit : "this Sandbox does not own it");
	return blocked(pass, &err);
}

static int mark_pod(struct pass *pass)
{
	const struct sandbox_view *view = &pass->view;

	if (!pass->live_pod || !view->pod)
		return 0;
	return kube_work_patch(pass->work, pass->controller->caches[CACHE_PODS], view->pod,
			       KUBE_MERGE, NULL, sandbox_pod_patch(view->sandbox, view->pod));
}

static int sync_saves(struct pass *pass)
{
	const struct sandbox_view *view = &pass->view;

	if (view->n_pods > 1)
		return 0;
	return sandbox_sync_saves(pass->controller, pass->work, view->sandbox, view->pod,
				  &view->saves, pass->now_ms);
}

static int tend_pod(struct pass *pass)
{
	struct kube_cache *pods = pass->controller->caches[CACHE_PODS];
	const struct sandbox_view *view = &pass->view;

	if (!pass->live_pod)
		return 0;
	if (view->saves.ends_pod ||
	    (!view->saves.holds_pod && (view->life.expired || (view->life.suspended && view->pod))))
		return kube_work_delete(pass->work, pods, pass->live_pod);
	/* A webhook may undo this patch every time, so once it has had its turn it goes last. */
	return pass->work->wrote ? 0 : mark_pod(pass);
}

static int sync_volume(struct pass *pass, const json_t *template)
{
	const json_t *sandbox = pass->view.sandbox, *claim;
	char name[VOLUME_CLAIM_NAME_SIZE];

	volume_claim_name(sandbox, template, name);
	claim = find(pass, CACHE_VOLUME_CLAIMS, name);
	if (lineage_controls(sandbox, claim) && !kube_is_deleting(claim))
		return 0;
	pass->lacks_volumes = true;
	if (claim)
		return adopt(pass, CACHE_VOLUME_CLAIMS, claim, NULL);
	return kube_work_create(pass->work, pass->controller->caches[CACHE_VOLUME_CLAIMS],
				volume_claim_new(sandbox, template));
}

static int sync_volumes(struct pass *pass)
{
	const json_t *templates = json_at(pass->view.sandbox, "spec", "volumeClaimTemplates");
	struct error err;
	int r = 0;

	if (pass->view.life.expired)
		return 0;
	if (volume_claims_check(pass->view.sandbox, &err) < 0)
		return blocked(pass, &err);
	for (size_t i = 0; r == 0 && i < json_array_size(templates); i++)
		r = sync_volume(pass, json_array_get(templates, i));
	return r;
}

static int make_pod(struct pass *pass)
{
	const struct settings *settings = pass->controller->settings;
	const struct sandbox_view *view = &pass->view;
	const json_t *other = find(pass, CACHE_PODS, pass->work->name);
	auto_json json_t *pod = NULL;
	struct error err;

	if (view->n_pods || view->life.expired || view->life.suspended)
		return 0;
	if (other)
		return adopt(
			pass, CACHE_PODS, other,
			sandbox_allows_class(settings, json_text(other, "spec", "runtimeClassName"))
				? NULL
				: "its runtime class is not allowed");
	if (view->error || view->origin.obstacle.code || pass->lacks_volumes)
		return 0;
	if (sandbox_pod(view->sandbox, settings, &pod, &err) < 0 ||
	    sandbox_origin_apply(&view->origin, pod, &err) < 0)
		return blocked(pass, &err);
	if (nodes_mark_new_pod(pass->controller, pod) < 0)
		return -ENOMEM;
	return kube_work_create(pass->work, pass->controller->caches[CACHE_PODS], take_ptr(&pod));
}

static int sync_service(struct pass *pass)
{
	struct kube_cache *services = pass->controller->caches[CACHE_SERVICES];
	const struct sandbox_view *view = &pass->view;
	const json_t *asked = json_at(view->sandbox, "spec", "service");
	const json_t *other = find(pass, CACHE_SERVICES, pass->work->name);

	if (view->life.expired || json_is_false(asked))
		return view->service ? kube_work_delete(pass->work, services, view->service) : 0;
	if (view->n_pods > 1)
		return 0;
	if (view->service)
		return kube_work_patch(pass->work, services, view->service, KUBE_MERGE, NULL,
				       sandbox_service_patch(view->sandbox, view->service));
	if (!json_is_true(asked))
		return 0;
	if (other)
		return adopt(pass, CACHE_SERVICES, other,
			     text_equal(json_text(other, "spec", "clusterIP"), "None")
				     ? NULL
				     : "it is not headless");
	return kube_work_create(pass->work, services, sandbox_service(view->sandbox));
}

/* Clients look for the pod under this annotation, and else under the Sandbox's name. */
static int sync_pod_name(struct pass *pass)
{
	const json_t *sandbox = pass->view.sandbox, *pod = pass->view.pod;

	if (!pod || text_equal(kube_annotation(sandbox, ANNOTATION_POD_NAME) ?: kube_name(sandbox),
			       kube_name(pod)))
		return 0;
	return kube_work_patch(pass->work, pass->controller->caches[CACHE_SANDBOXES], sandbox,
			       KUBE_MERGE, NULL,
			       json_pack("{s{s{ss}}}", "metadata", "annotations",
					 ANNOTATION_POD_NAME, kube_name(pod)));
}

static int sync_children(struct pass *pass)
{
	static int (*const steps[])(struct pass *) = { sync_saves, tend_pod,	 sync_volumes,
						       make_pod,   sync_service, sync_pod_name };
	int r = 0;

	for (size_t i = 0; r == 0 && i < ARRAY_SIZE(steps); i++)
		r = steps[i](pass);
	return r;
}

static int report(struct pass *pass)
{
	auto_json json_t *status = sandbox_status(
		&pass->view, pass->controller->settings->cluster_domain, pass->now_ms);
	int64_t patience_ms = sandbox_status_patience_ms(&pass->view, status, pass->now_ms);

	/* In a burst, the others' pods come before this one's first status. */
	if (pass->work->wrote && !pass->view.error && !json_at(pass->view.sandbox, "status") &&
	    kube_work_yield(pass->work))
		return 0;
	if (patience_ms > 0) {
		wake_in(pass, patience_ms);
		return 0;
	}
	return kube_work_set_status(pass->work, pass->controller->caches[CACHE_SANDBOXES],
				    pass->view.sandbox, take_ptr(&status));
}

/* These come after the status, which says why. */
static int discard(struct pass *pass)
{
	const struct sandbox_view *view = &pass->view;
	struct kube_cache *const *caches = pass->controller->caches;

	if (sandbox_saves_are_pending(&view->saves))
		return 0;
	if (view->life.replacing || view->origin.outdated)
		return kube_work_delete(pass->work, caches[CACHE_PODS], view->pod);
	if (view->life.expired && !pass->work->failure &&
	    text_equal(json_text(view->sandbox, "spec", "shutdownPolicy"), "Delete"))
		return kube_work_delete(pass->work, caches[CACHE_SANDBOXES], view->sandbox);
	return 0;
}

static void note_pod(struct pass *pass, const json_t *pod)
{
	pass->view.pod = pass->view.n_pods == 1 ? pod : NULL;
	if (!pass->live_pod && !kube_is_deleting(pod))
		pass->live_pod = pod;
}

/* By owner, too: early releases of upstream's controller gave Sandboxes a pool's pods. */
static void find_children(struct pass *pass)
{
	struct sandbox_view *view = &pass->view;
	json_t *pods = kube_cache_owned_by(pass->controller->caches[CACHE_PODS],
					   pass->work->namespace, kube_uid(view->sandbox));
	const json_t *service = find(pass, CACHE_SERVICES, pass->work->name), *pod;
	const json_t *namesake = lineage_pod(pass->controller, view->sandbox);
	const char *name;

	view->n_pods = json_object_size(pods) + (namesake && !json_at(pods, kube_name(namesake)));
	if (namesake)
		note_pod(pass, namesake);
	json_object_foreach(pods, name, pod)
		note_pod(pass, pod);
	view->pod_taken = !view->n_pods && find(pass, CACHE_PODS, pass->work->name);
	view->service = lineage_controls(view->sandbox, service) ? service : NULL;
}

static int observe(struct pass *pass)
{
	struct sandbox_view *view = &pass->view;
	const struct error *failure = pass->work->failure;
	struct error err;

	find_children(pass);
	/* A Sandbox that works is not made unready by a hiccup of the API server, only by a no. */
	if (failure && (failure->code == EINVAL || failure->code == EACCES ||
			!kube_condition_is_true(view->sandbox, "Ready")))
		blocked(pass, failure);
	/* Which names a Service can have depends on the release, so the API server decides. */
	view->bad_service =
		failure && failure->code == EINVAL && strstr(failure->message, "Service \"");
	if (sandbox_life_with_claim(pass->controller, view->sandbox, view->pod, pass->now_ms,
				    &view->life, &err) < 0)
		blocked(pass, &err);
	if (view->life.next_ms)
		wake_in(pass, view->life.next_ms - pass->now_ms);
	return sandbox_saves(pass->controller, view->sandbox, view->pod, &view->life, pass->now_ms,
			     &view->saves)
		       ?: sandbox_origin(pass->controller, view->sandbox, view->pod,
					 view->saves.earlier, &view->origin);
}

int sandbox_reconcile(void *ctx, struct kube_work *work)
{
	struct pass pass = { .controller = ctx, .work = work, .now_ms = clock_wall_ms() };
	int r;

	pass.view.sandbox = find(&pass, CACHE_SANDBOXES, work->name);
	if (!pass.view.sandbox || kube_is_deleting(pass.view.sandbox))
		return 0;
	/* Its children may be deleted before it is, and the API server would refuse new ones. */
	if (kube_is_deleting(
		    kube_cache_get(pass.controller->caches[CACHE_NAMESPACES], "", work->namespace)))
		return 0;
	r = observe(&pass);
	if (r == 0 && !work->failure)
		r = sync_children(&pass);
	r = r ?: report(&pass) ?: discard(&pass);
	return r == 0 && work->wrote && !work->failure ? mark_pod(&pass) : r;
}
