#include "cli/box/snapshot.h"
#include "cli/box/recipe.h"
#include "cli/interrupt.h"
#include "cli/verb.h"

static const char *name;
static int64_t ttl_s;

static const struct option options[] = {
	{ "name", 0, "NAME", "Its name, if not a new one", .text = &name },
	{ "ttl", 0, "DURATION", "Delete it after this long, such as 7d", .seconds = &ttl_s },
	{ .group = patience_options },
	{ .group = print_options },
	{ .group = cluster_options },
	{ 0 },
};

static int check(const struct strv *operands, struct error *err)
{
	if (operands->len < 1 || operands->len > (name ? 1U : 2U))
		return error_msg(err, EINVAL, "name one sandbox, and perhaps the snapshot");
	name = name ?: operands->items[1];
	return name ? recipe_check_name(name, err) : 0;
}

static int run(const struct strv *operands, struct error *err)
{
	auto_cluster struct cluster cluster = { 0 };
	auto_ledger struct ledger ledger = { .cluster = &cluster };
	auto_json json_t *snapshot = NULL, *summary = NULL;
	auto_box struct box box = { 0 };
	int r;

	if ((r = cluster_open(&cluster, err)) < 0 ||
	    (r = box_find_sandbox(&cluster, operands->items[0], &box, err)) < 0)
		return r;
	interrupt_defer();
	r = snapshot_begin(&ledger, &box, name, ttl_s, &snapshot, err);
	if (r == 0 && patience_given.seconds > 0)
		r = snapshot_await(&cluster, &snapshot, &patience_given, err);
	if (r < 0)
		return ledger_undo(&ledger, error_wrap(err, r, "snapshot %s", box_name(&box)), err);
	summary = snapshot_summary(snapshot);
	r = print_made(snapshot_columns, summary, err);
	return r < 0 ? error_wrap(err, r, "%s was taken", kube_name(snapshot)) : 0;
}

const struct verb verb_snapshot = {
	.name = "snapshot",
	.summary = "Save a running sandbox's memory and disk, and print the snapshot's name",
	.usage = "SANDBOX [NAME] [OPTION...]",
	.details = "The sandbox carries on, and the snapshot outlasts it.\n",
	.examples = "  sunaba snapshot coder warmed-up --ttl 7d\n"
		    "  sunaba create --from warmed-up\n"
		    "  sunaba ls snapshots\n"
		    "  sunaba rm snapshot/warmed-up\n",
	.options = options,
	.offer = OFFER_SANDBOXES,
	.check = check,
	.run = run,
};
