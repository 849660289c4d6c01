/* Whatever the agent says, nothing of it reaches an SDK under a name of the agent's choosing. */
#include "gateway/inside/answers.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static answer_fn *const builders[] = { answer_with_entry, answer_with_watcher,
					       answer_entry,	  answer_written,
					       answer_change,	  answer_command,
					       answer_started,	  answer_exited };
	const char *const *known =
		JSON_KEYS("entry", "watcherId", "name", "path", "type", "size", "mode",
			  "permissions", "owner", "group", "modifiedTime", "isSymlink",
			  "symlinkTarget", "metadata", "pid", "tag", "config", "event");
	auto_json json_t *message = json_loadb((const char *)data, size, 0, NULL);

	for (size_t i = 0; message && i < ARRAY_SIZE(builders); i++) {
		auto_json json_t *answer = builders[i](message);

		assert(!answer || json_check_keys(answer, known, NULL) == 0);
	}
	return 0;
}
