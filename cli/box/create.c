#include "cli/box/create.h"

#include "cli/box/allowance.h"
#include "cli/box/policy.h"
#include "cli/box/snapshot.h"
#include "cli/box/start.h"
#include "cli/input.h"
#include "lib/clock.h"
#include "lib/fork.h"
#include "lib/names.h"

#define MAX_FILE_SIZE (4 << 20)

static int read_file(const struct cluster *cluster, const char *path, struct manifest *ret,
		     struct error *err)
{
	auto_buf struct buf text = { .secret = true };
	int r = input_read(path, MAX_FILE_SIZE, &text, err);

	if (r < 0)
		return error_wrap(err, r, "check -f");
	r = manifest_parse(buf_span(&text), cluster->namespace, ret, err);
	return r < 0 ? error_wrap(err, r, "%s", text_equal(path, "-") ? "the input" : path) : 0;
}

/* Its policy needs its UID, so a confined one is held until the controller knows that. */
static int read_snapshot(const struct cluster *cluster, const char *name, struct manifest *out,
			 struct error *err)
{
	auto_json json_t *snapshot = NULL, *spec = json_object();
	int r = snapshot_find(cluster, name, &snapshot, err)
		?: snapshot_fork_manifest(cluster, snapshot, &out->main, err)
		?: fork_confine(snapshot, spec, err);

	if (r <= 0)
		return r;
	out->confinement = take_ptr(&spec);
	if (json_object_set_new(json_at(out->main, "spec"), "operatingMode",
				json_string("Suspended")) < 0)
		return error_oom(err);
	return 0;
}

int box_draft(const struct cluster *cluster, const struct recipe *recipe, struct manifest *out,
	      struct error *err)
{
	int r = recipe_check(recipe, err);

	if (r < 0)
		return r;
	if (recipe->file) {
		r = read_file(cluster, recipe->file, out, err);
	} else if (recipe->snapshot) {
		r = read_snapshot(cluster, recipe->snapshot, out, err);
	} else {
		out->main = recipe_manifest(recipe);
		r = out->main ? 0 : error_oom(err);
	}
	return r ?: recipe_apply(recipe, out->main, clock_wall_ms(), err);
}

int box_check_name_is_free(const struct cluster *cluster, const char *name, struct error *err)
{
	auto_box struct box other = { 0 };
	int r = *name ? box_find(cluster, name, &other, err) : -ENOENT;

	if (r == 0)
		return error_msg(
			err, EEXIST,
			"there is already a sandbox %s: use another --name, or `sunaba rm %s`",
			name, name);
	return r == -ENOENT ? 0 : r;
}

/* A pod is planned by the policies and profiles that exist, but waits for a Secret or ConfigMap. */
static bool comes_first(const json_t *companion)
{
	return text_equal(json_text(companion, "apiVersion"), SUNABA_API);
}

static int attach(struct ledger *ledger, json_t *companion, const struct kube_resource *kind,
		  const json_t *owner, struct error *err)
{
	auto_json json_t *patch = json_pack("{s{s[o]}}", "metadata", "ownerReferences",
					    ledger_reference(kind, owner));

	if (comes_first(companion))
		return cluster_patch(ledger->cluster, manifest_resource(companion),
				     kube_name(companion), take_ptr(&patch), NULL, err);
	if (json_object_update_recursive(companion, patch) < 0)
		return error_oom(err);
	return ledger_create(ledger, manifest_resource(companion), json_incref(companion), NULL,
			     err);
}

static int create_objects(struct ledger *ledger, const struct manifest *manifest, struct box *out,
			  struct error *err)
{
	const struct kube_resource *kind = manifest_resource(manifest->main);
	json_t **face = kind == &kube_claims ? &out->claim : &out->sandbox, *object;
	size_t i;
	int r = 0;

	json_array_foreach(manifest->companions, i, object)
		if (r == 0 && comes_first(object))
			r = ledger_create(ledger, manifest_resource(object), json_incref(object),
					  NULL, err);
	r = r ?: ledger_create(ledger, kind, json_incref(manifest->main), face, err);
	json_array_foreach(manifest->companions, i, object)
		r = r ?: attach(ledger, object, kind, *face, err);
	return r;
}

/* One policy has both, since an exclusive one would void another's rules. */
static int make_policy(struct ledger *ledger, const struct recipe *recipe, json_t *confinement,
		       const struct box *box, json_t *policies, struct error *err)
{
	auto_json json_t *rules = NULL, *spec = json_incref(confinement) ?: json_object();
	int r = allowance_parse(&recipe->allow, &rules, err);

	if (r < 0 || (recipe->allow.len == 0 && !confinement))
		return r;
	if (json_object_set(spec, "allow", rules) < 0)
		return error_oom(err);
	return policy_create(ledger, box, spec, policies, err);
}

static int release(const struct cluster *cluster, struct box *box, const json_t *policy,
		   struct patience patience, struct error *err)
{
	json_t *running;
	int r;

	patience.seconds = patience.seconds ?: PATIENCE_DEFAULT_S;
	r = policy_await(cluster, policy, POLICY_KNOWN, &patience, err)
		    ?: cluster_patch(cluster, &kube_sandboxes, kube_name(box->sandbox),
				     resumption_patch(box->sandbox, clock_wall_ms()), &running,
				     err);
	if (r != 0)
		return r;
	json_decref(box->sandbox);
	box->sandbox = running;
	return 0;
}

static int await(const struct cluster *cluster, struct box *box, const json_t *policy,
		 const struct patience *patience, struct error *err)
{
	auto_json json_t *pod = NULL;
	int r = start_await(cluster, box, patience, err);

	if (r < 0 || !policy)
		return r;
	if (!box->claim && box_pod(cluster, box, &pod, NULL) == 0 &&
	    !kube_label(pod, LABEL_SANDBOX_UID))
		return error_msg(
			err, ENOTSUP,
			"--allow needs Sunaba's own controller for Sandboxes: use --label, and "
			"an EgressPolicy that selects it");
	return policy_await(cluster, policy, POLICY_WHOLLY_ENFORCED, patience, err);
}

int box_create(const struct cluster *cluster, const struct recipe *recipe,
	       const struct patience *patience, struct box *ret, struct error *err)
{
	auto_ledger struct ledger ledger = { .cluster = cluster };
	auto_manifest struct manifest manifest = { 0 };
	auto_json json_t *policies = json_array();
	auto_box struct box box = { 0 };
	int r;

	if ((r = box_draft(cluster, recipe, &manifest, err)) < 0 ||
	    (r = box_check_name_is_free(cluster, kube_name(manifest.main), err)) < 0)
		return r;
	if ((r = create_objects(&ledger, &manifest, &box, err)) < 0 ||
	    (r = make_policy(&ledger, recipe, manifest.confinement, &box, policies, err)) < 0 ||
	    (manifest.confinement &&
	     (r = release(cluster, &box, json_array_get(policies, 0), *patience, err)) < 0))
		return ledger_undo(&ledger, r, err);
	if (patience->seconds > 0 && !suspension_is_wanted(box.sandbox, clock_wall_ms()))
		r = await(cluster, &box, json_array_get(policies, 0), patience, err);
	if (r < 0 && recipe->keep_failed)
		return error_wrap(err, r, "%s is kept until `sunaba rm %s`", box_name(&box),
				  box_name(&box));
	if (r < 0)
		return ledger_undo(&ledger, error_wrap(err, r, "start %s", box_name(&box)), err);
	*ret = (struct box){ take_ptr(&box.sandbox), take_ptr(&box.claim) };
	return 0;
}
