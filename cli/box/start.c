#include "cli/box/start.h"

#include "cli/box/readiness.h"
#include "lib/clock.h"

/* The controller's writes can lose a race, as with a new namespace's service account. */
#define FAILURE_GRACE_MS 2000

static const struct kube_resource events = { "v1", "Event", "events" };

struct start {
	const struct cluster *cluster;
	bool of_claim;
	int64_t failing_since_ms;
};

/* Whatever cannot be read only makes the reason less exact. */
static int ask_pod(const struct start *start, const json_t *object, struct error *why)
{
	const char *name = start->of_claim ? json_text(object, "status", "sandbox", "name")
					   : box_pod_name(object);
	auto_json json_t *pod = NULL, *list = NULL;
	auto_free char *about = NULL;

	if (cluster_get(start->cluster, &kube_pods, name ?: kube_name(object), &pod, NULL) < 0 ||
	    kube_is_deleting(pod) ||
	    (!start->of_claim && !text_equal(kube_controller(pod).uid, kube_uid(object))))
		return 0;
	about = text_format("involvedObject.uid=%s", kube_uid(pod));
	if (about)
		cluster_list(start->cluster, &events, NULL, about, &list, NULL);
	return readiness_of_pod(pod, list, why);
}

static int judge(void *ctx, const json_t *object, bool at_leisure, struct error *why)
{
	struct start *start = ctx;
	int64_t now_ms = clock_monotonic_ms();
	int r;

	if (!object || kube_is_deleting(object))
		return error_msg(why, ENOENT, "it was deleted, or its time ran out; try again");
	r = readiness_outcome(object, why);
	start->failing_since_ms = r != -EAGAIN ? 0 : start->failing_since_ms ?: now_ms;
	if (r == -EAGAIN)
		return now_ms - start->failing_since_ms < FAILURE_GRACE_MS ? 0 : -EIO;
	return r == 0 && at_leisure ? ask_pod(start, object, why) : r;
}

int start_await(const struct cluster *cluster, struct box *box, const struct patience *patience,
		struct error *err)
{
	json_t **face = box->claim ? &box->claim : &box->sandbox, *ready, *sandbox;
	struct start start = { cluster, .of_claim = box->claim != NULL };
	const struct wait wait = { box->claim ? &kube_claims : &kube_sandboxes, kube_name(*face),
				   kube_uid(*face), judge, &start };
	int r = wait_for(cluster, &wait, patience, &ready, err);

	if (r < 0)
		return r;
	json_decref(*face);
	*face = ready;
	if (!box->claim)
		return 0;
	r = cluster_get(cluster, &kube_sandboxes, json_text(ready, "status", "sandbox", "name"),
			&sandbox, err);
	if (r < 0)
		return r;
	json_decref(box->sandbox);
	box->sandbox = sandbox;
	return 0;
}
