/*
 * MCP's methods, in both its eras: until 2025-11-25 a client begins with `initialize`, and from
 * 2026-07-28 each request names its version. We keep no state for either. No I/O.
 */
#pragma once

#include "cli/mcp/rpc.h"
#include "cli/mcp/tool.h"

/* Returns the response; or NULL, and sets the tool if that is to be called for one. */
json_t *protocol_answer(const struct profile *profile, const struct rpc_message *request,
			const struct tool **ret_tool);
/* The response with that result, whose reference it takes. */
json_t *protocol_response(const struct rpc_message *request, json_t *result);
