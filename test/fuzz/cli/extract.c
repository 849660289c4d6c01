#include "test/fuzz/cli/checksums.h"
#include "test/unit/cli/extracting.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Nothing outside the target ever changes, and after a failure nothing inside it has. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_buf struct buf tar = { 0 };
	auto_site struct site site;

	site_init(&site);
	buf_append(&tar, SPAN(data, size));
	mend_checksums(&tar);
	if (site_extract(&site, buf_span(&tar), size % 2 ? "new" : ".", true, NULL) < 0)
		assert(count_names(site.target, ".") == 1);
	assert(site_is_safe(&site));
	return 0;
}
