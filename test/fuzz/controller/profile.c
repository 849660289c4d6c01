/* Whatever a profile and a pod hold, the plan stays under the ceilings and a status is made. */
#include "controller/profile/hooks.h"
#include "controller/profile/limits.h"
#include "controller/profile/saving.h"
#include "controller/profile/status.h"
#include "lib/port_ranges.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_plan(const struct ceilings *ceilings, const json_t *profiles, const json_t *pod)
{
	auto_json json_t *plan =
		json_pack("{s{si} s{s[] s[]}}", "vm", "diskMiB", 10240, "inbound", "tcp", "udp");
	struct subject subject = { .pod = pod };
	struct terms terms = terms_merge(ceilings, profiles, subject);
	struct port_set open;

	assert(limits_open_ports(plan, ceilings, profiles, subject) == 0);
	assert(saving_plan(plan, &terms, pod) == 0);
	assert(limits_plan(plan, &terms, subject, 1) == 0);
	for (enum limit limit = 0; limit < N_LIMITS; limit++)
		assert(!ceilings->limits[limit] ||
		       (terms.limits[limit].value > 0 &&
			terms.limits[limit].value <= ceilings->limits[limit]));
	assert(port_ranges_parse(json_at(plan, "inbound", "tcp"), &open, NULL) == 0);
	for (size_t i = 0; i < sizeof(open.bits); i++)
		assert(!(open.bits[i] & ceilings->closed_ports.bits[i]));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_json json_t *input = json_loadb((const char *)data, size, 0, NULL);
	auto_json json_t *profiles = json_pack("{s{s{ss}}}", "a", "metadata", "name", "a");
	auto_json json_t *pod = json_object(), *status = NULL;
	struct ceiling_flags flags = { json_text(input, "lifetime") ?: "", "10m",
				       json_text(input, "ports") ?: "", 100, 1024 };
	struct ceilings ceilings = { 0 };

	if (!input)
		return 0;
	ceilings_parse(&flags, &ceilings, NULL);
	assert(profile_trim(json_at(profiles, "a"), json_at(input, "profile"), NULL) == 0);
	assert(hooks_keep(pod, json_at(input, "pod")) == 0);
	status = profile_status(&ceilings, json_at(profiles, "a"));
	assert(status);
	check_plan(&ceilings, profiles, pod);
	return 0;
}
