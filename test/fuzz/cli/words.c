/* The short texts: a guest's description, a registry's challenge and an image's name. */
#include "cli/image/reference.h"
#include "cli/image/settings.h"
#include "cli/registry/challenge.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_json json_t *container =
		json_pack("{s[{ss}] s[s]}", "env", "name", "KEY", "args", "$$");
	auto_free char *text = strndup((const char *)data, size);
	auto_settings struct settings settings = { 0 };
	struct challenge challenge = { 0 };
	struct reference reference;
	const json_t *variable;
	size_t i;

	if (settings_derive(SPAN(data, size), container, &(struct strv){ 0 }, &settings, NULL) == 0)
		json_array_foreach(json_at(settings.config, "Env"), i, variable)
			assert(!text_after(json_string_value(variable), "KEY="));
	challenge_parse(SPAN(data, size), &challenge);
	assert(!strpbrk(challenge.realm, "\r\n"));
	if (text && reference_parse(text, &reference, NULL) == 0)
		assert(!strpbrk(reference.registry, "/?#@") && !strstr(reference.repository, ".."));
	return 0;
}
