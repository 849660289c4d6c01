#include "cli/audit/copy.h"
#include "cli/audit/report.h"
#include "cli/interrupt.h"
#include "cli/output.h"
#include "cli/print.h"
#include "cli/tell.h"
#include "cli/verbs/audit.h"
#include "lib/audit/checkpoint.h"
#include "lib/audit/trail.h"
#include "lib/fs.h"

#define MAX_KEY_FILE (1 << 20)
#define SECOND_LOOK_S 3

static struct {
	const char *node, *from, *output;
	struct strv keys;
} given;

static const struct option options[] = {
	{ "node", 0, "NAME", "Only this node's store", .text = &given.node },
	{ "from", 0, "DIRECTORY", "A copy that `audit save` made, in place of the cluster",
	  .text = &given.from, .offer = OFFER_FILES },
	{ "key", 0, "FILE", "Trust only the public keys in this PEM file", .list = &given.keys,
	  .offer = OFFER_FILES },
	{ "output", 'o', "FORMAT", "json: a line for each node", .text = &given.output,
	  .choices = (const char *const[]){ "json", NULL } },
	{ .group = cluster_options },
	{ 0 },
};

struct outcome {
	bool changed, unknown;
};

static int check(const struct strv *operands, struct error *err)
{
	if (given.from && given.keys.len == 0)
		return error_msg(err, EINVAL,
				 "--from needs --key, with what `%s audit keys` has printed",
				 verb_program());
	return audit_check_no_operands(operands, err);
}

static bool has_result(const json_t *report, const char *result)
{
	return text_equal(json_text(report, "result"), result);
}

static int tell_result(const json_t *report, struct outcome *outcome, struct error *err)
{
	auto_free char *line = NULL;

	outcome->changed |= has_result(report, "changed");
	outcome->unknown |= has_result(report, "unknown");
	if (!given.output)
		return report_print(report, err);
	line = json_dumps(report, JSON_COMPACT | JSON_ENSURE_ASCII);
	return line ? print_json_line(line, err) : error_oom(err);
}

static int read_given_keys(json_t *keys, struct error *err)
{
	for (size_t i = 0; i < given.keys.len; i++) {
		auto_buf struct buf pem = { 0 };
		int r = fs_read(AT_FDCWD, given.keys.items[i], MAX_KEY_FILE, &pem, err);

		if (r < 0)
			return r;
		r = checkpoint_read_keys(buf_span(&pem), keys, err);
		if (r < 0)
			return error_wrap(err, r, "%s", given.keys.items[i]);
	}
	return 0;
}

/* ---- The cluster ---- */

static int read_published_keys(const struct cluster *cluster, json_t *keys, struct error *err)
{
	auto_buf struct buf pem = { 0 };
	int r = copy_fetch_keys(cluster, &pem, err);

	if (r == 0 && (r = checkpoint_read_keys(buf_span(&pem), keys, err)) < 0)
		return error_wrap(err, r, "the ConfigMap " AUDIT_PUBLIC_KEYS);
	return r;
}

static int copy_and_verify(const struct cluster *cluster, const json_t *node, const char *scratch,
			   json_t *keys, json_t **ret, struct error *err)
{
	auto_close int directory = open(scratch, O_DIRECTORY | O_CLOEXEC);
	int r = directory < 0 ? error_set(err, errno, "open %s", scratch)
			      : copy_fetch(cluster, node, directory, err);

	/* Afterwards, since a key is published before it signs. */
	if (r == 0 && given.keys.len == 0)
		r = read_published_keys(cluster, keys, err);
	return r < 0 ? r : copy_verify(directory, json_text(node, "name"), keys, ret, err);
}

static int verify_node(const struct cluster *cluster, const json_t *node, json_t *keys,
		       json_t **ret, struct error *err)
{
	const char *parent = output_scratch_directory();
	auto_free char *scratch = text_format("%s/sunaba-audit-XXXXXX", parent);
	int r;

	if (!scratch || !mkdtemp(scratch))
		return error_set(err, errno,
				 "create a directory in %s (TMPDIR names another place)", parent);
	r = copy_and_verify(cluster, node, scratch, keys, ret, err);
	fs_remove_tree(AT_FDCWD, scratch, NULL);
	return r;
}

static int verify_cluster(json_t *keys, struct outcome *outcome, struct error *err)
{
	auto_cluster struct cluster cluster = { 0 };
	auto_json json_t *nodes = NULL;
	int r = cluster_open(&cluster, err) ?: copy_list_nodes(&cluster, given.node, &nodes, err);

	interrupt_defer();
	for (size_t i = 0; r == 0 && i < json_array_size(nodes); i++) {
		auto_json json_t *report = NULL;

		r = verify_node(&cluster, json_array_get(nodes, i), keys, &report, err);
		/* A node that has answered may have had a checkpoint on its way just then. */
		if (has_result(report, "unknown") && json_at(report, "records")) {
			json_decref(take_ptr(&report));
			sleep(SECOND_LOOK_S);
			r = verify_node(&cluster, json_array_get(nodes, i), keys, &report, err);
		}
		r = r ?: tell_result(report, outcome, err);
	}
	return r;
}

/* ---- A copy ---- */

static bool is_store(int directory)
{
	for (const char *const *name =
		     JSON_KEYS(TRAIL_CHAINED, TRAIL_PLAIN, COPY_ANCHOR, COPY_INCOMPLETE);
	     *name; name++)
		if (faccessat(directory, *name, F_OK, 0) == 0)
			return true;
	return false;
}

static int verify_directory(int directory, const char *node, const json_t *keys,
			    struct outcome *outcome, struct error *err)
{
	auto_json json_t *report = NULL;

	return copy_verify(directory, node, keys, &report, err)
		       ?: tell_result(report, outcome, err);
}

static int verify_copy(const json_t *keys, struct outcome *outcome, struct error *err)
{
	auto_close int root = -1;
	struct dirent **names;
	bool found = false;
	int count, r = trail_open(given.from, &root, err);

	if (r < 0 || is_store(root))
		return r ?: verify_directory(root, given.node, keys, outcome, err);
	count = scandirat(root, ".", &names, NULL, alphasort);
	if (count < 0)
		return error_set(err, errno, "list %s", given.from);
	for (int i = 0; i < count; i++) {
		const char *node = names[i]->d_name;
		bool wanted = kube_is_name(node) && text_equal(node, given.node ?: node);
		auto_close int directory =
			wanted ? openat(root, node, O_DIRECTORY | O_CLOEXEC) : -1;

		if (r == 0 && wanted && directory < 0 && errno != ENOTDIR)
			r = error_set(err, errno, "open %s/%s", given.from, node);
		if (r == 0 && directory >= 0)
			r = verify_directory(directory, node, keys, outcome, err);
		found |= directory >= 0;
		free(names[i]);
	}
	free(names);
	if (r == 0 && !found)
		return error_msg(err, ENOENT, "%s has no copy of %s's audit store", given.from,
				 given.node ?: "a node");
	return r;
}

static int run(UNUSED const struct strv *operands, struct error *err)
{
	auto_json json_t *keys = json_object();
	struct outcome outcome = { 0 };
	int r = read_given_keys(keys, err);

	if (r == 0)
		r = given.from ? verify_copy(keys, &outcome, err)
			       : verify_cluster(keys, &outcome, err);
	if (r < 0 && !outcome.changed)
		return r;
	if (r < 0)
		tell("%s", err->message);
	if (outcome.changed)
		return EXIT_FAILURE;
	return outcome.unknown ? AUDIT_EXIT_UNKNOWN : EXIT_SUCCESS;
}

const struct verb verb_audit_verify = {
	.name = "verify",
	.summary = "Check that no node's audit trail has been edited or cut",
	.usage = "[--node NAME] [--from DIRECTORY] [--key FILE]... [OPTION...]",
	.details =
		"It fetches each store and checks it here, against the controller's signatures.\n"
		"The exit status is 0 if all are intact, 1 if one is not, and 2 if it could not\n"
		"tell, as when a node does not answer.\n",
	.examples = "  sunaba audit verify\n"
		    "  sunaba audit verify --from trail-2026-01 --key audit-keys.pem\n",
	.options = options,
	.failure_status = AUDIT_EXIT_UNKNOWN,
	.check = check,
	.run = run,
};
