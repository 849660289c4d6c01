#include "cli/box/create.h"
#include "cli/interrupt.h"
#include "cli/tell.h"
#include "cli/verb.h"

static bool dry_run;

static const struct option options[] = {
	{ .group = recipe_options },
	{ .rest = &recipe_given.command },
	{ "keep", 0, NULL, "If it does not get Ready, leave it for inspection",
	  .toggle = &recipe_given.keep_failed },
	{ "dry-run", 0, NULL, "Only print the manifest", .toggle = &dry_run },
	{ .group = patience_options },
	{ .group = print_options },
	{ .group = cluster_options },
	{ 0 },
};

static int check(const struct strv *operands, struct error *err)
{
	if (operands->len > 1 || (operands->len == 1 && recipe_given.name))
		return error_msg(err, EINVAL, "give it one name; a command goes after --");
	if (operands->len == 1)
		recipe_given.name = operands->items[0];
	return recipe_check(&recipe_given, err);
}

static int print_draft(const struct cluster *cluster, struct error *err)
{
	auto_manifest struct manifest draft = { 0 };
	auto_json json_t *list = NULL;
	int r = box_draft(cluster, &recipe_given, &draft, err);

	if (r < 0)
		return r;
	if (recipe_given.allow.len > 0)
		tell("the policy for --allow is not shown: it needs the sandbox's UID");
	if (draft.confinement)
		tell("it is suspended until it has a policy with the snapshot's restrictions, "
		     "which is not shown");
	if (json_array_size(draft.companions) == 0)
		return print_data(draft.main, err);
	list = json_pack("{ss ss sO}", "apiVersion", "v1", "kind", "List", "items",
			 draft.companions);
	if (!list || json_array_append(draft.companions, draft.main) < 0)
		return error_oom(err);
	return print_data(list, err);
}

static int run(UNUSED const struct strv *operands, struct error *err)
{
	auto_cluster struct cluster cluster = { 0 };
	auto_box struct box box = { 0 };
	auto_json json_t *summary = NULL;
	int r = cluster_open(&cluster, err);

	if (r < 0 || dry_run)
		return r ?: print_draft(&cluster, err);
	interrupt_defer();
	r = box_create(&cluster, &recipe_given, &patience_given, &box, err);
	if (r < 0)
		return r;
	summary = box_summary(&box);
	r = print_made(box_columns, summary, err);
	return r < 0 ? error_wrap(err, r, "%s was created", box_name(&box)) : 0;
}

const struct verb verb_create = {
	.name = "create",
	.summary = "Create a sandbox, wait until it is Ready, and print its name",
	.usage = "[NAME] (--image IMAGE | --pool POOL | --from SNAPSHOT | -f FILE) [OPTION...] "
		 "[-- COMMAND...]",
	.details =
		"Without a command, an image's container only idles. The sandbox reaches nothing\n"
		"but what --allow or a policy allows. If it does not get Ready, it is removed.\n",
	.examples = "  sunaba create coder --image python:3 --memory 2Gi --ttl 8h\n"
		    "  sunaba create --image node:22 --allow registry.example.com -e CI=1\n"
		    "  sunaba create web --image python:3 -- python -m http.server 8000\n"
		    "  box=$(sunaba create --pool coder)\n"
		    "  sunaba create attempt --from warmed-up\n"
		    "  sunaba create -f examples/coder.yaml\n",
	.options = options,
	.check = check,
	.run = run,
};
