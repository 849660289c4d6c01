#include "cli/image/blob.h"

#include "cli/output.h"
#include "lib/fs.h"
#include "lib/text.h"

#define ZLIB_CONST
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <zlib.h>

/* gzip, since every registry and runtime takes it. A higher level costs much for a few percent. */
#define LAYER_TYPE "application/vnd.oci.image.layer.v1.tar+gzip"
#define LEVEL 3
#define GZIP_WINDOW (16 + MAX_WBITS)

struct layer {
	int fd;
	z_stream zip;
	EVP_MD_CTX *plain, *packed;
};

static void format_digest(char out[DIGEST_SIZE], const uint8_t hash[SHA256_DIGEST_LENGTH])
{
	text_hex(stpcpy(out, "sha256:"), SPAN(hash, SHA256_DIGEST_LENGTH));
}

struct blob blob_in_memory(const char *media_type, struct span bytes)
{
	struct blob blob = { media_type, .size = bytes.len, .data = bytes.ptr, .fd = -1 };
	uint8_t hash[SHA256_DIGEST_LENGTH];

	SHA256(bytes.ptr, bytes.len, hash);
	format_digest(blob.digest, hash);
	return blob;
}

ssize_t blob_read(const struct blob *blob, void *out, size_t len, uint64_t offset)
{
	if (offset >= blob->size)
		return 0;
	if (len > blob->size - offset)
		len = blob->size - offset;
	if (!blob->data)
		return pread(blob->fd, out, len, (off_t)offset);
	memcpy(out, blob->data + offset, len);
	return (ssize_t)len;
}

void layer_free(struct layer *layer)
{
	if (!layer)
		return;
	close_fd(&layer->fd);
	deflateEnd(&layer->zip);
	EVP_MD_CTX_free(layer->plain);
	EVP_MD_CTX_free(layer->packed);
	free(layer);
}

static bool start_digest(EVP_MD_CTX **ret)
{
	*ret = EVP_MD_CTX_new();
	return *ret && EVP_DigestInit(*ret, EVP_sha256());
}

static bool finish_digest(EVP_MD_CTX *digest, char out[DIGEST_SIZE])
{
	uint8_t hash[SHA256_DIGEST_LENGTH];

	if (!EVP_DigestFinal(digest, hash, NULL))
		return false;
	format_digest(out, hash);
	return true;
}

int layer_new(struct layer **ret, struct error *err)
{
	auto_with(layer_free) struct layer *layer = calloc(1, sizeof(*layer));
	int r;

	if (!layer)
		return error_oom(err);
	layer->fd = -1;
	if (!start_digest(&layer->plain) || !start_digest(&layer->packed) ||
	    deflateInit2(&layer->zip, LEVEL, Z_DEFLATED, GZIP_WINDOW, MAX_MEM_LEVEL,
			 Z_DEFAULT_STRATEGY) != Z_OK)
		return error_oom(err);
	r = output_open_scratch(&layer->fd, err);
	if (r == 0)
		*ret = take_ptr(&layer);
	return r;
}

static int pack(struct layer *layer, struct span tar, int flush, struct error *err)
{
	uint8_t out[1 << 16];
	int r;

	layer->zip.next_in = tar.ptr;
	layer->zip.avail_in = tar.len;
	do {
		struct span packed;

		layer->zip.next_out = out;
		layer->zip.avail_out = sizeof(out);
		if (deflate(&layer->zip, flush) == Z_STREAM_ERROR)
			return error_msg(err, EIO, "compress the layer");
		packed = SPAN(out, sizeof(out) - layer->zip.avail_out);
		r = fs_write_all(layer->fd, packed);
		if (r < 0)
			return error_set(err, r, "store the layer (TMPDIR names another place)");
		if (!EVP_DigestUpdate(layer->packed, packed.ptr, packed.len))
			return error_oom(err);
	} while (layer->zip.avail_out == 0);
	return EVP_DigestUpdate(layer->plain, tar.ptr, tar.len) ? 0 : error_oom(err);
}

int layer_write(struct layer *layer, struct span tar, struct error *err)
{
	return pack(layer, tar, Z_NO_FLUSH, err);
}

int layer_finish(struct layer *layer, struct blob *ret, char diff_id[DIGEST_SIZE],
		 struct error *err)
{
	struct blob blob = { LAYER_TYPE, .fd = layer->fd };
	int r = pack(layer, SPAN(NULL, 0), Z_FINISH, err);

	if (r < 0)
		return r;
	if (!finish_digest(layer->plain, diff_id) || !finish_digest(layer->packed, blob.digest))
		return error_oom(err);
	blob.size = layer->zip.total_out;
	*ret = blob;
	return 0;
}
