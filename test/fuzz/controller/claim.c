/* A claim and its template, whose pod spec the API server does not check. */
#include "controller/api/claim.h"

#include "controller/api/claim_cold.h"
#include "controller/api/claim_metadata.h"
#include "controller/api/template.h"
#include "lib/kube/object.h"
#include "lib/kube/value.h"
#include "lib/names.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static json_t *cached(int (*trim)(json_t *, const json_t *, const json_t *), json_t *spec)
{
	auto_json json_t *whole = json_pack("{sO*}", "spec", spec);
	json_t *kept =
		json_pack("{s{ss ss ss}}", "metadata", "namespace", "n", "name", "a", "uid", "u");

	assert(trim(kept, whole, NULL) == 0);
	return kept;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_json json_t *input = kube_decode(SPAN(data, size));
	auto_json json_t *claim = cached(claim_trim, json_at(input, "claim"));
	auto_json json_t *template = cached(template_trim, json_at(input, "template"));
	auto_json json_t *before = json_deep_copy(template), *sandbox = NULL, *patch = NULL;
	struct obstacle obstacle = { 0 };
	int64_t due_ms;

	claim_expiry(claim, &due_ms);
	if (claim_metadata_check(claim, "sandbox.users.io", &obstacle) < 0 ||
	    claim_cold_sandbox(claim, template, &sandbox, &obstacle) < 0) {
		assert(obstacle.reason);
		return 0;
	}
	assert(json_equal(before, template));
	assert(strcmp(kube_label(sandbox, LABEL_CLAIM_UID), "u") == 0);
	/* What was just made needs no further write. */
	assert(claim_metadata_patch(claim, template, sandbox, &patch, &obstacle) == 0);
	assert(json_object_size(patch) == 0);
	return 0;
}
