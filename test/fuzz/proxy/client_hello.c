#include "proxy/client_hello.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char name[HOSTNAME_SIZE], early[HOSTNAME_SIZE];
	int whole = client_hello_parse(SPAN(data, size), name, NULL);
	int half = client_hello_parse(SPAN(data, size / 2), early, NULL);

	/* More bytes never change a verdict. */
	assert(half == 0 || half == whole);
	assert(half <= 0 || strcmp(name, early) == 0);
	return 0;
}
