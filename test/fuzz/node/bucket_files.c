/* A manifest, a runtime root's index, a file's records, and the bucket's settings. */
#include "lib/text.h"
#include "node/bucket/manifest.h"
#include "node/bucket/settings.h"
#include "node/bucket/tree.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void assert_inside(json_t *entries)
{
	const char *path;
	json_t *entry;

	json_object_foreach(entries, path, entry) {
		auto_free char *bounded = text_format("/%s/", path);

		assert(!strstr(bounded, "//") && !strstr(bounded, "/../"));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_json json_t *json = json_loadb((const char *)data, size, 0, NULL), *manifest = NULL;
	struct bucket_settings settings = { 0 };

	if (sparse_is_valid(SPAN(data, size), 1 << 20))
		assert(size % SPARSE_RECORD == 0);
	if (!json)
		return 0;
	if (manifest_parse(SPAN(data, size), &manifest, NULL) == 0)
		assert_inside(json_at(manifest, "files"));
	if (tree_check(json, NULL) == 0) {
		assert_inside(json_at(json, "directories"));
		assert_inside(json_at(json, "files"));
		assert_inside(json_at(json, "links"));
	}
	if (bucket_settings_parse(json, &settings, NULL) == 0)
		assert(!strpbrk(settings.url, "@?#\r\n") && !strpbrk(settings.prefix, "?#%\r\n"));
	bucket_settings_done(&settings);
	return 0;
}
