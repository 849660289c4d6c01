#include "lib/tar.h"

#include "lib/utf8.h"

#include <stdio.h>

#define NAME_SIZE 100
#define PAX_TYPE 'x'

struct header {
	char name[NAME_SIZE], mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8];
	char type, link[NAME_SIZE], magic[8], user[32], group[32], major[8], minor[8], rest[167];
};
_Static_assert(sizeof(struct header) == TAR_BLOCK, "a header is a block");

static const uint8_t zeros[2 * TAR_BLOCK];

struct span tar_padding(uint64_t content_size)
{
	return SPAN(zeros, -content_size % TAR_BLOCK);
}

struct span tar_trailer(void)
{
	return SPAN(zeros, sizeof(zeros));
}

uint64_t tar_content_size(const struct tar_entry *entry)
{
	uint64_t size = entry->extents ? 0 : entry->size;

	for (size_t i = 0; entry->extents && i < entry->n_extents; i++)
		size += entry->extents[i].len;
	return size;
}

/* ---- Records: "LENGTH KEY=VALUE\n", where the length counts its own digits ---- */

static int add_record(struct buf *records, const char *prefix, const char *key, struct span value)
{
	size_t rest = strlen(prefix) + strlen(key) + value.len + strlen(" =\n"), len = rest;

	while (len != rest + snprintf(NULL, 0, "%zu", len))
		len++;
	if (buf_printf(records, "%zu %s%s=", len, prefix, key) < 0 ||
	    buf_append(records, value) < 0)
		return -ENOMEM;
	return buf_append(records, span_from("\n"));
}

static int add_number(struct buf *records, const char *key, int64_t value)
{
	char text[24];

	snprintf(text, sizeof(text), "%jd", (intmax_t)value);
	return add_record(records, "", key, span_from(text));
}

int tar_add_xattr(struct buf *xattrs, const char *name, struct span value)
{
	if (!*name || strchr(name, '='))
		return -EINVAL;
	return add_record(xattrs, "SCHILY.xattr.", name, value);
}

/* ---- Fields. What does not fit in its field goes into a record. ---- */

static bool set_octal(char *field, size_t size, uint64_t value)
{
	bool fits = value >> 3 * (size - 1) == 0;

	snprintf(field, size, "%0*jo", (int)size - 1, (uintmax_t)(fits ? value : 0));
	return fits;
}

#define SET_OCTAL(field, value) set_octal(field, sizeof(field), value)
#define SET_NUMBER(records, header, field, value) \
	(SET_OCTAL((header)->field, value) ? 0 : add_number(records, #field, value))

static int set_name(struct buf *records, char field[NAME_SIZE], const char *key, const char *name)
{
	memcpy(field, name, strnlen(name, NAME_SIZE));
	return strlen(name) <= NAME_SIZE ? 0 : add_record(records, "", key, span_from(name));
}

static int add_block(struct buf *out, struct header *header)
{
	unsigned sum = 0;

	memcpy(header->magic, TMAGIC "\0" TVERSION, sizeof(header->magic));
	memset(header->checksum, ' ', sizeof(header->checksum));
	for (size_t i = 0; i < sizeof(*header); i++)
		sum += ((const uint8_t *)header)[i];
	set_octal(header->checksum, sizeof(header->checksum) - 1, sum);
	return buf_append(out, SPAN(header, sizeof(*header)));
}

static int add_records(struct buf *out, struct span records)
{
	struct header header = { .name = "PaxHeader", .mode = "0000600", .type = PAX_TYPE };

	if (records.len == 0)
		return 0;
	SET_OCTAL(header.uid, 0);
	SET_OCTAL(header.gid, 0);
	SET_OCTAL(header.mtime, 0);
	SET_OCTAL(header.size, records.len);
	if (add_block(out, &header) < 0 || buf_append(out, records) < 0)
		return -ENOMEM;
	return buf_append(out, tar_padding(records.len));
}

/* GNU's sparse format 1.0. A hole at the end is marked by an empty extent there. */
static int describe_holes(const struct tar_entry *entry, struct buf *records, struct buf *map)
{
	auto_buf struct buf lines = { 0 };
	size_t count = 0;
	uint64_t end = 0;

	for (size_t i = 0; i < entry->n_extents; i++) {
		struct tar_extent extent = entry->extents[i];

		if (extent.len == 0)
			continue;
		/* Readers disagree on where the next extent begins after a partial block. */
		if (extent.offset < end || extent.offset > entry->size ||
		    extent.len > entry->size - extent.offset || extent.offset % TAR_BLOCK ||
		    end % TAR_BLOCK)
			return -EINVAL;
		end = extent.offset + extent.len;
		count++;
		if (buf_printf(&lines, "%ju\n%ju\n", (uintmax_t)extent.offset,
			       (uintmax_t)extent.len) < 0)
			return -ENOMEM;
	}
	if (end < entry->size && buf_printf(&lines, "%ju\n0\n", (uintmax_t)entry->size) < 0)
		return -ENOMEM;
	if (buf_printf(map, "%zu\n", count + (end < entry->size)) < 0 ||
	    buf_append(map, buf_span(&lines)) < 0 || buf_append(map, tar_padding(map->len)) < 0 ||
	    add_number(records, "GNU.sparse.major", 1) < 0 ||
	    add_number(records, "GNU.sparse.minor", 0) < 0 ||
	    add_number(records, "GNU.sparse.realsize", (int64_t)entry->size) < 0)
		return -ENOMEM;
	return add_record(records, "", "GNU.sparse.name", span_from(entry->path));
}

int tar_add_header(struct buf *out, const struct tar_entry *entry)
{
	auto_buf struct buf records = { 0 }, map = { 0 };
	const char *path = entry->path, *link = entry->link ?: "";
	struct header header = { .type = entry->type };
	int r = 0;

	if (((strlen(path) > NAME_SIZE || entry->extents) && !utf8_is_valid(span_from(path))) ||
	    (strlen(link) > NAME_SIZE && !utf8_is_valid(span_from(link))))
		r = add_record(&records, "", "hdrcharset", span_from("BINARY"));
	if (r == 0 && entry->extents) {
		r = describe_holes(entry, &records, &map);
		path = "GNUSparseFile.0/data"; /* seen only by a reader that lacks the format */
	}
	if (r < 0)
		return r;
	if (!SET_OCTAL(header.major, entry->major) || !SET_OCTAL(header.minor, entry->minor))
		return -EINVAL;
	SET_OCTAL(header.mode, entry->mode & 07777);
	if (set_name(&records, header.name, "path", path) < 0 ||
	    set_name(&records, header.link, "linkpath", link) < 0 ||
	    SET_NUMBER(&records, &header, uid, entry->uid) < 0 ||
	    SET_NUMBER(&records, &header, gid, entry->gid) < 0 ||
	    SET_NUMBER(&records, &header, mtime, entry->mtime) < 0 ||
	    SET_NUMBER(&records, &header, size, map.len + tar_content_size(entry)) < 0 ||
	    buf_append(&records, entry->xattrs) < 0 || add_records(out, buf_span(&records)) < 0 ||
	    add_block(out, &header) < 0)
		return -ENOMEM;
	return buf_append(out, buf_span(&map));
}
