#pragma once

#include "lib/buf.h"

#define BLOCK 512
#define CHECKSUM 148
#define MAGIC 257

static inline void mend_checksum(uint8_t *header)
{
	unsigned sum = 0;

	memset(header + CHECKSUM, ' ', 8);
	for (size_t i = 0; i < BLOCK; i++)
		sum += header[i];
	for (int i = 5; i >= 0; i--, sum /= 8)
		header[CHECKSUM + i] = '0' + sum % 8;
	header[CHECKSUM + 6] = '\0';
}

/* Or hardly any mutation of a header would get past its checksum. */
static inline void mend_checksums(struct buf *tar)
{
	for (size_t at = 0; at + BLOCK <= tar->len; at += BLOCK)
		if (memcmp(tar->data + at + MAGIC, "ustar", strlen("ustar")) == 0)
			mend_checksum(tar->data + at);
}
