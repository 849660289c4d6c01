#include "node/bucket/sparse.h"

#include "lib/sha256.h"
#include "lib/text.h"

#include <endian.h>
#include <openssl/evp.h>
#include <sys/param.h>
#include <sys/uio.h>

/* Blocks in one system call: few enough to be still in the CPU's cache when they are hashed. */
#define BATCH 64

DEFINE_CLEANUP(EVP_MD_CTX *, EVP_MD_CTX_free)

static uint64_t offset_of(const uint8_t *record)
{
	uint64_t offset;

	memcpy(&offset, record, sizeof(offset));
	return be64toh(offset);
}

static bool is_zero(const uint8_t *block)
{
	return block[0] == 0 && memcmp(block, block + 1, SPARSE_BLOCK - 1) == 0;
}

/* Points at the blocks of consecutive records, as far as the file goes. Returns their length. */
static size_t gather(struct iovec *vectors, const uint8_t *records, int count, uint64_t left)
{
	size_t total = 0;

	for (size_t i = 0; i < (size_t)count; i++) {
		vectors[i].iov_base = (void *)(records + i * SPARSE_RECORD + 8);
		vectors[i].iov_len = MIN(SPARSE_BLOCK, left - total);
		total += vectors[i].iov_len;
	}
	return total;
}

static int next_extent(struct sparse_reader *reader)
{
	off_t start = lseek(reader->fd, (off_t)reader->offset, SEEK_DATA), end;

	if (start < 0 && errno == ENXIO) {
		reader->offset = reader->extent_end = reader->size;
		return 0;
	}
	if (start < 0 || (end = lseek(reader->fd, start, SEEK_HOLE)) < 0)
		return negative_errno(errno);
	reader->offset = start - start % SPARSE_BLOCK;
	reader->extent_end = MIN((uint64_t)end, reader->size);
	return 0;
}

/* Reads up to max blocks of the current extent, and returns how many were not zeros. */
static int read_batch(struct sparse_reader *reader, uint8_t *records, int max)
{
	int count = MIN(howmany(reader->extent_end - reader->offset, SPARSE_BLOCK), (size_t)max);
	struct iovec vectors[BATCH];
	size_t length = gather(vectors, records, count, reader->size - reader->offset), kept = 0;
	ssize_t n = TEMP_FAILURE_RETRY(preadv(reader->fd, vectors, count, (off_t)reader->offset));

	if (n < 0 || (size_t)n != length)
		return n < 0 ? negative_errno(errno) : -EIO;
	for (int i = 0; i < count; i++, reader->offset += SPARSE_BLOCK) {
		uint8_t *block = vectors[i].iov_base, *record = records + kept * SPARSE_RECORD;
		uint64_t offset = htobe64(reader->offset);

		memset(block + vectors[i].iov_len, 0, SPARSE_BLOCK - vectors[i].iov_len);
		if (is_zero(block))
			continue;
		memcpy(record, &offset, sizeof(offset));
		if (record + 8 != block)
			memcpy(record + 8, block, SPARSE_BLOCK);
		kept++;
	}
	return (int)kept;
}

int sparse_read(struct sparse_reader *reader, uint8_t *records, int max)
{
	int count = 0;

	while (count < max && reader->offset < reader->size) {
		int r = reader->offset >= reader->extent_end
				? next_extent(reader)
				: read_batch(reader, records + (size_t)count * SPARSE_RECORD,
					     MIN(max - count, BATCH));

		if (r < 0)
			return r;
		count += r;
	}
	return count;
}

int sparse_summarize(int fd, uint64_t size, struct sparse_summary *ret)
{
	auto_with(EVP_MD_CTX_free) EVP_MD_CTX *hash = EVP_MD_CTX_new();
	auto_free uint8_t *records = malloc((size_t)BATCH * SPARSE_RECORD);
	struct sparse_reader reader = { .fd = fd, .size = size };
	uint64_t blocks = 0, trailer = htobe64(size);
	uint8_t sum[SHA256_DIGEST_LENGTH];
	int count;

	if (!hash || !records || !EVP_DigestInit_ex(hash, EVP_sha256(), NULL))
		return -ENOMEM;
	while ((count = sparse_read(&reader, records, BATCH)) > 0) {
		if (!EVP_DigestUpdate(hash, records, (size_t)count * SPARSE_RECORD))
			return -EIO;
		blocks += count;
	}
	if (count < 0)
		return count;
	if (!EVP_DigestUpdate(hash, &trailer, sizeof(trailer)) ||
	    !EVP_DigestFinal_ex(hash, sum, NULL))
		return -EIO;
	*ret = (struct sparse_summary){ .size = size, .blocks = blocks };
	text_hex(ret->digest, SPAN(sum, sizeof(sum)));
	return 0;
}

bool sparse_is_valid(struct span records, uint64_t size)
{
	struct span record;
	uint64_t least = 0;

	while (span_take(&records, SPARSE_RECORD, &record)) {
		uint64_t offset = offset_of(record.ptr);

		if (offset < least || offset >= size || offset % SPARSE_BLOCK != 0)
			return false;
		least = offset + 1;
	}
	return records.len == 0;
}

int sparse_write(int fd, uint64_t size, struct span records)
{
	if (!sparse_is_valid(records, size))
		return -EBADMSG;
	while (records.len > 0) {
		uint64_t offset = offset_of(records.ptr);
		size_t count = 1, length;
		struct iovec vectors[BATCH];
		ssize_t n;

		while (count < MIN(BATCH, records.len / SPARSE_RECORD) &&
		       offset_of(records.ptr + count * SPARSE_RECORD) ==
			       offset + count * SPARSE_BLOCK)
			count++;
		length = gather(vectors, records.ptr, (int)count, size - offset);
		n = TEMP_FAILURE_RETRY(pwritev(fd, vectors, (int)count, (off_t)offset));
		/* A regular file takes less than it is given only when its disk is full. */
		if (n < 0 || (size_t)n != length)
			return n < 0 ? negative_errno(errno) : -ENOSPC;
		span_take(&records, count * SPARSE_RECORD, NULL);
	}
	return 0;
}

void digest_of(struct span bytes, char ret[DIGEST_SIZE])
{
	uint8_t sum[SHA256_DIGEST_LENGTH] = { 0 };

	sha256(bytes, sum);
	text_hex(ret, SPAN(sum, sizeof(sum)));
}

bool digest_is_valid(const char *text)
{
	return text && strlen(text) == DIGEST_SIZE - 1 && !text[strspn(text, "0123456789abcdef")];
}
