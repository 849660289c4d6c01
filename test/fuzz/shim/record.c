#include "shim/record.h"

#include "lib/paths.h"
#include "lib/text.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_json json_t *record = json_loadb((const char *)data, size, 0, NULL);
	struct machine machine;

	if (record_parse(record, &machine, NULL) == 0)
		assert(!strpbrk(text_after(machine.runtime_root, RUNTIMES_DIRECTORY "/"), "/."));
	return 0;
}
