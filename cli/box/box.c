#include "cli/box/box.h"

#include "lib/clock.h"
#include "lib/fork.h"
#include "lib/kube/value.h"
#include "lib/names.h"
#include "lib/sandbox.h"

void box_done(struct box *box)
{
	json_decref(take_ptr(&box->sandbox));
	json_decref(take_ptr(&box->claim));
}

const char *box_name(const struct box *box)
{
	return kube_name(box->claim ?: box->sandbox);
}

const char *box_pod_name(const json_t *sandbox)
{
	return kube_annotation(sandbox, ANNOTATION_POD_NAME) ?: kube_name(sandbox);
}

static bool is_owned_by(const json_t *object, const json_t *owner)
{
	return kube_find(json_at(object, "metadata", "ownerReferences"), "uid", kube_uid(owner));
}

/* ---- Finding ---- */

/* Whoever may not read claims can still use a Sandbox. */
static int add_claim(const struct cluster *cluster, struct box *box, struct error *err)
{
	struct kube_owner owner = kube_controller(box->sandbox);
	int r;

	if (!text_equal(owner.kind, kube_claims.kind))
		return 0;
	r = cluster_get(cluster, &kube_claims, owner.name, &box->claim, err);
	if (r == 0 && !is_owned_by(box->sandbox, box->claim))
		json_decref(take_ptr(&box->claim));
	return r == -ENOENT || r == -EACCES ? 0 : r;
}

static int find_by_sandbox(const struct cluster *cluster, const char *name, struct box *out,
			   struct error *err)
{
	return cluster_get(cluster, &kube_sandboxes, name, &out->sandbox, err)
		       ?: add_claim(cluster, out, err);
}

static int find_by_claim(const struct cluster *cluster, const char *name, struct box *out,
			 struct error *err)
{
	int r = cluster_get(cluster, &kube_claims, name, &out->claim, err);
	const char *held = json_text(out->claim, "status", "sandbox", "name");

	if (r < 0 || text_empty(held))
		return r;
	r = cluster_get(cluster, &kube_sandboxes, held, &out->sandbox, err);
	if (r == 0 && !is_owned_by(out->sandbox, out->claim))
		json_decref(take_ptr(&out->sandbox));
	return r == -ENOENT ? 0 : r;
}

static int find_by_id(const struct cluster *cluster, const char *id, struct box *out,
		      struct error *err)
{
	auto_json json_t *sandboxes = NULL;
	char own[SANDBOX_ID_SIZE];
	json_t *sandbox;
	size_t i;
	int r = cluster_list(cluster, &kube_sandboxes, NULL, NULL, &sandboxes, err);

	json_array_foreach(sandboxes, i, sandbox)
		if (sandbox_id(sandbox, own) == 0 && text_equal(own, id)) {
			out->sandbox = json_incref(sandbox);
			return add_claim(cluster, out, err);
		}
	return r ?: -ENOENT;
}

static int find(const struct cluster *cluster, const char *name, struct box *out, struct error *err)
{
	const char *claim = text_after(name, "claim/") ?: text_after(name, "sandboxclaim/");
	int r;

	if (claim)
		return find_by_claim(cluster, claim, out, err);
	if (text_after(name, "sandbox/"))
		return find_by_sandbox(cluster, text_after(name, "sandbox/"), out, err);
	r = find_by_sandbox(cluster, name, out, err);
	if (r != -ENOENT)
		return r;
	r = find_by_claim(cluster, name, out, err);
	if (out->claim || (r != -ENOENT && r != -EACCES && r != -ENOTSUP))
		return r;
	return sandbox_id_is_valid(name) && sandbox_id_is_of(name, cluster->namespace)
		       ? find_by_id(cluster, name, out, err)
		       : -ENOENT;
}

int box_find(const struct cluster *cluster, const char *name, struct box *ret, struct error *err)
{
	auto_box struct box box = { 0 };
	int r = find(cluster, name, &box, err);

	if (r == -ENOENT && sandbox_id_is_valid(name) &&
	    !sandbox_id_is_of(name, cluster->namespace))
		return error_msg(err, r,
				 "that id is not of namespace %s: `sunaba ls -A -o wide` shows "
				 "which to name with --namespace",
				 cluster->namespace);
	if (r == -ENOENT)
		return error_msg(err, r, "namespace %s has no sandbox %s: `sunaba ls` lists them",
				 cluster->namespace, name);
	if (r == 0)
		*ret = (struct box){ take_ptr(&box.sandbox), take_ptr(&box.claim) };
	return r;
}

int box_find_sandbox(const struct cluster *cluster, const char *name, struct box *ret,
		     struct error *err)
{
	auto_box struct box box = { 0 };
	int r = box_find(cluster, name, &box, err);

	if (r < 0)
		return r;
	if (!box.sandbox)
		return error_msg(err, ESRCH, "the claim %s has no Sandbox: `sunaba ls` says why",
				 box_name(&box));
	*ret = (struct box){ take_ptr(&box.sandbox), take_ptr(&box.claim) };
	return 0;
}

int box_pod(const struct cluster *cluster, const struct box *box, json_t **ret, struct error *err)
{
	auto_json json_t *pod = NULL;
	int r = box->sandbox
			? cluster_get(cluster, &kube_pods, box_pod_name(box->sandbox), &pod, err)
			: -ENOENT;

	if (r == 0 && is_owned_by(pod, box->sandbox)) {
		*ret = take_ptr(&pod);
		return 0;
	}
	if (r < 0 && r != -ENOENT)
		return r;
	if (suspension_is_wanted(box->sandbox, clock_wall_ms()))
		return error_msg(err, ESRCH, "%s is suspended and has no pod: `sunaba resume %s`",
				 box_name(box), box_name(box));
	return error_msg(err, ESRCH, "%s has no pod: `sunaba ls` says why", box_name(box));
}

/* ---- Removing ---- */

int box_remove(const struct cluster *cluster, const struct box *box,
	       const struct patience *patience, struct error *err)
{
	struct kube_owner owner = kube_controller(box->sandbox);
	int r = -ENOENT;

	/* A claim would only get itself another. */
	if (box->claim)
		r = cluster_delete(cluster, &kube_claims, box_name(box), kube_uid(box->claim), err);
	else if (text_equal(owner.kind, kube_claims.kind))
		r = cluster_delete(cluster, &kube_claims, owner.name, owner.uid, err);
	if (r == -ENOENT && box->sandbox)
		r = cluster_delete(cluster, &kube_sandboxes, kube_name(box->sandbox),
				   kube_uid(box->sandbox), err);
	if (r < 0 && r != -ENOENT)
		return r;
	return patience && patience->seconds ? box_await_removal(cluster, box, patience, err) : 0;
}

static int judge_pod(void *sandbox, const json_t *pod, UNUSED bool at_leisure, struct error *why)
{
	error_format(why, 0, NULL, "the pod %s is stopping", kube_name(pod));
	return !is_owned_by(pod, sandbox);
}

int box_await_removal(const struct cluster *cluster, const struct box *box,
		      const struct patience *patience, struct error *err)
{
	const struct wait pod = { &kube_pods, box_pod_name(box->sandbox), NULL, judge_pod,
				  box->sandbox };

	if (!box->sandbox)
		return 0;
	return wait_until_gone(cluster, &kube_sandboxes, box->sandbox, patience, err)
		       ?: wait_for(cluster, &pod, patience, NULL, err);
}
