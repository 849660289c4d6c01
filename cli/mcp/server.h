/* MCP over a pair of descriptors. */
#pragma once

#include "cli/mcp/tool.h"

/*
 * Serves until the input has ended and every call is answered. If the output closes, or a signal
 * comes, the calls are cancelled instead. *ret_created says whether one may have made a sandbox.
 */
int mcp_serve(const struct profile *profile, int input, int output, bool *ret_created,
	      struct error *err);
