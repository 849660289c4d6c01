/* A node's report, with the fingerprint that it read from a bucket, and a Sandbox's pod spec. */
#include "controller/snapshot/fingerprint.h"
#include "controller/snapshot/placement.h"
#include "controller/snapshot/record.h"
#include "controller/snapshot/status.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_json json_t *input = json_loadb((const char *)data, size, 0, NULL);
	auto_json json_t *snapshot =
		json_pack("{s{s{ss}} s{ss}}", "spec", "import", "id", "i", "status", "node", "n");
	auto_json json_t *own = fingerprint_of(json_at(input, "spec")), *order = NULL;
	struct snapshot_news news = { .report = json_at(input, "report") };
	struct error err;

	for (int i = 0; i < 2; i++)
		assert(json_object_set_new(snapshot, "status",
					   snapshot_status(snapshot, &news, 0)) == 0);
	order = snapshot_order(snapshot);
	assert(order && own);
	assert(fingerprint_compare(own, own, false, &err) == 0);
	fingerprint_compare(json_at(snapshot, "status", "fingerprint"), own, false, &err);
	placement_apply(json_at(input, "spec"), snapshot, false, &err);
	return 0;
}
