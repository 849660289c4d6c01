/* What holds for untar_read() on any input. */
#pragma once

#include "agent/session/untar.h"
#include "lib/text.h"

#include <assert.h>

static inline void check_confined(const char *path)
{
	auto_free char *framed = text_format("/%s/", path);

	assert(!*path ||
	       !(strstr(framed, "//") || strstr(framed, "/./") || strstr(framed, "/../")));
}

static inline ssize_t untar_checked(struct span bytes, struct untar_member *member)
{
	ssize_t len = untar_read(bytes, member, NULL);
	uint64_t end = 0, sum = 0;

	if (len <= 0)
		return len;
	assert((size_t)len <= bytes.len && len % TAR_BLOCK == 0);
	if (member->type != UNTAR_END) {
		check_confined(member->path);
		if (member->type == LNKTYPE)
			check_confined(member->link);
		for (size_t i = 0; i < member->n_extents; i++) {
			assert(member->extents[i].offset >= end);
			end = member->extents[i].offset + member->extents[i].len;
			sum += member->extents[i].len;
		}
		assert(end <= member->size && member->size <= INT64_MAX && sum == member->stored);
	}
	assert(untar_read(SPAN(bytes.ptr, len - 1), member, NULL) == 0);
	return untar_read(SPAN(bytes.ptr, len), member, NULL);
}

/* Lets a changed header get past its checksum. */
static inline void mend_checksums(uint8_t *bytes, size_t len)
{
	for (uint8_t *block = bytes; block + TAR_BLOCK <= bytes + len; block += TAR_BLOCK) {
		unsigned sum = 0;

		if (memcmp(block + 257, TMAGIC, strlen(TMAGIC)) != 0)
			continue;
		memset(block + 148, ' ', 8);
		for (size_t i = 0; i < TAR_BLOCK; i++)
			sum += block[i];
		text_print((char *)block + 148, 7, "%06o", sum);
	}
}
