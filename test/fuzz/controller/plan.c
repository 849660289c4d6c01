/* Whatever a policy, a Secret and a pod hold, the plan is one that a node accepts. */
#include "controller/plan.h"

#include "controller/policy.h"
#include "controller/shape.h"
#include "lib/egress.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_json json_t *input = json_loadb((const char *)data, size, 0, NULL);
	auto_json json_t *policies = json_pack("{s{}}", "policy"), *plan = NULL;
	auto_json json_t *pod = json_pack("{so}", "shape", shape_of(json_at(input, "pod")));
	auto_with(egress_free) struct egress *egress = NULL;
	struct error excess;

	if (!pod || policy_trim(json_at(policies, "policy"), input, NULL) < 0)
		return 0;
	plan = plan_compile(pod, policies, json_at(input, "secrets"), &excess);
	assert(plan && (excess.code == 0 || excess.code == E2BIG));
	assert(egress_parse(json_at(plan, "egress"), &egress, NULL) == 0);
	return 0;
}
