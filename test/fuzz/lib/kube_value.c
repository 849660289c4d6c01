#include "lib/kube/value.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_json json_t *decoded = kube_decode(SPAN(data, size));
	auto_free char *text = strndup((const char *)data, size);
	auto_json json_t *quantity = json_string(text);
	auto_buf struct buf bytes = { 0 };
	uint64_t amount;
	int64_t ms;

	if (json_is_object(decoded)) {
		auto_json json_t *patch = kube_diff(decoded, decoded);

		assert(patch && json_object_size(patch) == 0);
	}
	if (kube_bytes_decode(text, &bytes) == 0)
		assert(bytes.len <= size);
	kube_quantity(quantity, 1e-3, &amount);
	kube_time_parse(text, &ms);
	return 0;
}
