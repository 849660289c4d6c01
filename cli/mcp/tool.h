/* What a model can do, and the bounds that the operator has set to it. */
#pragma once

#include "cli/box/create.h"
#include "cli/mcp/schema.h"
#include "cli/session/choice.h"

struct profile {
	const struct cluster *cluster;
	bool read_only;

	/* It reaches what has its owner's label, what it was given, or all. */
	const char *owner;
	struct strv given;
	bool reaches_all;

	/* What it may create. With neither images nor pools, any image. */
	struct strv images, pools;
	struct recipe recipe; /* all but the source; the labels include the owner's */
	int64_t max_sandboxes;
	int creation_lock; /* a file, which calls lock while they count and create */

	int64_t max_timeout_s;
	size_t max_output;
};

/* A tool's result: the data, and content for the model if that is not to be the data as text. */
struct result {
	json_t *data, *content;
	bool failed;
};

struct tool {
	const char *name, *title, *description;
	const struct field *arguments, *results;
	/* Optional. Fits the tool's definition to the profile. */
	void (*adapt)(const struct profile *profile, json_t *definition);
	enum {
		TOOL_READS,
		TOOL_CREATES,
		TOOL_CHANGES,
		TOOL_RUNS,
	} effect;
	unsigned limit_s; /* after which the call is ended, unless it has deadlines of its own */
	/* Blocks. The arguments have passed the schema. */
	int (*call)(const struct profile *profile, const json_t *arguments, struct result *result,
		    struct error *err);
};

extern const struct tool tool_create_sandbox, tool_list_sandboxes, tool_fork_sandbox,
	tool_destroy_sandbox, tool_run_command, tool_read_file, tool_write_file, tool_list_files;

#define TOOL_SANDBOX_FIELD                                                    \
	{                                                                     \
		"sandbox", FIELD_TEXT, "The sandbox's name", .required = true \
	}
#define TOOL_LIMIT_S 120

/* The definitions of those that the profile has. */
json_t *tools_list(const struct profile *profile);
/* NULL unless the profile has it. */
const struct tool *tool_find(const struct profile *profile, const char *name);
int tool_check(const struct profile *profile, const struct tool *tool, json_t *arguments,
	       struct error *err);
/* Each gives the result of tools/call, or NULL if out of memory. */
json_t *tool_call(const struct profile *profile, const struct tool *tool, const json_t *arguments);
json_t *tool_failure(const char *message);

/* ---- For the tools ---- */

/* Takes the reference to a string, and gives a list of content with that. */
json_t *tool_text(json_t *text);
/* The sandbox that the arguments name, if the profile reaches it. */
int tool_find_box(const struct profile *profile, const json_t *arguments, struct box *ret,
		  struct error *err);
/* The same, as a place to work in. */
int tool_visit(const struct profile *profile, const json_t *arguments, struct visit *visit,
	       struct error *err);
/* The summaries of the sandboxes that have the owner's label. */
int tool_list_own(const struct profile *profile, json_t **ret, struct error *err);
