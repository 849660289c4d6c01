/*
 * The packed form of a sparse file: a record for each block that is not all zeros, in order. It is
 * the same wherever the holes are, so it is what gets hashed and stored.
 */
#pragma once

#include "lib/error.h"
#include "lib/span.h"

#define SPARSE_BLOCK 4096
/* The block's offset, big-endian, and then the block. A file's last one is padded with zeros. */
#define SPARSE_RECORD (8 + SPARSE_BLOCK)
/* A SHA-256 in hexadecimal, and its NUL. */
#define DIGEST_SIZE 65

/* Set the first two, and zero the rest. */
struct sparse_reader {
	int fd;
	uint64_t size;
	uint64_t offset, extent_end;
};

struct sparse_summary {
	uint64_t size, blocks;
	char digest[DIGEST_SIZE];
};

/* Returns how many records it left in `records`. Fewer than max means that the file is at its end.
 */
int sparse_read(struct sparse_reader *reader, uint8_t *records, int max);
/* Reads the whole file. */
int sparse_summarize(int fd, uint64_t size, struct sparse_summary *ret);

/* Whether these are whole records, in order, of a file of that size. */
bool sparse_is_valid(struct span records, uint64_t size);
/* Puts records in their places. -EBADMSG unless they are valid. */
int sparse_write(int fd, uint64_t size, struct span records);

void digest_of(struct span bytes, char ret[DIGEST_SIZE]);
bool digest_is_valid(const char *text);
