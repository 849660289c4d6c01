#include "cli/copy/reader.h"

#include "lib/tar.h"

#include <archive.h>
#include <limits.h>

#define MAX_FINAL_PADDING (20 * TAR_BLOCK)

struct reader {
	reader_source_fn *source;
	void *ctx;
	struct archive *archive;
	struct error failure; /* of the source; its code is 0 until then */
	uint64_t received, header_limit;
};

void reader_free(struct reader *reader)
{
	if (reader)
		archive_read_free(reader->archive);
	free(reader);
}

static la_ssize_t on_read(UNUSED struct archive *archive, void *ctx, const void **ret)
{
	struct reader *reader = ctx;
	struct span piece;

	if (reader->received > reader->header_limit)
		error_msg(&reader->failure, EBADMSG, "the archive has a header of over %d MiB",
			  READER_MAX_HEADER >> 20);
	if (reader->failure.code || reader->source(reader->ctx, &piece, &reader->failure) < 0)
		return ARCHIVE_FATAL;
	reader->received += piece.len;
	*ret = piece.ptr;
	return (la_ssize_t)piece.len;
}

static int read_failure(const struct reader *reader, struct error *err)
{
	if (reader->failure.code)
		return error_msg(err, reader->failure.code, "%s", reader->failure.message);
	return error_msg(err, EBADMSG, "the archive is damaged or cut short: %s",
			 archive_error_string(reader->archive) ?: "not a tar");
}

int reader_new(reader_source_fn *source, void *ctx, struct reader **ret, struct error *err)
{
	auto_with(reader_free) struct reader *reader = malloc(sizeof(*reader));

	if (!reader)
		return error_oom(err);
	*reader = (struct reader){ source, ctx, archive_read_new(),
				   .header_limit = READER_MAX_HEADER };
	if (!reader->archive || archive_read_support_format_tar(reader->archive) != ARCHIVE_OK)
		return error_oom(err);
	if (archive_read_open(reader->archive, reader, NULL, on_read, NULL) != ARCHIVE_OK)
		return read_failure(reader, err);
	*ret = take_ptr(&reader);
	return 0;
}

/* To libarchive, input that stops between two entries has merely ended. */
static int read_end(struct reader *reader, struct error *err)
{
	uint64_t end = archive_read_header_position(reader->archive) + tar_trailer().len;
	const void *ignored;
	la_ssize_t n;

	if ((uint64_t)archive_filter_bytes(reader->archive, 0) != end)
		return error_msg(err, EBADMSG, "the archive is cut short: its end is not marked");
	do {
		if (reader->received > end + MAX_FINAL_PADDING)
			return error_msg(err, EBADMSG, "the archive goes on after its end");
		n = on_read(NULL, reader, &ignored);
	} while (n > 0);
	return n < 0 ? read_failure(reader, err) : 0;
}

int reader_next(struct reader *reader, struct archive_entry **ret, struct error *err)
{
	int r;

	reader->header_limit = archive_filter_bytes(reader->archive, 0) + READER_MAX_HEADER;
	r = archive_read_next_header(reader->archive, ret);
	reader->header_limit = UINT64_MAX;
	/* In the C locale, this is how libarchive says that it has left a name's bytes alone. */
	if (r == ARCHIVE_WARN &&
	    strstr(archive_error_string(reader->archive) ?: "", "can't be converted"))
		r = ARCHIVE_OK;
	if (reader->failure.code || (r != ARCHIVE_OK && r != ARCHIVE_EOF))
		return read_failure(reader, err);
	return r == ARCHIVE_OK ? 1 : read_end(reader, err);
}

int reader_block(struct reader *reader, struct span *ret, uint64_t *ret_offset, struct error *err)
{
	la_int64_t offset;
	const void *data;
	size_t len;
	int r = archive_read_data_block(reader->archive, &data, &len, &offset);

	if (r != ARCHIVE_OK)
		return r == ARCHIVE_EOF ? 0 : read_failure(reader, err);
	*ret = SPAN(data, len);
	*ret_offset = offset;
	return 1;
}

char reader_type(struct archive_entry *entry)
{
	if (archive_entry_hardlink(entry))
		return LNKTYPE;
	switch (archive_entry_filetype(entry)) {
	case AE_IFREG:
		return REGTYPE;
	case AE_IFDIR:
		return DIRTYPE;
	case AE_IFLNK:
		return SYMTYPE;
	case AE_IFCHR:
		return CHRTYPE;
	case AE_IFBLK:
		return BLKTYPE;
	case AE_IFIFO:
		return FIFOTYPE;
	default:
		return 0;
	}
}

bool reader_path_is_plain(const char *path)
{
	if (strlen(path) >= PATH_MAX)
		return false;
	for (;; path++) {
		size_t len = strcspn(path, "/");

		if (len > NAME_MAX || (len <= 2 && strspn(path, ".") >= len))
			return false;
		path += len;
		if (!*path)
			return true;
	}
}
