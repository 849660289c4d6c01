#include "cli/image/image.h"

#include "lib/fs.h"
#include "lib/tar.h"

#define TYPE(kind) "application/vnd.oci.image." kind ".v1+json"
#define BLOBS "blobs/sha256/"
#define BLOB_PATH_SIZE (sizeof(BLOBS) + DIGEST_SIZE)

static json_t *descriptor(const struct blob *blob)
{
	return json_pack("{ss ss sI}", "mediaType", blob->media_type, "digest", blob->digest,
			 "size", (json_int_t)blob->size);
}

/* Takes the document. */
static int encode(json_t *taken, const char *type, struct buf *text, struct blob *ret)
{
	auto_json json_t *document = taken;

	if (!document || json_append_to(text, document) < 0)
		return -ENOMEM;
	*ret = blob_in_memory(type, buf_span(text));
	return 0;
}

int image_assemble(struct layer *layer, const struct settings *settings, struct image *image,
		   struct error *err)
{
	char diff_id[DIGEST_SIZE];
	json_t *config, *manifest;
	int r = layer_finish(layer, &image->layer, diff_id, err);

	if (r < 0)
		return r;
	config = json_pack("{ss ss sO s{ss s[s]} s[{ss}]}", "architecture", settings->architecture,
			   "os", "linux", "config", settings->config, "rootfs", "type", "layers",
			   "diff_ids", diff_id, "history", "created_by", "sunaba export");
	if (encode(config, TYPE("config"), &image->config_text, &image->config) < 0)
		return error_oom(err);
	manifest = json_pack("{si ss so s[o]}", "schemaVersion", 2, "mediaType", TYPE("manifest"),
			     "config", descriptor(&image->config), "layers",
			     descriptor(&image->layer));
	if (encode(manifest, TYPE("manifest"), &image->manifest_text, &image->manifest) < 0)
		return error_oom(err);
	return 0;
}

void image_done(struct image *image)
{
	buf_done(&image->config_text);
	buf_done(&image->manifest_text);
}

/* ---- The archive ---- */

static int add_file(int fd, const char *path, const struct blob *blob)
{
	struct tar_entry entry = { REGTYPE, path, .mode = 0644, .size = blob->size };
	auto_buf struct buf header = { 0 };
	int r = tar_add_header(&header, &entry) ?: fs_write_all(fd, buf_span(&header));
	uint8_t block[1 << 16];
	ssize_t n;

	for (uint64_t offset = 0; r == 0 && offset < blob->size; offset += n) {
		n = blob_read(blob, block, sizeof(block), offset);
		r = n > 0 ? fs_write_all(fd, SPAN(block, n)) : -EIO;
	}
	return r ?: fs_write_all(fd, tar_padding(blob->size));
}

/* Takes the document. */
static int add_document(int fd, const char *path, json_t *document)
{
	auto_buf struct buf text = { 0 };
	struct blob blob;

	return encode(document, NULL, &text, &blob) ?: add_file(fd, path, &blob);
}

static json_t *make_index(const struct image *image, const char *name, const char *tag)
{
	auto_json json_t *entry = descriptor(&image->manifest);

	if (json_object_set_new(entry, "annotations",
				json_pack("{ss ss}", "io.containerd.image.name", name,
					  "org.opencontainers.image.ref.name", tag)) < 0)
		return NULL;
	return json_pack("{si ss s[O]}", "schemaVersion", 2, "mediaType", TYPE("index"),
			 "manifests", entry);
}

int image_write_archive(const struct image *image, const struct reference *reference, int fd,
			struct error *err)
{
	const struct blob *blobs[] = { &image->config, &image->layer, &image->manifest };
	char name[sizeof(*reference)], paths[ARRAY_SIZE(blobs)][BLOB_PATH_SIZE];
	int r = text_print(name, sizeof(name), "%s/%s:%s", reference->registry,
			   reference->repository, reference->tag);

	for (size_t i = 0; r == 0 && i < ARRAY_SIZE(blobs); i++) {
		text_print(paths[i], sizeof(paths[i]), BLOBS "%s",
			   strchr(blobs[i]->digest, ':') + 1);
		r = add_file(fd, paths[i], blobs[i]);
	}
	if (r == 0)
		r = add_document(fd, "oci-layout",
				 json_pack("{ss}", "imageLayoutVersion", "1.0.0"));
	if (r == 0)
		r = add_document(fd, "index.json", make_index(image, name, reference->tag));
	if (r == 0)
		r = add_document(fd, "manifest.json",
				 json_pack("[{ss s[s] s[s]}]", "Config", paths[0], "RepoTags", name,
					   "Layers", paths[1]));
	if (r == 0)
		r = fs_write_all(fd, tar_trailer());
	return r < 0 ? error_set(err, r, "write the archive") : 0;
}
