#include "lib/kube/config.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_with(kube_config_free) struct kube_config *config = NULL;
	struct error err;

	if (kube_config_parse(SPAN(data, size), "/", &config, &err) == 0)
		assert(strncmp(config->server, "https:/", 7) == 0);
	return 0;
}
