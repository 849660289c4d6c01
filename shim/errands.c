#include "shim/errands.h"

#include "lib/text.h"

/* kubelet and the controller hear of an eviction together, unless the drain has taken that too. */
#define NEWS_MS (20 * 1000)
#define SAVE_MS (10 * 60 * 1000)

bool errand_matches(const Grpc__Process *process, const json_t *arguments)
{
	if (!process->nullstdin || process->terminal || !arguments ||
	    json_array_size(arguments) != process->n_args)
		return false;
	for (size_t i = 0; i < process->n_args; i++)
		if (!text_equal(json_string_value(json_array_get(arguments, i)), process->args[i]))
			return false;
	return true;
}

enum errand errand_of(const json_t *plan, const char *container, const Grpc__Process *process,
		      bool starting, json_t **ret_probe)
{
	json_t *probe;
	size_t i;

	if (starting && errand_matches(process, json_at(plan, "hooks", "postStart", container)))
		return ERRAND_POST_START;
	json_array_foreach(json_at(plan, "probes", "exec"), i, probe) {
		if (text_equal(json_text(probe, "container"), container) &&
		    errand_matches(process, json_at(probe, "command"))) {
			*ret_probe = probe;
			return ERRAND_PROBE;
		}
	}
	return errand_matches(process, json_at(plan, "hooks", "preStop", container))
		       ? ERRAND_PRE_STOP
		       : ERRAND_NONE;
}

bool errand_stop_must_wait(const json_t *plan, int64_t waited_ms)
{
	const char *ending = json_text(plan, "ending");

	if (ending)
		return text_equal(ending, "save") && waited_ms < SAVE_MS;
	return json_flag(plan, "saveOnEviction") && waited_ms < NEWS_MS;
}
