#include "agent/session/untar.h"

#include "agent/passwd.h"
#include "lib/text.h"

#include <sys/param.h>

#define PAX_LOCAL 'x'
#define PAX_GLOBAL 'g'
#define GNU_LONG_NAME 'L'
#define GNU_LONG_LINK 'K'
#define MAX_SIZE (INT64_MAX - TAR_BLOCK)

#define FIELD(header, name) SPAN((header)->name, sizeof((header)->name))

struct header {
	char name[100], mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8];
	char type, link[100], magic[6], version[2], user[32], group[32], major[8], minor[8];
	char prefix[155], rest[12];
};
_Static_assert(sizeof(struct header) == TAR_BLOCK, "a header is a block");

/* What earlier headers say of a member. Each is empty unless they do. */
struct extras {
	struct span path, link, size, mtime, sparse_version, sparse_name, sparse_size;
	bool sparse;
};

static int damaged(struct error *err, const char *what)
{
	return error_msg(err, EBADMSG, "the archive is damaged or no tar: %s", what);
}

static struct span until_nul(struct span field)
{
	return passwd_take_field(&field, '\0');
}

/* Octal, or after a first bit that is set, GNU's base 256. One below zero is refused. */
static bool read_number(struct span field, uint64_t *ret)
{
	bool binary = field.ptr[0] == 0x80;
	uint64_t value = 0, base = binary ? 256 : 8;
	size_t i = binary;

	while (!binary && i < field.len && field.ptr[i] == ' ')
		i++;
	for (; i < field.len && (binary || (field.ptr[i] != ' ' && field.ptr[i] != '\0')); i++) {
		uint64_t digit = binary ? field.ptr[i] : (uint8_t)(field.ptr[i] - '0');

		if (digit >= base || value > (MAX_SIZE - digit) / base)
			return false;
		value = value * base + digit;
	}
	*ret = value;
	return true;
}

static uint64_t sum_of(struct span bytes)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < bytes.len; i++)
		sum += bytes.ptr[i];
	return sum;
}

static bool is_intact(const struct header *header)
{
	struct span field = FIELD(header, checksum);
	uint64_t stated;

	return read_number(field, &stated) &&
	       stated == sum_of(SPAN(header, TAR_BLOCK)) - sum_of(field) + ' ' * field.len;
}

/* "LENGTH KEY=VALUE\n", where the length counts its own digits. */
static bool read_records(struct span records, struct extras *extras)
{
	const struct {
		const char *key;
		struct span *value;
	} known[] = {
		{ "path", &extras->path },
		{ "linkpath", &extras->link },
		{ "size", &extras->size },
		{ "mtime", &extras->mtime },
		{ "GNU.sparse.major", &extras->sparse_version },
		{ "GNU.sparse.name", &extras->sparse_name },
		{ "GNU.sparse.realsize", &extras->sparse_size },
	};
	const struct span sparse = span_from("GNU.sparse.");

	while (records.len > 0) {
		struct span digits, record, key, newline;
		uint64_t len;

		if (!span_take_until(&records, ' ', &digits) ||
		    text_to_uint(digits, UNTAR_MAX_HEADERS, &len) < 0 || len < digits.len + 2 ||
		    !span_take(&records, len - digits.len - 2, &record) ||
		    !span_take(&records, 1, &newline) || newline.ptr[0] != '\n' ||
		    !span_take_until(&record, '=', &key))
			return false;
		extras->sparse |= span_equal(SPAN(key.ptr, MIN(key.len, sparse.len)), sparse);
		for (size_t i = 0; i < ARRAY_SIZE(known); i++)
			if (span_equal(key, span_from(known[i].key)))
				*known[i].value = record;
	}
	return true;
}

/* ---- Names ---- */

static int refuse_name(struct span name, const char *why, struct error *err)
{
	char shown[256];

	text_escape(shown, sizeof(shown), name);
	return error_msg(err, EINVAL, "\"%s\" in the archive %s", shown, why);
}

static int add_steps(char path[PATH_MAX], struct span name, struct error *err)
{
	size_t len = strlen(path);

	if (name.len > 0 && name.ptr[0] == '/')
		return refuse_name(name, "is an absolute path", err);
	for (struct span rest = name; rest.len > 0;) {
		struct span step = passwd_take_field(&rest, '/');

		if (step.len == 0 || span_equal(step, span_from(".")))
			continue;
		if (span_equal(step, span_from("..")))
			return refuse_name(name, "has \"..\" in it", err);
		if (memchr(step.ptr, '\0', step.len) ||
		    text_print(path + len, PATH_MAX - len, "%s%.*s", len ? "/" : "",
			       SPAN_ARG(step)) < 0)
			return refuse_name(name, "is too long, or no name", err);
		len += strlen(path + len);
	}
	return 0;
}

static int read_names(const struct header *header, const struct extras *extras,
		      struct untar_member *member, struct error *err)
{
	struct span path = extras->sparse_name.len ? extras->sparse_name : extras->path;
	struct span link = extras->link.len ? extras->link : until_nul(FIELD(header, link));
	int r = 0;

	member->path[0] = member->link[0] = '\0';
	/* GNU's format, whose magic differs, has other things there. */
	if (path.len == 0 && memcmp(header->magic, TMAGIC, TMAGLEN) == 0)
		r = add_steps(member->path, until_nul(FIELD(header, prefix)), err);
	if (r == 0)
		r = add_steps(member->path, path.len ? path : until_nul(FIELD(header, name)), err);
	if (r == 0 && member->type == LNKTYPE)
		r = add_steps(member->link, link, err);
	if (r == 0 && member->type == SYMTYPE &&
	    (memchr(link.ptr, '\0', link.len) ||
	     text_print(member->link, PATH_MAX, "%.*s", SPAN_ARG(link)) < 0))
		r = refuse_name(link, "is too long, or no name", err);
	return r;
}

/* ---- Content. These return 1, 0 if the input is incomplete, or a negative errno. ---- */

static int take_line(struct span *in, uint64_t *ret, struct error *err)
{
	struct span digits;

	if (!span_take_until(in, '\n', &digits))
		return 0;
	return text_to_uint(digits, MAX_SIZE, ret) < 0 ? damaged(err, "a bad map of holes") : 1;
}

/* GNU's sparse format 1.0, in which the content begins with a count and that many extents. */
static int take_map(struct span *in, const struct extras *extras, struct untar_member *member,
		    struct error *err)
{
	uint64_t count = 0, end = 0, sum = 0;
	size_t before = in->len;
	int r;

	if (!span_equal(extras->sparse_version, span_from("1")) ||
	    text_to_uint(extras->sparse_size, MAX_SIZE, &member->size) < 0)
		return refuse_name(span_from(member->path), "has holes in an old format", err);
	if ((r = take_line(in, &count, err)) <= 0)
		return r;
	if (count > UNTAR_MAX_EXTENTS)
		return refuse_name(span_from(member->path), "has too many holes", err);
	for (size_t i = 0; i < count; i++) {
		struct tar_extent *extent = &member->extents[i];

		if ((r = take_line(in, &extent->offset, err)) <= 0 ||
		    (r = take_line(in, &extent->len, err)) <= 0)
			return r;
		if (extent->offset < end || extent->offset + extent->len > member->size)
			return damaged(err, "a bad map of holes");
		end = extent->offset + extent->len;
		sum += extent->len;
	}
	if (!span_take(in, tar_padding(before - in->len).len, NULL))
		return 0;
	if (sum + before - in->len != member->stored)
		return damaged(err, "a bad map of holes");
	member->n_extents = count;
	member->stored = sum;
	return 1;
}

static int take_member(struct span *in, const struct header *header, uint64_t size,
		       struct extras extras, struct untar_member *member, struct error *err)
{
	bool plain = header->type == AREGTYPE || header->type == CONTTYPE;
	uint64_t mode, mtime = 0;
	int r;

	member->type = plain ? REGTYPE : header->type;
	if (!read_number(FIELD(header, mode), &mode) ||
	    (extras.size.len && text_to_uint(extras.size, MAX_SIZE, &size) < 0))
		return damaged(err, "a bad number");
	/* Fractions are dropped, and a time before 1970 becomes that. */
	if (extras.mtime.len)
		text_to_uint(passwd_take_field(&extras.mtime, '.'), INT64_MAX, &mtime);
	else
		read_number(FIELD(header, mtime), &mtime);
	r = read_names(header, &extras, member, err);
	if (r < 0)
		return r;
	if (!strchr((const char[]){ REGTYPE, LNKTYPE, SYMTYPE, DIRTYPE, FIFOTYPE, 0 },
		    member->type))
		return refuse_name(span_from(member->path), "is a device, or of an unknown kind",
				   err);
	member->mode = mode & 07777;
	member->mtime = (int64_t)mtime;
	member->size = member->stored = member->type == REGTYPE ? size : 0;
	member->extents[0] = (struct tar_extent){ 0, member->size };
	member->n_extents = member->size > 0;
	return extras.sparse && member->type == REGTYPE ? take_map(in, &extras, member, err) : 1;
}

static int take_headers(struct span *in, struct untar_member *member, struct error *err)
{
	struct extras extras = { 0 };
	struct span block, content;

	while (span_take(in, TAR_BLOCK, &block)) {
		const struct header *header = (const struct header *)block.ptr;
		char type = header->type;
		uint64_t size;

		if (sum_of(block) == 0) {
			member->type = UNTAR_END;
			return 1;
		}
		if (!is_intact(header) || !read_number(FIELD(header, size), &size))
			return damaged(err, "a bad header");
		if (type != PAX_LOCAL && type != PAX_GLOBAL && type != GNU_LONG_NAME &&
		    type != GNU_LONG_LINK)
			return take_member(in, header, size, extras, member, err);
		if (!span_take(in, size, &content) || !span_take(in, tar_padding(size).len, NULL))
			return 0;
		if (type == PAX_LOCAL && !read_records(content, &extras))
			return damaged(err, "a bad pax record");
		if (type == GNU_LONG_NAME)
			extras.path = until_nul(content);
		if (type == GNU_LONG_LINK)
			extras.link = until_nul(content);
	}
	return 0;
}

ssize_t untar_read(struct span bytes, struct untar_member *member, struct error *err)
{
	struct span rest = SPAN(bytes.ptr, MIN(bytes.len, UNTAR_MAX_HEADERS));
	size_t offered = rest.len;
	int r = take_headers(&rest, member, err);

	if (r == 0 && offered == UNTAR_MAX_HEADERS)
		return damaged(err, "headers of more than 1 MiB");
	return r <= 0 ? r : (ssize_t)(offered - rest.len);
}
