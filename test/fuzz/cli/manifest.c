/* What a user's files and words become, and a guest's log on its way to a terminal. */
#include "cli/box/manifest.h"
#include "cli/box/allowance.h"
#include "cli/box/recipe.h"
#include "cli/defuse.h"
#include "cli/yaml_out.h"
#include "lib/kube/yaml.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void parse_words(char *lines)
{
	auto_strv struct strv words = { 0 }, operands = { 0 };

	while (lines)
		strv_add(&words, "%s", strsep(&lines, "\n"));
	if (options_parse(recipe_options, words.items, &operands, NULL) == 0 &&
	    recipe_check(&recipe_given, NULL) == 0 && (recipe_given.image || recipe_given.pool)) {
		auto_json json_t *manifest = recipe_manifest(&recipe_given);

		assert(recipe_apply(&recipe_given, manifest, 0, NULL) == 0);
	}
	allowance_parse(&words, NULL, NULL);
	strv_done(&recipe_given.env);
	strv_done(&recipe_given.labels);
	strv_done(&recipe_given.allow);
	recipe_given = (struct recipe){ 0 };
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const struct strv pairs = { (char *[]){ "a=b" }, .len = 1 };
	const struct recipe recipe = { .cpu = "1", .env = pairs, .labels = pairs, .ttl_s = 1 };
	auto_buf struct buf yaml = { 0 }, log = { 0 }, safe = { 0 };
	auto_free char *lines = strndup((const char *)data, size);
	auto_manifest struct manifest manifest = { 0 };
	auto_json json_t *documents = NULL;

	if (manifest_parse(SPAN(data, size), "default", &manifest, NULL) == 0)
		recipe_apply(&recipe, manifest.main, 0, NULL);
	if (yaml_read(SPAN(data, size), YAML_STRICT, &documents, NULL) == 0)
		assert(yaml_append_to(&yaml, documents) == 0 &&
		       !memchr(yaml.data, '\x1b', yaml.len));
	if (size > 0 && buf_append(&log, SPAN(data, size)) == 0 && defuse(&log, true, &safe) == 0)
		assert(log.len == 0 && !memchr(safe.data, '\x1b', safe.len));
	if (lines)
		parse_words(lines);
	return 0;
}
