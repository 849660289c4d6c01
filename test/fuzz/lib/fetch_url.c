/* What is read from a URL and written out again is the same place. */
#include "lib/fetch/url.h"
#include "lib/text.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_free char *text = strndup(size ? (const char *)data : "", size), *written = NULL;
	char authority[FETCH_AUTHORITY_SIZE];
	struct fetch_url url, again;

	if (fetch_url_parse(text, &url) < 0)
		return 0;
	fetch_url_authority(&url, false, authority);
	written = text_format("http%s://%s%s", url.secure ? "s" : "", authority, url.target);
	assert(!strpbrk(written, " \r\n"));
	assert(fetch_url_parse(written, &again) == 0 && again.port == url.port);
	assert(text_equal(again.host, url.host) && text_equal(again.target, url.target));
	return 0;
}
