#include "node/plans.h"

#include "lib/plan.h"
#include "lib/protocol.h"

static json_t *plans;
static json_t *confirmed; /* the UIDs set since the sync began */
static json_t *refusals;  /* by UID, why a plan of this sync was not understood */
static void (*on_change)(const char *uid);

int plans_init(void (*changed)(const char *uid), struct error *err)
{
	on_change = changed;
	plans = json_object();
	confirmed = json_object();
	refusals = json_object();
	return plans && confirmed && refusals ? 0 : error_oom(err);
}

json_t *plans_get(const char *uid)
{
	return json_object_get(plans, uid);
}

json_t *plans_all(void)
{
	return plans;
}

const char *plans_refusal(const char *uid)
{
	return json_text(refusals, uid);
}

static int store(json_t *plan, const char *uid, struct error *err)
{
	int r = protocol_check_version(plan, "the plan", "the node daemon", err);

	if (r < 0)
		return r;
	if (!json_text(plan, "namespace") || !json_text(plan, "name"))
		return error_msg(err, EINVAL, "the plan lacks the pod's name or namespace");
	if (json_object_set(plans, uid, plan) < 0 ||
	    json_object_set(confirmed, uid, json_true()) < 0)
		return error_oom(err);
	return 0;
}

int plans_set(json_t *plan, struct error *err)
{
	const char *uid = json_text(plan, "uid");
	struct error why;
	int r;

	if (!uid)
		return error_msg(err, EINVAL, "a plan names no pod");
	json_object_del(refusals, uid);
	r = store(plan, uid, &why);
	if (r < 0) {
		/* The plan that this one would have replaced may allow more. */
		json_object_del(plans, uid);
		json_object_del(confirmed, uid);
		if (r != -ENOMEM)
			json_object_set_new(refusals, uid, json_string(why.message));
		error_msg(err, -r, "pod %s has no egress: %s", uid, why.message);
	}
	on_change(uid);
	return r;
}

void plans_drop(const char *uid)
{
	auto_json json_t *plan = json_incref(plans_get(uid));

	json_object_del(refusals, uid);
	if (!plan)
		return;
	uid = json_text(plan, "uid"); /* the caller's may be the key that goes */
	json_object_del(plans, uid);
	json_object_del(confirmed, uid);
	on_change(uid);
}

void plans_begin_sync(void)
{
	json_object_clear(confirmed);
	json_object_clear(refusals);
}

void plans_end_sync(void)
{
	const char *uid;
	json_t *plan;
	void *next;

	json_object_foreach_safe(plans, next, uid, plan) {
		if (!json_object_get(confirmed, uid))
			plans_drop(uid);
	}
}

bool plans_is_confirmed(const char *uid)
{
	return json_object_get(confirmed, uid);
}

json_t *plan_without_egress(json_t *plan)
{
	json_t *copy = json_copy(plan);

	json_object_del(copy, "egress");
	return copy;
}

/* No plan of the controller's has this generation, so a policy never counts as enforced by it. */
json_t *plan_for_pod(json_t *fixed, const char *uid)
{
	auto_json json_t *plan = json_pack("{si ss ss si}", "version", PLAN_VERSION, "uid", uid,
					   "name", uid, "generation", 1);

	return json_object_update_missing(plan, fixed) == 0 ? take_ptr(&plan) : NULL;
}
