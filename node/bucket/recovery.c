#include "node/bucket/recovery.h"

#include "lib/text.h"

#define MAX_NAME 253

/* The newest of several keeps the name that they had, and the others get their ids after it. */
static char *choose_name(const json_t *manifest, json_t *taken)
{
	const char *name = json_text(manifest, "name") ?: "snapshot",
		   *id = json_text(manifest, "id");
	auto_free char *key = text_format("%s/%s", json_text(manifest, "namespace"), name);
	int length = (int)strnlen(name, MAX_NAME - strlen(id) - 1);

	if (!key)
		return NULL;
	if (!json_at(taken, key))
		return json_object_set(taken, key, json_true()) < 0 ? NULL : strdup(name);
	while (length > 0 && name[length - 1] == '.')
		length--;
	return text_format("%.*s-%s", length, name, id);
}

json_t *recovery_list(const json_t *manifests)
{
	auto_json json_t *items = json_array(), *taken = json_object();

	for (size_t i = json_array_size(manifests); i-- > 0;) {
		const json_t *manifest = json_array_get(manifests, i);
		auto_free char *name = choose_name(manifest, taken);
		json_t *item =
			json_pack("{ss ss s{ssss} s{s{ss}}}", "apiVersion", "sunaba.dev/v1beta1",
				  "kind", "SandboxSnapshot", "metadata", "namespace",
				  json_text(manifest, "namespace"), "name", name, "spec", "import",
				  "id", json_text(manifest, "id"));

		if (json_array_append_new(items, item) < 0)
			return NULL;
	}
	return json_pack("{sssssO}", "apiVersion", "v1", "kind", "List", "items", items);
}
