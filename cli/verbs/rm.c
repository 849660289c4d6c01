#include "cli/box/snapshot.h"
#include "cli/tell.h"
#include "cli/verb.h"

static struct box_filter filter;
static bool ignore_not_found;

static const struct option options[] = {
	{ "selector", 'l', "SELECTOR", "All sandboxes with such labels, as in job=42",
	  .text = &filter.labels },
	{ "ignore-not-found", 0, NULL, "Succeed also for what does not exist",
	  .toggle = &ignore_not_found },
	{ .group = patience_options },
	{ .group = print_options },
	{ .group = cluster_options },
	{ 0 },
};

static const struct column columns[] = {
	{ "NAME", "name", .form = COLUMN_PLAIN },
	{ "KIND", "kind", .form = COLUMN_PLAIN },
	{ 0 },
};

/* One of the two is set once its deletion has begun. */
struct doomed {
	struct box box;
	json_t *snapshot;
};

static int check(const struct strv *operands, struct error *err)
{
	if ((operands->len > 0) == (filter.labels != NULL))
		return error_msg(err, EINVAL, "name what to remove, or else use -l");
	/* An empty selector matches everything, and is most likely a variable that was not set. */
	if (filter.labels && !filter.labels[strspn(filter.labels, " \t,")])
		return error_msg(err, EINVAL, "--selector needs a value");
	return 0;
}

static int select_names(const struct cluster *cluster, struct strv *out, struct error *err)
{
	auto_json json_t *rows = NULL;
	const json_t *row;
	size_t i;
	int r = box_list(cluster, &filter, &rows, err);

	json_array_foreach(rows, i, row)
		strv_add(out, "%s/%s", json_at(row, "claim") ? "claim" : "sandbox",
			 json_text(row, "name"));
	if (r == 0 && json_array_size(rows) == 0)
		tell("there are no such sandboxes in namespace %s", cluster->namespace);
	return out->failed ? error_oom(err) : r;
}

/* Other verbs take the first that has the name. This one does not guess. */
static int find_box(const struct cluster *cluster, const char *name, struct box *out,
		    struct error *err)
{
	auto_json json_t *claim = NULL;
	int r = box_find(cluster, name, out, err);

	if (r == -ENOENT && cluster_get(cluster, &kube_snapshots, name, NULL, NULL) == 0)
		return error_msg(err, r, "%s is no sandbox but a snapshot: write snapshot/%s", name,
				 name);
	if (r == 0 && cluster_get(cluster, &kube_claims, name, &claim, NULL) == 0 &&
	    !text_equal(kube_uid(claim), kube_uid(out->claim)))
		return error_msg(err, ENOTUNIQ,
				 "a Sandbox and a claim are both %s: write sandbox/%s or claim/%s",
				 name, name, name);
	return r;
}

static int begin(const struct cluster *cluster, const char *name, struct doomed *ret,
		 struct error *err)
{
	auto_json json_t *snapshot = NULL;
	auto_box struct box box = { 0 };
	int r;

	if (text_after(name, "snapshot/"))
		r = snapshot_find(cluster, name, &snapshot, err)
			    ?: cluster_delete(cluster, &kube_snapshots, kube_name(snapshot),
					      kube_uid(snapshot), err);
	else
		r = find_box(cluster, name, &box, err) ?: box_remove(cluster, &box, NULL, err);
	if (r == 0)
		*ret = (struct doomed){ { take_ptr(&box.sandbox), take_ptr(&box.claim) },
					take_ptr(&snapshot) };
	return r == -ENOENT && (ignore_not_found || filter.labels) ? 0 : r;
}

static int finish(const struct cluster *cluster, struct doomed *doomed, json_t *rows,
		  struct error *err)
{
	auto_json json_t *snapshot = doomed->snapshot;
	auto_box struct box box = doomed->box;
	const json_t *object = snapshot ?: box.claim ?: box.sandbox;
	int r = 0;

	if (!object)
		return 0;
	if (patience_given.seconds > 0)
		r = snapshot ? wait_until_gone(cluster, &kube_snapshots, snapshot, &patience_given,
					       err)
			     : box_await_removal(cluster, &box, &patience_given, err);
	if (r < 0)
		return error_wrap(err, r, "%s is still being removed", kube_name(object));
	return json_array_append_new(rows, json_pack("{ss ss ss}", "name", kube_name(object),
						     "namespace", kube_namespace(object), "kind",
						     snapshot ? "snapshot" : "sandbox"))
		       ? error_oom(err)
		       : 0;
}

static int report(int r, const struct error *err, int status)
{
	if (r < 0)
		tell("%s", err->message);
	return r < 0 ? EXIT_FAILURE : status;
}

/* All deletions begin before any is waited for, and one failure stops no other. */
static int run(const struct strv *operands, struct error *err)
{
	auto_cluster struct cluster cluster = { 0 };
	auto_strv struct strv selected = { 0 };
	const struct strv *names = filter.labels ? &selected : operands;
	auto_free struct doomed *doomed = NULL;
	auto_json json_t *rows = json_array();
	int r, status = EXIT_SUCCESS;

	if ((r = cluster_open(&cluster, err)) < 0 ||
	    (filter.labels && (r = select_names(&cluster, &selected, err)) < 0))
		return r;
	doomed = calloc(names->len + 1, sizeof(*doomed));
	if (!doomed)
		return error_oom(err);
	for (size_t i = 0; i < names->len; i++)
		status = report(begin(&cluster, names->items[i], &doomed[i], err), err, status);
	for (size_t i = 0; i < names->len; i++)
		status = report(finish(&cluster, &doomed[i], rows, err), err, status);
	return print_made(columns, rows, err) ?: status;
}

const struct verb verb_rm = {
	.name = "rm",
	.summary = "Delete sandboxes or snapshots, and wait until they have gone",
	.usage = "(SANDBOX... | snapshot/NAME... | -l SELECTOR) [OPTION...]",
	.details =
		"A sandbox's claim, volumes, save and own policies go with it. Its snapshots and\n"
		"forks stay.\n",
	.examples = "  sunaba rm coder\n"
		    "  sunaba rm attempt-1 attempt-2 snapshot/warmed-up\n"
		    "  sunaba rm -l job=42 --wait 0\n",
	.options = options,
	.offer = OFFER_SANDBOXES_AND_SNAPSHOTS,
	.offer_later = OFFER_SANDBOXES_AND_SNAPSHOTS,
	.check = check,
	.run = run,
};
