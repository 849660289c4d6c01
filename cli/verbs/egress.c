#include "cli/verbs/egress.h"

#include <sys/param.h>

#define MAX_SECONDS (3650LL * 24 * 3600)

json_t *egress_seconds(int64_t since)
{
	return since == EGRESS_ALL_TIME ? NULL : json_integer(MIN(MAX(since, 1), MAX_SECONDS));
}

const struct verb verb_egress = {
	.name = "egress",
	.summary = "See what a sandbox was refused, and why",
	.verbs = (const struct verb *const[]){ &verb_egress_log, &verb_egress_check,
					       &verb_egress_suggest, NULL },
	.examples = "  sunaba egress log coder\n"
		    "  sunaba egress check coder https://git.example.com/\n"
		    "  sunaba egress suggest coder >policy.yaml\n",
};
