#include "shim/timeout.h"

#include "lib/duration.h"
#include "shim/errands.h"

static bool is_exempt(const json_t *commands, const Grpc__Process *process)
{
	const json_t *arguments;
	size_t i;

	json_array_foreach(json_at(commands, "exempt"), i, arguments)
		if (errand_matches(process, arguments))
			return true;
	return false;
}

uint64_t timeout_for(const json_t *commands, const Grpc__Process *process)
{
	json_int_t seconds = json_int(commands, "timeoutSeconds");

	return seconds <= 0 || is_exempt(commands, process) ? 0 : (uint64_t)seconds * 1000;
}

void timeout_describe(const json_t *commands, struct error *ret)
{
	char limit[DURATION_TEXT_SIZE];

	duration_format(limit, json_int(commands, "timeoutSeconds"));
	error_msg(ret, ETIMEDOUT, "the command was killed after %s, the timeout set by %s", limit,
		  json_text(commands, "source") ?: "the pod's plan");
}
