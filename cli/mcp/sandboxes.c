/* The tools that make, list and remove sandboxes. */
#include "cli/interrupt.h"
#include "cli/mcp/tool.h"
#include "lib/duration.h"
#include "lib/kube/value.h"

#include <fcntl.h>

#define MAX_LISTED 200
#define MAX_FORKS 10
#define LOCK_PAUSE_US 100000

static const struct field sandboxes_result[] = {
	{ "sandboxes", FIELD_OBJECTS, "Each has a name, state, image and expires_at",
	  .required = true },
	{ "omitted", FIELD_INTEGER, "How many more there are", .required = false },
	{ 0 },
};

static json_t *describe(const json_t *summary)
{
	return json_pack("{sO sO sO* sO* sO*}", "name", json_at(summary, "name"), "state",
			 json_at(summary, "state"), "image", json_at(summary, "image"),
			 "expires_at", json_at(summary, "expiresAt"), "message",
			 json_at(summary, "message"));
}

static json_t *describe_all(const json_t *summaries)
{
	size_t count = json_array_size(summaries);
	auto_json json_t *list = json_array();

	for (size_t i = 0; i < count && i < MAX_LISTED; i++)
		if (json_array_append_new(list, describe(json_array_get(summaries, i))) < 0)
			return NULL;
	return json_pack("{sO so*}", "sandboxes", list, "omitted",
			 count > MAX_LISTED ? json_integer((json_int_t)count - MAX_LISTED) : NULL);
}

static bool is_cancelled(UNUSED void *ctx)
{
	return interrupt_signal();
}

static struct patience quiet_patience(void)
{
	return (struct patience){ .seconds = patience_given.seconds, .cancelled = is_cancelled };
}

/* The lock lasts as long as this call's process, so calls side by side cannot pass the limit. */
static int make_room(const struct profile *profile, size_t wanted, struct error *err)
{
	auto_json json_t *own = NULL;
	const json_t *summary;
	size_t i, count = 0;
	int r;

	while (lockf(profile->creation_lock, F_TLOCK, 0) < 0) {
		if (interrupt_signal() || (errno != EAGAIN && errno != EACCES))
			return error_set(err, errno, "wait for another call");
		usleep(LOCK_PAUSE_US);
	}
	r = tool_list_own(profile, &own, err);
	json_array_foreach(own, i, summary)
		count += !text_equal(json_text(summary, "state"), "Deleting");
	if (r == 0 && count + wanted > (size_t)profile->max_sandboxes)
		return error_msg(
			err, EDQUOT,
			"you may have %jd sandboxes, and have %zu: use destroy_sandbox first",
			(intmax_t)profile->max_sandboxes, count);
	return r;
}

/* ---- create_sandbox ---- */

static void offer(json_t *properties, const char *name, const struct strv *choices)
{
	json_t *list = choices->len ? json_array() : NULL;

	for (size_t i = 0; i < choices->len; i++)
		json_array_append_new(list, json_string(choices->items[i]));
	if (json_object_set_new(json_at(properties, name), "enum", list) < 0)
		json_object_del(properties, name);
}

static void adapt_create(const struct profile *profile, json_t *definition)
{
	json_t *schema = json_at(definition, "inputSchema");
	const struct strv *allow = &profile->recipe.allow;
	auto_buf struct buf text = { 0 };
	char ttl[DURATION_TEXT_SIZE];

	offer(json_at(schema, "properties"), "pool", &profile->pools);
	if (profile->images.len + profile->pools.len > 0)
		offer(json_at(schema, "properties"), "image", &profile->images);
	else
		json_object_set_new(schema, "required", json_pack("[s]", "image"));

	duration_format(ttl, profile->recipe.ttl_s);
	buf_printf(&text, "%s It is deleted after %s. It can reach ",
		   json_text(definition, "description"), ttl);
	for (size_t i = 0; i < allow->len; i++)
		buf_printf(&text, "%s, %s", allow->items[i],
			   i + 1 == allow->len ? "and otherwise " : "");
	buf_printf(&text, "only hosts that the cluster's policies allow, which may be none.");
	json_object_set_new(definition, "description", session_text(buf_span(&text)));
}

static int create(const struct profile *profile, const json_t *arguments, struct result *result,
		  struct error *err)
{
	struct patience patience = quiet_patience();
	struct recipe recipe = profile->recipe;
	auto_json json_t *summary = NULL;
	auto_box struct box box = { 0 };
	int r;

	recipe.image = json_text(arguments, "image");
	recipe.pool = json_text(arguments, "pool");
	if (recipe.image && recipe.pool)
		return error_msg(err, EINVAL, "give an image or a pool, and not both");
	if (!recipe.image && !recipe.pool && profile->pools.len > 0)
		recipe.pool = profile->pools.items[0];
	if (!recipe.image && !recipe.pool && profile->images.len > 0)
		recipe.image = profile->images.items[0];
	if (recipe.pool)
		recipe.cpu = recipe.memory = NULL;
	r = make_room(profile, 1, err)
		    ?: box_create(profile->cluster, &recipe, &patience, &box, err);
	if (r < 0)
		return r;
	summary = box_summary(&box);
	result->data = describe(summary);
	return 0;
}

const struct tool tool_create_sandbox = {
	.name = "create_sandbox",
	.title = "Create a sandbox",
	.description =
		"Start a new Linux sandbox, an isolated virtual machine in which any code is "
		"safe to run. Returns its name, for the other tools, once it is ready. Its "
		"files and processes last between calls, so reuse it.",
	.arguments =
		(const struct field[]){
			{ "image", FIELD_TEXT, "A container image, which needs /bin/sh",
			  .required = false },
			{ "pool", FIELD_TEXT,
			  "A pool of sandboxes that already run. The first is the default.",
			  .required = false },
			{ 0 },
		},
	.results =
		(const struct field[]){
			{ "name", FIELD_TEXT, "What the other tools take as `sandbox`",
			  .required = true },
			{ "state", FIELD_TEXT, "Running, once it is ready", .required = true },
			{ "image", FIELD_TEXT, "Its image", .required = false },
			{ "expires_at", FIELD_TEXT, "When it will be deleted", .required = false },
			{ "message", FIELD_TEXT, "Why it does not run", .required = false },
			{ 0 },
		},
	.adapt = adapt_create,
	.effect = TOOL_CREATES,
	.call = create,
};

/* ---- list_sandboxes ---- */

static int add_given(const struct profile *profile, const char *name, json_t *summaries,
		     struct error *err)
{
	auto_box struct box box = { 0 };
	auto_json json_t *summary = NULL;
	int r = box_find(profile->cluster, name, &box, err);

	if (r < 0 || kube_find(summaries, "name", name))
		return r == -ENOENT ? 0 : r;
	/* It is within reach by that name alone. */
	summary = box_summary(&box);
	if (json_object_set_new(summary, "name", json_string(name)) < 0 ||
	    json_array_append(summaries, summary) < 0)
		return error_oom(err);
	return 0;
}

static int list(const struct profile *profile, UNUSED const json_t *arguments,
		struct result *result, struct error *err)
{
	auto_json json_t *summaries = NULL;
	int r = profile->reaches_all
			? box_list(profile->cluster, &(struct box_filter){ 0 }, &summaries, err)
			: tool_list_own(profile, &summaries, err);

	for (size_t i = 0; r == 0 && i < profile->given.len; i++)
		r = add_given(profile, profile->given.items[i], summaries, err);
	if (r == 0)
		result->data = describe_all(summaries);
	return r;
}

const struct tool tool_list_sandboxes = {
	.name = "list_sandboxes",
	.title = "List sandboxes",
	.description =
		"List the sandboxes that you can use, with their states and when they expire.",
	.arguments = (const struct field[]){ { 0 } },
	.results = sandboxes_result,
	.effect = TOOL_READS,
	.limit_s = TOOL_LIMIT_S,
	.call = list,
};

/* ---- fork_sandbox ---- */

static int fork_box(const struct profile *profile, const json_t *arguments, struct result *result,
		    struct error *err)
{
	const struct fork_order order = {
		.count = json_int(arguments, "count") ?: 1,
		.ttl_s = profile->recipe.ttl_s,
		.labels = profile->recipe.labels,
	};
	struct patience patience = quiet_patience();
	auto_json json_t *forks = NULL;
	auto_box struct box box = { 0 };
	int r;

	if ((r = tool_find_box(profile, arguments, &box, err)) < 0)
		return r;
	if (!box.sandbox)
		return error_msg(err, ESRCH, "%s does not run: see list_sandboxes", box_name(&box));
	if ((r = make_room(profile, order.count, err)) < 0 ||
	    (r = box_fork(profile->cluster, &box, &order, &patience, &forks, err)) < 0)
		return r;
	result->data = describe_all(forks);
	return 0;
}

const struct tool tool_fork_sandbox = {
	.name = "fork_sandbox",
	.title = "Fork a sandbox",
	.description = "Copy a running sandbox, with its files, memory and processes. The original "
		       "runs on, and each copy is independent of it. Use it to try several "
		       "approaches from one state, or to keep a state before a risky step.",
	.arguments =
		(const struct field[]){
			TOOL_SANDBOX_FIELD,
			{ "count", FIELD_INTEGER, "How many copies. The default is 1.",
			  .minimum = 1, .maximum = MAX_FORKS },
			{ 0 },
		},
	.results = sandboxes_result,
	.effect = TOOL_CREATES,
	.call = fork_box,
};

/* ---- destroy_sandbox ---- */

static int destroy(const struct profile *profile, const json_t *arguments, struct result *result,
		   struct error *err)
{
	auto_box struct box box = { 0 };
	int r = tool_find_box(profile, arguments, &box, err)
			?: box_remove(profile->cluster, &box, NULL, err);

	if (r == 0)
		result->data = json_pack("{ss}", "destroyed", box_name(&box));
	return r;
}

const struct tool tool_destroy_sandbox = {
	.name = "destroy_sandbox",
	.title = "Destroy a sandbox",
	.description = "Delete a sandbox for good, with its files and processes. Its forks stay. "
		       "Read what you need from it first.",
	.arguments = (const struct field[]){ TOOL_SANDBOX_FIELD, { 0 } },
	.results =
		(const struct field[]){
			{ "destroyed", FIELD_TEXT, "Its name", .required = true },
			{ 0 },
		},
	.effect = TOOL_CHANGES,
	.limit_s = TOOL_LIMIT_S,
	.call = destroy,
};
