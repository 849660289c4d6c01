#include "cli/box/start.h"
#include "cli/change.h"
#include "cli/verb.h"
#include "lib/clock.h"
#include "lib/fork.h"

static const struct option options[] = {
	{ .group = patience_options },
	{ .group = print_options },
	{ .group = cluster_options },
	{ 0 },
};

static int resume(const struct cluster *cluster, struct box *box, struct error *err)
{
	/* Without the claim, whose Ready may still be from before the suspension. */
	auto_box struct box resumed = { 0 };
	int r = cluster_patch(cluster, &kube_sandboxes, kube_name(box->sandbox),
			      resumption_patch(box->sandbox, clock_wall_ms()), &resumed.sandbox,
			      err);

	if (r == 0 && patience_given.seconds > 0)
		r = start_await(cluster, &resumed, &patience_given, err);
	if (r == -EINTR || r == -ETIMEDOUT)
		return error_msg(err, r, "%.400s. It goes on resuming, as `sunaba ls` shows",
				 err->message);
	if (r == 0) {
		json_decref(box->sandbox);
		box->sandbox = take_ptr(&resumed.sandbox);
	}
	return r;
}

static int run(const struct strv *operands, struct error *err)
{
	return change_box(operands->items[0], "resume", resume, err);
}

const struct verb verb_resume = {
	.name = "resume",
	.summary = "Continue a suspended sandbox, and wait until it is Ready",
	.usage = "SANDBOX [OPTION...]",
	.details = "For one that is not suspended, it only waits.\n",
	.examples = "  sunaba resume coder\n"
		    "  sunaba resume coder --wait 0\n",
	.options = options,
	.offer = OFFER_SANDBOXES,
	.check = verb_check_one_sandbox,
	.run = run,
};
