#include "cli/box/start.h"
#include "cli/interrupt.h"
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
	auto_cluster struct cluster cluster = { 0 };
	auto_box struct box box = { 0 };
	auto_json json_t *summary = NULL;
	int r;

	if ((r = cluster_open(&cluster, err)) < 0 ||
	    (r = box_find_sandbox(&cluster, operands->items[0], &box, err)) < 0)
		return r;
	interrupt_defer();
	r = resume(&cluster, &box, err);
	if (r < 0)
		return error_wrap(err, r, "resume %s", box_name(&box));
	summary = box_summary(&box);
	return print_made(box_columns, summary, err);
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
