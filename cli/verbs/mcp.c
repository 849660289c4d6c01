#include "cli/mcp/excerpt.h"
#include "cli/mcp/server.h"
#include "cli/tell.h"
#include "cli/verb.h"
#include "lib/kube/value.h"
#include "lib/names.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>

#define DEFAULT_MAX_OUTPUT "32Ki"
#define MIN_OUTPUT 1024

static struct profile profile = {
	.recipe.ttl_s = 3600,
	.max_sandboxes = 10,
	.max_timeout_s = 600,
};
static const char *max_output = DEFAULT_MAX_OUTPUT;

static const struct option options[] = {
	{ "read-only", 0, NULL, "Offer only the tools that list and read",
	  .toggle = &profile.read_only },
	{ "sandbox", 0, "NAME", "Give it this sandbox; may be repeated", .list = &profile.given,
	  .offer = OFFER_SANDBOXES },
	{ "all-sandboxes", 0, NULL, "Give it all of the namespace's",
	  .toggle = &profile.reaches_all },
	{ "owner", 0, "NAME", "Keep what it makes, for the next server with this name",
	  .text = &profile.owner },
	{ "image", 0, "IMAGE", "Let it start only such images; may be repeated",
	  .list = &profile.images },
	{ "pool", 0, "POOL", "Let it claim from this pool; may be repeated", .list = &profile.pools,
	  .offer = OFFER_POOLS },
	{ "allow", 0, "HOST[:PORT]", "Let its sandboxes reach this; may be repeated",
	  .list = &profile.recipe.allow },
	{ "label", 'l', "KEY=VALUE", "Label its sandboxes; may be repeated",
	  .list = &profile.recipe.labels },
	{ "cpu", 0, "COUNT", "The CPUs for an image", .text = &profile.recipe.cpu },
	{ "memory", 0, "SIZE", "The memory for an image", .text = &profile.recipe.memory },
	{ "ttl", 0, "DURATION", "Delete each of its sandboxes after so long [1h]",
	  .seconds = &profile.recipe.ttl_s },
	{ "max-sandboxes", 0, "COUNT", "How many of its own it may have [10]",
	  .number = &profile.max_sandboxes },
	{ "max-timeout", 0, "DURATION", "The longest that a command may run [10m]",
	  .seconds = &profile.max_timeout_s },
	{ "max-output", 0, "SIZE", "The most output in one result [" DEFAULT_MAX_OUTPUT "]",
	  .text = &max_output },
	{ .group = patience_options },
	{ .group = cluster_options },
	{ 0 },
};

static int check_sources(struct error *err)
{
	struct recipe recipe = profile.recipe;
	int r;

	recipe.image = "any";
	r = recipe_check(&recipe, err);
	for (size_t i = 0; r == 0 && i < profile.images.len; i++)
		r = recipe_check(&(struct recipe){ .image = profile.images.items[i] }, err);
	for (size_t i = 0; r == 0 && i < profile.pools.len; i++)
		r = recipe_check_name(profile.pools.items[i], err);
	for (size_t i = 0; r == 0 && i < profile.given.len; i++)
		r = recipe_check_name(profile.given.items[i], err);
	return r ?: profile.owner ? recipe_check_name(profile.owner, err) : 0;
}

static int check(const struct strv *operands, struct error *err)
{
	auto_json json_t *size = json_string(max_output);
	uint64_t bytes;

	if (operands->len > 0)
		return error_msg(err, EINVAL,
				 "there are no operands: name a sandbox with --sandbox");
	if (kube_quantity(size, 1, &bytes) < 0 || bytes < MIN_OUTPUT || bytes > EXCERPT_MAX_SHOWN)
		return error_msg(err, EINVAL, "--max-output takes a size from 1Ki to 1Mi");
	if (!profile.recipe.ttl_s || !profile.max_timeout_s || !patience_given.seconds)
		return error_msg(err, EINVAL, "--ttl, --max-timeout and --wait must be above 0");
	profile.max_output = bytes;
	return check_sources(err);
}

/* Whatever else writes or reads here, such as a credential plugin, stays out of the protocol. */
static int take_stdio(int *ret_input, int *ret_output, struct error *err)
{
	auto_close int input = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	auto_close int output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	auto_close int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);

	if (input < 0 || output < 0 || nothing < 0 || dup2(nothing, STDIN_FILENO) < 0 ||
	    dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
		return error_set(err, errno, "take standard input and output");
	*ret_input = take_fd(&input);
	*ret_output = take_fd(&output);
	return 0;
}

/* No later server could reach them. */
static int remove_own(struct error *err)
{
	auto_json json_t *own = NULL;
	const json_t *summary;
	size_t i;
	int r = tool_list_own(&profile, &own, err);

	json_array_foreach(own, i, summary) {
		int removed = cluster_delete(
			profile.cluster, json_at(summary, "claim") ? &kube_claims : &kube_sandboxes,
			json_text(summary, "name"), NULL, err);

		if (removed < 0 && removed != -ENOENT)
			r = removed;
	}
	return r < 0 ? error_wrap(err, r, "its sandboxes are left until they expire") : 0;
}

static int run(UNUSED const struct strv *operands, struct error *err)
{
	auto_close int input = -1, output = -1, lock = memfd_create("lock", MFD_CLOEXEC);
	auto_cluster struct cluster cluster = { 0 };
	bool keeps = profile.owner, created = false;
	static char own_name[2 * 8 + 1];
	uint8_t nonce[sizeof(own_name) / 2];
	int r;

	if (lock < 0 || getrandom(nonce, sizeof(nonce), 0) < 0)
		return error_set(err, errno, "start the server");
	if ((r = take_stdio(&input, &output, err)) < 0 || (r = cluster_open(&cluster, err)) < 0)
		return r;
	text_hex(own_name, SPAN(nonce, sizeof(nonce)));
	/* It makes none, so it would otherwise have nothing to read. */
	profile.reaches_all |= profile.read_only && !profile.owner && profile.given.len == 0;
	profile.owner = profile.owner ?: own_name;
	profile.cluster = &cluster;
	profile.creation_lock = lock;
	if (strv_add(&profile.recipe.labels, LABEL_MCP_OWNER "=%s", profile.owner) < 0)
		return error_oom(err);
	if (isatty(input))
		tell("this speaks MCP, and is for an MCP client to start: see --help");
	r = mcp_serve(&profile, input, output, &created, err);
	if (created && !keeps)
		r = remove_own(err) ?: r;
	profile.cluster = NULL;
	return r;
}

const struct verb verb_mcp = {
	.name = "mcp",
	.summary = "Give a model sandboxes, as an MCP server on standard input and output",
	.usage = "[OPTION...]",
	.details = "The model reaches only the sandboxes that it makes or is given, and cannot "
		   "choose\n"
		   "their egress. Without --owner, those that it made are deleted at the end.\n",
	.examples = "  sunaba mcp --image python:3 --allow example.com --ttl 30m\n"
		    "  sunaba mcp --pool coder --namespace agents\n"
		    "  sunaba mcp --read-only --sandbox coder\n",
	.options = options,
	.check = check,
	.run = run,
};
