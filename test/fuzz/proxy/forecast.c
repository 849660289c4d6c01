/* The input is a URL. */
#include "proxy/forecast.h"

#include <assert.h>

#define RULES                                                                          \
	"{\"rules\":[{\"id\":\"a\",\"hosts\":[\"api.test\"],\"ports\":[[80,443]],"     \
	"\"http\":[{\"paths\":[\"/v1/**\"]}],\"credential\":{\"name\":\"n\",\"kind\":" \
	"\"query\",\"field\":\"key\",\"secret\":\"s3cret\"}},"                         \
	"{\"id\":\"b\",\"hosts\":[\"*\"],\"ports\":[[22,22]],\"audit\":true},"         \
	"{\"id\":\"c\",\"cidrs\":[\"203.0.113.0/24\"],\"udpPorts\":[[123,123]]}]}"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct cluster cluster;
	static const struct pins pins;
	static struct egress *egress;
	auto_json json_t *question =
		json_pack("{so}", "url", json_stringn_nocheck((const char *)data, size));
	auto_json json_t *answer = NULL;
	struct error err;
	int r;

	if (!egress)
		assert(egress_parse(json_loads(RULES, 0, NULL), &egress, NULL) == 0);
	r = forecast(&(struct policy){ egress, &cluster, &pins }, question, &answer, &err);
	assert(r == 0 || r == -EINVAL);
	if (r == 0)
		assert(*json_text(answer, "reason"));
	return 0;
}
