#include "node/bucket/object.h"

#include <zstd.h>

/* A suspend waits for the upload, so speed counts for more than size. */
#define COMPRESSION_LEVEL 1
#define MAX_STORED (ZSTD_COMPRESSBOUND(OBJECT_MAX) + CIPHER_OVERHEAD)

static struct buf *emptied(struct buf *buf)
{
	buf_consume(buf, buf->len);
	return buf;
}

static int put_compressed(struct bucket *bucket, const char *name, const char *etag,
			  struct error *err)
{
	int r = cipher_encrypt(&bucket->settings.keyring, name, buf_span(&bucket->compressed),
			       emptied(&bucket->encrypted), err);

	return r < 0 ? r : s3_put(bucket->s3, name, buf_span(&bucket->encrypted), etag, err);
}

int object_put(struct bucket *bucket, const char *name, struct span content, struct error *err)
{
	size_t size = ZSTD_compressBound(content.len);
	uint8_t *room;

	if (content.len > OBJECT_MAX)
		return error_msg(err, EFBIG, "%s is too large for an object", name);
	if (!(room = buf_reserve(emptied(&bucket->compressed), size)))
		return error_oom(err);
	size = ZSTD_compress(room, size, content.ptr, content.len, COMPRESSION_LEVEL);
	if (ZSTD_isError(size))
		return error_msg(err, EIO, "compress %s: %s", name, ZSTD_getErrorName(size));
	buf_commit(&bucket->compressed, size);
	return put_compressed(bucket, name, NULL, err);
}

int object_decode(const struct keyring *ring, const char *name, struct span object,
		  struct buf *scratch, struct buf *out, struct error *err)
{
	int r = cipher_decrypt(ring, name, object, emptied(scratch), err);
	struct span frame = buf_span(scratch);
	unsigned long long size;
	uint8_t *room;

	if (r < 0)
		return r;
	/* The values that stand for errors are larger too. */
	size = ZSTD_getFrameContentSize(frame.ptr, frame.len);
	if (size > OBJECT_MAX)
		return error_msg(err, EBADMSG, "the bucket's object %s is malformed", name);
	if (!(room = buf_reserve(emptied(out), size + 1)))
		return error_oom(err);
	if (ZSTD_decompress(room, size, frame.ptr, frame.len) != size)
		return error_msg(err, EBADMSG, "the bucket's object %s is malformed", name);
	buf_commit(out, size);
	return cipher_key_index(ring, name, object, err);
}

int object_get(struct bucket *bucket, const char *name, struct buf *out, struct error *err)
{
	int r = s3_get(bucket->s3, name, MAX_STORED, &bucket->encrypted, NULL, err);

	if (r < 0)
		return r;
	return object_decode(&bucket->settings.keyring, name, buf_span(&bucket->encrypted),
			     &bucket->compressed, out, err);
}

int object_key_index(struct bucket *bucket, const char *name, struct error *err)
{
	int r = s3_get_start(bucket->s3, name, CIPHER_HEADER_SIZE, MAX_STORED, &bucket->encrypted,
			     err);

	if (r < 0)
		return r;
	return cipher_key_index(&bucket->settings.keyring, name, buf_span(&bucket->encrypted), err);
}

int object_rekey(struct bucket *bucket, const char *name, struct error *err)
{
	int r = object_key_index(bucket, name, err);
	char etag[S3_ETAG_SIZE];

	if (r <= 0)
		return r;
	/* The ETag keeps us from bringing back an object that is deleted meanwhile. */
	if ((r = s3_get(bucket->s3, name, MAX_STORED, &bucket->encrypted, etag, err)) < 0 ||
	    (r = cipher_decrypt(&bucket->settings.keyring, name, buf_span(&bucket->encrypted),
				emptied(&bucket->compressed), err)) < 0 ||
	    (r = put_compressed(bucket, name, etag, err)) < 0)
		return r;
	return 1;
}
