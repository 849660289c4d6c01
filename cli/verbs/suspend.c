#include "cli/box/box.h"
#include "cli/change.h"
#include "cli/verb.h"
#include "lib/fork.h"

static const struct option options[] = {
	{ .group = patience_options },
	{ .group = print_options },
	{ .group = cluster_options },
	{ 0 },
};

static int judge(UNUSED void *ctx, const json_t *sandbox, UNUSED bool at_leisure, struct error *why)
{
	int r = suspension_outcome(sandbox, why);

	if (!sandbox)
		return error_msg(why, ENOENT, "it was deleted meanwhile");
	if (r == 0 && !text_equal(json_text(sandbox, "spec", "operatingMode"), "Suspended"))
		return error_msg(why, ECANCELED, "it was resumed meanwhile; try again");
	if (r == 0)
		error_format(why, 0, json_text(kube_condition(sandbox, "Suspended"), "message"),
			     "suspending");
	return r;
}

static int suspend(const struct cluster *cluster, struct box *box, struct error *err)
{
	auto_json json_t *before = json_incref(box->sandbox), *pod = NULL, *after = NULL;
	const struct wait wait = { &kube_sandboxes, kube_name(before), kube_uid(before), judge,
				   NULL };
	int r = box_pod(cluster, box, &pod, err);

	if (r == 0 && suspension_check(pod, err) < 0)
		return error_msg(
			err, ENOTSUP,
			"%.300s, so its memory and files would be lost; take a snapshot instead",
			err->message);
	if ((r < 0 && r != -ESRCH) ||
	    (r = cluster_patch(cluster, &kube_sandboxes, kube_name(before),
			       suspension_patch(before), &after, err)) < 0)
		return r;
	if (patience_given.seconds > 0) {
		json_decref(take_ptr(&after));
		r = wait_for(cluster, &wait, &patience_given, &after, err);
	}
	if (r < 0 && r != -ENOENT && r != -ECANCELED)
		return error_msg(err, r,
				 "%.350s. The cluster keeps trying, until `sunaba resume %s`",
				 err->message, box_name(box));
	if (r == 0) {
		json_decref(box->sandbox);
		box->sandbox = take_ptr(&after);
	}
	return r;
}

static int run(const struct strv *operands, struct error *err)
{
	return change_box(operands->items[0], "suspend", suspend, err);
}

const struct verb verb_suspend = {
	.name = "suspend",
	.summary = "Save a sandbox's memory and disk, and free its pod",
	.usage = "SANDBOX [OPTION...]",
	.details = "It runs until the save is stored. Its --ttl goes on counting.\n",
	.examples = "  sunaba suspend coder\n"
		    "  sunaba resume coder\n",
	.options = options,
	.offer = OFFER_SANDBOXES,
	.check = verb_check_one_sandbox,
	.run = run,
};
