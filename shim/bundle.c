#include "shim/bundle.h"

#include "lib/fs.h"
#include "lib/oci.h"

#define MAX_CONFIG (3 << 20)

int bundle_load(const char *bundle, json_t **ret_config, struct error *err)
{
	auto_free char *path = text_format("%s/config.json", bundle);
	auto_buf struct buf text = { 0 };
	int r = path ? fs_read(AT_FDCWD, path, MAX_CONFIG, &text, err) : error_oom(err);

	if (r < 0)
		return r;
	r = oci_load(buf_span(&text), ret_config, err);
	return r < 0 ? error_wrap(err, r, "%s", path) : 0;
}

const char *bundle_cri(const json_t *config, const char *name)
{
	char key[64];

	text_print(key, sizeof(key), "io.kubernetes.cri.%s", name);
	return json_text(config, "annotations", key);
}

json_t *bundle_namespace(const json_t *config, const char *type)
{
	json_t *entry;
	size_t i;

	json_array_foreach(json_at(config, "linux", "namespaces"), i, entry) {
		if (text_equal(json_text(entry, "type"), type))
			return entry;
	}
	return NULL;
}
