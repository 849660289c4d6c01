#include "cli/mcp/excerpt.h"
#include "cli/mcp/protocol.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void answer(const struct profile *profile, struct span line)
{
	auto_json json_t *value = NULL, *response = NULL;
	const struct tool *tool = NULL;
	struct rpc_message message;

	if (rpc_parse(line, &value, NULL) < 0 || rpc_read(value, &message, NULL) < 0 ||
	    !message.id || !message.method)
		return;
	response = protocol_answer(profile, &message, &tool);
	assert(!response != !tool);
	assert(!tool || !profile->read_only || tool->effect == TOOL_READS);
	assert(!response || json_equal(json_at(response, "id"), message.id));
}

/* The input is a client's lines, and also a command's output. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const struct profile profile = {
		.read_only = size % 2, .max_sandboxes = 1, .max_timeout_s = 60, .max_output = 1024
	};
	struct rpc_lines lines = { 0 };
	struct excerpt excerpt = { 0 };
	auto_json json_t *text = NULL;
	struct span line;

	buf_append(&lines.input, SPAN(data, size));
	while (rpc_next_line(&lines, &line) > 0)
		answer(&profile, line);
	buf_done(&lines.input);

	excerpt_add(&excerpt, SPAN(data, size));
	text = excerpt_text(&excerpt, 32, NULL);
	assert(text && json_string_length(text) < 300);
	excerpt_done(&excerpt);
	return 0;
}
