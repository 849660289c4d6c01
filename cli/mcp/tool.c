#include "cli/mcp/tool.h"

#include "lib/names.h"

static const struct tool *const tools[] = {
	&tool_create_sandbox, &tool_list_sandboxes, &tool_run_command,	&tool_read_file,
	&tool_write_file,     &tool_list_files,	    &tool_fork_sandbox, &tool_destroy_sandbox,
};

static bool is_offered(const struct profile *profile, const struct tool *tool)
{
	if (tool->effect == TOOL_CREATES && profile->max_sandboxes == 0)
		return false;
	return tool->effect == TOOL_READS || !profile->read_only;
}

static json_t *definition_of(const struct profile *profile, const struct tool *tool)
{
	json_t *definition = json_pack(
		"{ss ss ss so so s{ss sb sb sb sb}}", "name", tool->name, "title", tool->title,
		"description", tool->description, "inputSchema", schema_new(tool->arguments),
		"outputSchema", schema_new(tool->results), "annotations", "title", tool->title,
		"readOnlyHint", tool->effect == TOOL_READS, "destructiveHint",
		tool->effect >= TOOL_CHANGES, "idempotentHint",
		tool->effect == TOOL_READS || tool->effect == TOOL_CHANGES, "openWorldHint",
		tool->effect == TOOL_RUNS);

	if (definition && tool->adapt)
		tool->adapt(profile, definition);
	return definition;
}

json_t *tools_list(const struct profile *profile)
{
	auto_json json_t *list = json_array();

	for (size_t i = 0; i < ARRAY_SIZE(tools); i++)
		if (is_offered(profile, tools[i]) &&
		    json_array_append_new(list, definition_of(profile, tools[i])) < 0)
			return NULL;
	return take_ptr(&list);
}

const struct tool *tool_find(const struct profile *profile, const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(tools); i++)
		if (text_equal(tools[i]->name, name) && is_offered(profile, tools[i]))
			return tools[i];
	return NULL;
}

int tool_check(const struct profile *profile, const struct tool *tool, json_t *arguments,
	       struct error *err)
{
	auto_json json_t *definition = definition_of(profile, tool);

	return definition ? schema_check(json_at(definition, "inputSchema"), arguments, err)
			  : error_oom(err);
}

/* ---- Results ---- */

json_t *tool_text(json_t *text)
{
	return json_pack("[{ss so}]", "type", "text", "text", text);
}

json_t *tool_failure(const char *message)
{
	return json_pack("{so sb}", "content", tool_text(session_text(span_from(message))),
			 "isError", true);
}

json_t *tool_call(const struct profile *profile, const struct tool *tool, const json_t *arguments)
{
	struct result result = { 0 };
	struct error err;
	int r = tool->call(profile, arguments, &result, &err);
	auto_json json_t *data = result.data, *content = result.content;
	auto_free char *text = NULL;

	if (r < 0)
		return tool_failure(err.message);
	if (!content && (text = json_dumps(data, 0)))
		content = tool_text(json_string(text));
	return json_pack("{sO sO sb}", "content", content, "structuredContent", data, "isError",
			 result.failed);
}

/* ---- What is within reach ---- */

static bool reaches(const struct profile *profile, const char *name, const struct box *box)
{
	for (size_t i = 0; i < profile->given.len; i++)
		if (text_equal(profile->given.items[i], name))
			return true;
	return profile->reaches_all ||
	       text_equal(kube_label(box->claim ?: box->sandbox, LABEL_MCP_OWNER), profile->owner);
}

int tool_find_box(const struct profile *profile, const json_t *arguments, struct box *ret,
		  struct error *err)
{
	const char *name = json_text(arguments, "sandbox");
	auto_box struct box box = { 0 };
	int r = strchr(name, '/') ? -ENOENT : box_find(profile->cluster, name, &box, err);

	/* Another's looks like none. */
	if (r == -ENOENT || (r == 0 && !reaches(profile, name, &box)))
		return error_msg(
			err, ENOENT,
			"you have no sandbox \"%.100s\", or it has expired: list_sandboxes "
			"shows those that you can use",
			name);
	if (r == 0)
		*ret = (struct box){ take_ptr(&box.sandbox), take_ptr(&box.claim) };
	return r;
}

int tool_visit(const struct profile *profile, const json_t *arguments, struct visit *visit,
	       struct error *err)
{
	auto_box struct box box = { 0 };

	visit->place = (struct place){ profile->cluster, &visit->target, NULL };
	return tool_find_box(profile, arguments, &box, err)
		       ?: target_of_box(profile->cluster, &box, NULL, &visit->target, err);
}

int tool_list_own(const struct profile *profile, json_t **ret, struct error *err)
{
	auto_free char *selector = text_format(LABEL_MCP_OWNER "=%s", profile->owner);

	return selector ? box_list(profile->cluster, &(struct box_filter){ .labels = selector },
				   ret, err)
			: error_oom(err);
}
