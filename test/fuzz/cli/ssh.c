#include "cli/ssh/words.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Whatever a guest says of itself, its user is one word, and its variables are one line. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_buf struct buf line = { 0 };
	struct probe probe;

	if (words_parse_probe(SPAN(data, size), &probe, NULL) < 0)
		return 0;
	assert(*probe.user != '-' && !strpbrk(probe.user, " \t\r\n\"'%$`#"));
	assert(words_add_environment(&line, probe.variables) == 0);
	assert(memchr(line.data, '\n', line.len) == line.data + line.len - 1);
	return 0;
}
